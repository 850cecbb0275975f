"""What an agent tells people about its node, through its read-only endpoints.

    GET /live                        `NodeState`
    GET /changes[?pod=NS/NAME]       `Changes`
    GET /history[?since=UNIX_TIME]   `Interval` records, for `read_history`

Nothing here can carry query text or a password, and only the private port says `Who` a session is.
What was not measured is None, never zero.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, FailFast
from pydantic.alias_generators import to_camel

from dbsched_api.classes import WorkClass
from dbsched_api.records import Records
from dbsched_api.schedule_status import Problem

IN_SHADOW = "it is in Shadow"
"""As far as its agent knows: the revision that it runs only watches that pod."""
LIVE_PATH = "/live"
CHANGES_PATH = "/changes"
HISTORY_PATH = "/history"

Knob = Literal["weight", "quota", "cpuset", "thread"]
EdgeKind = Literal["lock", "leader", "parent"]


class Record(BaseModel):
    """Unknown fields are ignored, so that a client can read a newer agent."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        from_attributes=True,
    )


class Who(Record):
    """A session or a statement, as far as it is known."""

    user: str | None = None
    application: str | None = None
    shape: str | None = None
    tags: dict[str, str] = {}


class LatencyState(Record):
    p99_s: float
    mean_s: float
    operations_per_s: float
    violation_rate: float | None
    source: str
    age_s: float


class WorkState(Record):
    """One class of work in one pod."""

    tasks: int
    usage_cores: float | None
    wait_cores: float | None
    slo_s: float | None
    latency: LatencyState | None


class SettingState(Record):
    """A setting that is in force or, in a pod that is not enforced, that would be."""

    knob: Knob
    target: str
    """The pod's name, a container's name, or for threads their number and class."""
    baseline: str
    """What the kernel alone would have had."""
    value: str
    reason: str


class StatementState(Record):
    """A running statement that is slow, or has a class of its own."""

    pid: int | None
    """Its session's, as the database shows it."""
    work_class: WorkClass
    cpu_s: float
    age_s: float
    priority: str
    yields: bool
    """In a pod that is not enforced, whether it would."""
    why: str
    who: Who | None = None


class PodState(Record):
    pod: str
    """`namespace/name`."""
    database: str
    """The name of its entry in the policy."""
    engine: str
    work_class: WorkClass
    tier: str
    role: str | None
    enforced: bool
    hands_off: str | None
    """Why it is only watched."""
    sight: Literal["blind", "names", "locks"]
    share: float | None
    """The share of the managed CPU that it is meant to get under contention."""
    usage_cores: float
    limit_cores: float | None
    throttled_share: float
    limit: str | None
    """`LimitBound`, `ShareUnreachable` or `OverRequest`: what no setting of ours can cure."""
    classes: dict[WorkClass, WorkState]
    settings: list[SettingState]
    sensed: bool = False
    """Whether the statement sensor times its requests."""
    statements: list[StatementState] = []
    against_rules: list[str] | None = None
    """What the model does to it that `rules` would not. None unless a model decided this tick."""


class ClassState(Record):
    """One class on the whole node."""

    budget: float
    usage_cores: float
    wait_cores: float


class Process(Record):
    """A vertex of the process graph."""

    tid: int
    """On the host."""
    pid: int | None
    """Inside its container: the id that the database shows."""
    pod: str
    work_class: WorkClass
    activity: str
    priority: str
    """Its level, such as `idle`, `nice_10` or `normal`."""
    reason: str | None
    usage_cores: float | None
    wait_cores: float | None
    statement_s: float | None
    who: Who | None = None


class Edge(Record):
    """`source` waits for (`lock`), works for (`leader`) or was started by (`parent`) `target`."""

    kind: EdgeKind
    source: int
    target: int


class NodeState(Record):
    version: Literal[1] = 1
    node: str
    time: datetime
    policy: str | None
    mode: str | None
    revision: str | None
    """The one in force; None while the kernel is left alone."""
    candidate: str | None
    model: str | None
    stopped: str | None
    """The off switch that holds the whole node, if one does."""
    fallback: str | None
    overrides: list[str]
    cores: float | None
    busy_cores: float | None
    classes: dict[WorkClass, ClassState]
    pods: list[PodState]
    spared: dict[str, str] = {}
    """The selected pods that are not even watched, each with the off switch that holds it."""
    within_requests: list[str] = []
    """The pods under otherPods that are not watched, since there is nothing to take from them."""
    tasks: int
    processes: list[Process]
    """Those in lock chains, then the busiest: a few hundred at most, of `tasks`."""
    edges: list[Edge]
    """Between `processes`, by tid. The `lock` edges are the lock chains, and may form cycles."""
    problems: list[Problem]
    statement_sensor: str | None = None
    """`measured`, `unused`, or `polled: ` and the cause."""


class Change(Record):
    """One write, as in the audit log."""

    time: datetime
    pod: str | None
    knob: str
    target: str
    old: str
    new: str
    reason: str
    revision: str | None
    summary: str | None = None
    """Such as `quota: unlimited -> 0.15 CPU`. An older agent gives none."""


class Changes(Record):
    version: Literal[1] = 1
    changes: list[Change]
    """The latest few for each pod, oldest first."""


class ClassTime(Record):
    """Where one class's time went, in seconds summed over its tasks."""

    running_s: float
    cpu_wait_s: float | None
    """Runnable but not running. The kernel counts time spent throttled in it too."""
    lock_wait_s: float | None
    io_wait_s: float | None
    operations: float | None
    violations: float | None
    """Operations over the SLO."""
    worst_p99_s: float | None
    slo_s: float | None


class DatabaseTime(Record):
    """One database's pods on this node, over one interval."""

    database: str
    enforced_s: float
    """For how much of the interval dbsched was in force; for the rest it only watched."""
    throttled_s: float
    """For how long a CPU limit was throttling it, summed over its containers."""
    limit_bound_s: float
    would_change_s: float
    """For how long the plan held some setting for it, enforced or not."""
    classes: Annotated[dict[WorkClass, ClassTime], FailFast()]


class Interval(Record):
    """About a minute of history. A gap between two is a time when the agent saw nothing."""

    version: Literal[1] = 1
    start: datetime
    duration_s: float
    revision: str | None
    cores: float
    busy_cores: float
    databases: Annotated[list[DatabaseTime], FailFast()]


def read_history(body: bytes, lazily: bool = False) -> Sequence[Interval]:
    """Parse the answer of `/history`, or raise a ValueError that says what is wrong with it."""
    return Records(body, Interval, lazily)
