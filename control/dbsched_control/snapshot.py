"""What is known about one node at one moment. The agent and the twin both produce this.

Rates cover the time since the previous snapshot. What could not be measured is `None`, or NaN in
an array: it is masked in the features and never read as zero.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import DEFAULT_FLOOR, WorkClass

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)

BRIEF_LWLOCK_S = 0.05
"""A younger statement's wait for a lightweight lock counts as work. A busy server always has
some, and each would lift all its reports just when that hurts most."""


class QosClass(StrEnum):
    """The cgroup that a pod's own sits in. Weights rank pods of one QoS class only.

    Guaranteed pods are siblings of the other two classes, which compete with them as wholes.
    """

    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


class Visibility(IntEnum):
    """How far into a pod its engine sees just now."""

    BLIND = 0
    """The database cannot be seen, so nothing in it may be demoted."""
    NAMES = 1
    """Process titles or thread names, but not who waits for whom."""
    LOCKS = 2
    """Sessions and their lock chains."""


class DemotionLimit(IntEnum):
    """How far a task may be demoted."""

    FIXED = 0
    """Never: the main process, replication, a session that changes hands, anything unknown."""
    WRITER = 1
    """A little: it may hold locks that no view shows, or only its running time classed it."""
    READER = 2
    """All the way: read-only, and classed by who it is."""


class Activity(IntEnum):
    """What the engine says a task is doing."""

    UNKNOWN = 0
    IDLE = 1
    ACTIVE = 2
    IO_WAIT = 3
    LOCK_WAIT = 4
    LWLOCK_WAIT = 5
    """On a lightweight lock, whose holder is invisible and could be any task."""
    LOG_WAIT = 6
    """On a lightweight lock that only a task that has written can hold."""


@dataclass(frozen=True, slots=True)
class Latency:
    """One class's recent latency in one pod."""

    p99_s: float
    mean_s: float
    operations_per_s: float
    violation_rate: float | None
    """The share of operations over the SLO; None without one."""
    source: str
    age_s: float


class Statement(NamedTuple):
    """A running statement that is not latency-bound, or has another class than its session."""

    rank: int
    demotion_limit: int
    cpu_s: float
    """So far, with that of its parallel workers."""
    age_s: float
    expected_s: float
    """The mean of its shape's recent runs; NaN for a new shape."""
    spread: float
    """How much those differ; see `Shape.spread`."""
    workers: tuple[int, ...] = ()
    """The tids of its parallel workers."""
    reclassed: bool = True
    """Whether its class is another than its session's."""


class Split(NamedTuple):
    """How the CPU of a session divides, if it has lately run such statements among its own.

    A slow run of a shape that was fast is its own work. Otherwise a tenant whose plan has turned
    bad would pass for a light one with many reports, and be favoured over the other tenants.
    """

    own_rank: int
    own_cores: float
    own_wait_cores: float
    statement_rank: int
    """The class of all the rest of its usage and wait."""
    worker_cores: float = 0.0
    """Used by parallel workers that have ended since."""


class Statements(NamedTuple):
    """What the statement sensor sees in one pod. Its mappings are by the session's tid."""

    brief_per_s: float
    """Latency-bound operations with no slow statement in them: what yielding is for."""
    running: Mapping[int, Statement] = {}
    splits: Mapping[int, Split] = {}
    may_order: bool = True
    """False under `slowStatements: Ignore`, where only rules class statements."""


@dataclass(frozen=True, slots=True)
class Pod:
    """A managed pod."""

    uid: str
    work_class: WorkClass
    """The class of its database entry."""
    qos_class: QosClass
    baseline_weight: int
    """What the kubelet gave it, in the node's own unit."""
    visibility: Visibility = Visibility.NAMES
    slo_s: Mapping[WorkClass, float] = field(default_factory=dict)
    latency: Mapping[WorkClass, Latency] = field(default_factory=dict)
    floor: float = DEFAULT_FLOOR
    synchronous_replica: bool = False
    """Commits elsewhere wait for this pod, so it is never taken below its baseline."""
    runs_failover_agent: bool = False
    """Nor is this one, or a late health check could cost its database the leader's lease."""
    terminating: bool = False
    hands_off: bool = False
    """Watched, but left at its baseline: its entry is in Shadow, or a person has stepped in."""
    weight_is_request: bool = False
    """The kubelet reports its weight as its CPU request, so more would keep pods off the node."""
    statements: Statements | None = None
    """None where no statement is classed apart from its session."""
    short_slices: bool = False
    """Its entry allows them, and the kernel has them."""
    long_slices: bool = False
    """The same, and the kernel lets no long slice hold up a thread with a shorter one."""
    monitor_tid: int | None = None
    """The thread that serves the agent's own session."""
    entry: str = field(kw_only=True)
    """The name of its database entry, whose pods share their floors."""
    team: str | None = None
    """The namespace, if that entry is a ScheduledDatabase."""
    other: bool = False
    """It is under `otherPods`."""
    request_cores: float = 0.0
    """For a pod under `otherPods`, no less than its probes need."""
    unfavoured: bool = False
    """A team's pod that ranks last among other owners' pods, whatever its class. Signals set it."""

    @property
    def owner(self) -> str | None:
        """Whose request it shares in. None is the policy."""
        return self.uid if self.other else self.team

    def rank_beside(self, other: "Pod", rank: int) -> int:
        """What a class of its work counts as, against the work of another pod."""
        return WorkClass.BACKGROUND.rank if self.unfavoured and self.team != other.team else rank

    @property
    def may_change(self) -> bool:
        """Whether anything of this pod's may differ from its baseline."""
        return not (self.hands_off or self.terminating)

    @property
    def keeps_baseline(self) -> bool:
        """Whether promise 2 forbids taking it below what the kubelet gave it."""
        return (
            (self.work_class is WorkClass.OLTP and not self.unfavoured)
            or self.synchronous_replica
            or self.runs_failover_agent
        )

    @property
    def may_lose(self) -> bool:
        return self.may_change and not self.keeps_baseline


@dataclass(frozen=True, slots=True)
class Container:
    """A running container of a managed pod."""

    id: str
    pod: int
    """An index into `Snapshot.pods`."""
    usage_cores: float
    """From the cgroup, so it includes tasks that came and went between two snapshots."""
    cpus: tuple[int, ...]
    """Where it may run, before any change of ours."""
    limit_cores: float | None = None
    """Its CPU limit, before any change of ours."""
    throttled_share: float = 0.0
    """The share of its quota periods in which it was throttled."""
    ceiling_cores: float | None = None
    """How far the policy lets its limit be raised; None unless the policy opts in."""
    home_cpus: tuple[int, ...] | None = None
    """The CPUs next to most of its memory; None unless the policy opts in and they are shared."""


@dataclass(frozen=True, slots=True)
class Tasks:
    """Every thread of the managed containers: one row each, in ascending order of `tid`."""

    tid: Ints
    container: Ints
    """An index into `Snapshot.containers`."""
    rank: Ints
    """The `WorkClass.rank` of what it is doing."""
    demotion_limit: Ints
    activity: Ints
    usage_cores: Floats
    wait_cores: Floats
    """Seconds a second that it was runnable but not running."""
    wakeups_per_s: Floats
    statement_s: Floats
    """The age of its running statement."""
    memory_share: Floats
    """Resident memory over its container's limit, or over the node's memory without one."""
    io_bytes_per_s: Floats
    parent: Ints
    """The row of the task that started it, whose memory it shares, or -1."""
    leader: Ints
    """The row of the session whose parallel query it works for, or -1."""

    def __len__(self) -> int:
        return len(self.tid)

    def rows(self, tids: Collection[int]) -> Ints:
        """Where each of these threads is, or -1."""
        wanted = np.fromiter(tids, np.int64, len(tids))
        return align(self.tid, np.arange(len(self)), wanted, np.full(len(wanted), -1))

    @classmethod
    def of(cls, **columns: Any) -> Self:
        """Build a table from any sequences. A column left out is unknown for every task."""
        count = len(columns["tid"])
        unknown = {
            "demotion_limit": DemotionLimit.FIXED,
            "activity": Activity.UNKNOWN,
            "parent": -1,
            "leader": -1,
        }
        arrays: dict[str, Any] = {}
        for name, kind in cls.__annotations__.items():
            dtype = np.int64 if kind is Ints else np.float32
            if name in columns:
                arrays[name] = np.asarray(columns.pop(name), dtype)
            else:
                arrays[name] = np.full(count, unknown[name] if kind is Ints else np.nan, dtype)
        return cls(**arrays, **columns)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The managed part of one node."""

    time_s: float
    """On any clock that never goes back."""
    cores: float
    busy_cores: float
    """CPU in use on the whole node, unmanaged work included."""
    weight_range: tuple[int, int]
    """The least and the greatest weight that the kernel accepts."""
    pods: tuple[Pod, ...]
    containers: tuple[Container, ...]
    tasks: Tasks
    blocks: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Lock waits, as pairs of task rows: (waiter, blocker). There may be cycles."""
    idle_by_cpu: Mapping[int, float] = field(default_factory=dict)
    """The idle share of each CPU. It may be left out where every container can run on all."""

    def idle_cores(self, cpus: Collection[int]) -> float:
        """How much of these CPUs is idle. A CPU that one pod has to itself is no use to others."""
        elsewhere = sum(self.idle_by_cpu[cpu] for cpu in self.idle_by_cpu.keys() - cpus)
        return max(self.cores - self.busy_cores - elsewhere, 0.0)


@lru_cache(maxsize=1024)
def overlap(cpus: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """Whether work on these CPUs can compete with work on those."""
    return not set(cpus).isdisjoint(others)


def align(
    old_keys: Ints, old: NDArray[Scalar], keys: Ints, fresh: NDArray[Scalar]
) -> NDArray[Scalar]:
    """Line rows up with new keys: a key's old row if it had one, else its row of `fresh`.

    `old_keys` ascend. Neither array is changed, and either may be returned as it is.
    """
    if not len(old_keys):
        return fresh
    if old_keys is keys or np.array_equal(old_keys, keys):
        return old
    rows = np.minimum(old_keys.searchsorted(keys), len(old_keys) - 1)
    known = old_keys[rows] == keys
    return np.where(known.reshape(-1, *[1] * (old.ndim - 1)), old[rows], fresh)
