"""What an agent reports about its node. Every list is bounded, and what is unknown is left out."""

from enum import StrEnum

from pydantic import AwareDatetime, Field

from dbsched_api.base import Model
from dbsched_api.classes import WorkClass
from dbsched_api.database import Mode

MAX_WINDOWS = 12
MAX_PROBLEMS = 16
MAX_CHANGES = 8
UNMATCHED_AFTER_S = 3600
JOB = "job"
TEAMS = "(teams)"
"""In a policy's windows, the one row for all ScheduledDatabases that are not being rolled out."""
ESTIMATE = "pg_stat_activity"
"""The one source of latency that is not a measurement."""


class Arm(StrEnum):
    STABLE = "Stable"
    CANDIDATE = "Candidate"


class ClassCounts(Model):
    """One class's work in one window, by the stable revision's rules and SLOs."""

    work_class: WorkClass
    """The class."""
    operations: float | None = None
    """How many were measured. Absent without a fresh latency source."""
    over_slo: float | None = None
    """How many of them took longer than the SLO. Absent without an SLO."""
    latency_s: float | None = None
    """The sum of their latencies. Absent for an estimate."""
    source: str | None = None
    """Where the latency came from. pg_stat_activity is an estimate; any other is measured."""
    stale: bool = False
    """There is a latency source, but it failed or hung in this window."""
    cpu_s: float
    """CPU time used."""
    wait_s: float | None = None
    """Time spent runnable but not running."""
    starved_s: float = 0.0
    """Time in which it waited for CPU and got under half of its floor."""
    lock_wait_s: float | None = None
    """Time spent waiting for locks."""
    io_wait_s: float | None = None
    """Time spent waiting for I/O."""


class DatabaseCounts(Model):
    """The pods of one database entry that have one role, in one window."""

    database: str
    """The entry's name."""
    role: str = ""
    """primary or replica, where the engine knows; else job, for pods that run to completion."""
    classes: tuple[ClassCounts, ...] = ()
    """The classes that are present."""
    throttled_s: float | None = None
    """Time that a CPU quota held its containers back."""
    replication_lag_s: float | None = None
    """The greatest that was seen."""
    restarts: int = 0
    """Container restarts."""
    failed_probes: int = 0
    """Times that a running container stopped being ready."""
    tainted: str | None = None
    """Why only restarts and failed probes count as evidence: Failover, Restart, WarmUp, Reset..."""


class Window(Model):
    """Counts over one finished stretch of time."""

    start_s: int
    """In Unix time: a multiple of the spec's windowSeconds."""
    length_s: float
    """How much of it was counted. Its first fifth is left out when the arm has just changed."""
    arm: Arm
    """Which revision was in force."""
    revision: str
    """That revision's name."""
    databases: tuple[DatabaseCounts, ...] = ()
    """By database and role."""
    undecided_s: float | None = None
    """Time in which its model failed, or was late or uncertain. Absent without a model."""


class Problem(Model):
    """Something that keeps dbsched from doing all that it was asked."""

    reason: str
    """One CamelCase word, such as LimitBound or AuthenticationFailed."""
    message: str
    """The cause and the cure."""
    database: str | None = None
    """The entry, unless it concerns the whole node."""
    pod: str | None = None
    """As namespace/name."""


class AgainstRules(Model):
    """How often a model decided otherwise than rules would have, on the same signals."""

    ticks: int
    """The decisions compared: one in seven of those that the model made while work waited."""
    weight: int = 0
    """Some pod's weight differed by a quarter or more."""
    cap: int = 0
    """Some pod's cap differed by a quarter or more, or only one of the two had a cap."""
    priority: int = 0
    """Some threads at work had another priority level."""
    order: int = 0
    """Other slow statements went first."""


class ShadowReport(Model):
    """What a revision that is not in force has decided, since it began to."""

    revision: str
    """The revision in shadow."""
    ticks: int
    """How many decisions it made."""
    divergence: float
    """The mean share of the CPU, from 0 to 1, that it would have given to other work."""
    overridden_ticks: int
    """Decisions that the guard changed."""
    fallback_ticks: int = 0
    """Decisions for which its model failed, or was late or uncertain."""
    changes: tuple[str, ...] = Field((), max_length=MAX_CHANGES)
    """What its latest decision would have changed."""
    against_rules: AgainstRules | None = None
    """Absent until a model has decided under contention."""


class Abandoned(Model):
    """The agent went back to the stable revision by itself. This fails the rollout."""

    trial: str
    """The candidate's trial."""
    message: str
    """The harm that it saw, or why the candidate could not be run."""


class DatabasePods(Model):
    """One entry's pods on the node."""

    name: str
    """The entry's name."""
    pods: int
    """How many pods."""
    mode: Mode
    """What is really done to them, after off switches and annotations."""


class RuleMatches(Model):
    """What an entry's rules have matched since the agent started. Each is named by a hash."""

    database: str
    """The entry's name."""
    matched: tuple[str, ...] = ()
    """The rules, of the stable revision or the last candidate, that have matched some work."""
    unmatched: tuple[str, ...] = ()
    """Those that have not, in an hour or more of watching its pods."""


class Report(Model):
    """What a node says of one rollout's subject: its policy, or a ScheduledDatabase."""

    stable_revision: str | None = None
    """The stable revision that it runs, which lags the spec if a model was refused."""
    candidate_revision: str | None = None
    """The candidate that it holds."""
    databases: tuple[DatabasePods, ...] = ()
    """The entries that have pods here."""
    rules: tuple[RuleMatches, ...] = ()
    """For the entries with rules that have had pods here."""
    windows: tuple[Window, ...] = Field((), max_length=MAX_WINDOWS)
    """The latest windows, oldest first."""
    shadow: ShadowReport | None = None
    """For a candidate in shadow, or else for a stable revision that enforces nothing."""
    problems: tuple[Problem, ...] = Field((), max_length=MAX_PROBLEMS)
    """What is wrong now."""
    abandoned: Abandoned | None = None
    """The last trial that the agent gave up."""


class TeamReport(Report):
    """It holds nothing of any other entry. Its windows are counted only during a rollout."""

    name: str
    """The ScheduledDatabase, as NAMESPACE/NAME."""


class ScheduleStatus(Report):
    """Written by the node's agent: at once when anything but counts and time changes, after each
    window while it holds a candidate, and otherwise after every third."""

    heartbeat: AwareDatetime
    """When the agent wrote this."""
    observed_generation: int
    """The generation of the spec that it had last read."""
    version: str = ""
    """The agent's release."""
    fallback: str | None = None
    """Why the model is set aside just now."""
    namespaces: tuple[str, ...] = ()
    """Those that have pods here, if the policy admits teams."""
    teams: tuple[TeamReport, ...] = ()
    """A report like this one for each ScheduledDatabase that has pods here."""
    latches: tuple[str, ...] = ()
    """The off switches that hold here: keys of the stop ConfigMap, node, restore."""
    capabilities: dict[str, str] = Field({})
    """What the node offers, such as its cgroup version and whether the agent may write. statements
    is measured, unused, or polled: and the cause. slices is yes or no."""

    @property
    def why_polled(self) -> str | None:
        """Why the eBPF sensor cannot load, with the cure; None if it runs or is not needed."""
        state, _, why = self.capabilities.get("statements", "").partition(":")
        return why.strip() or "the agent gave no cause" if state == "polled" else None

    @property
    def switched_off(self) -> bool:
        """Whether an off switch of the node's own is set."""
        return not {"node", "restore"}.isdisjoint(self.latches)
