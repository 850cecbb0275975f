"""What one tick decides: the settings that should be in force, and why."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_control.ordering import Order, Place

if TYPE_CHECKING:
    # The agent restores before it imports numpy, whose threads would also take its stop signals.
    from dbsched_control.snapshot import Statement

SHORT_SLICE_S = 0.0003
"""EEVDF lets a thread that wakes preempt one with a longer slice. Its share stays the same."""
LONG_SLICE_S = 0.02
"""With a deadline this far off, an idle thread is seldom picked while a transaction is runnable."""


class PriorityLevel(IntEnum):
    """A thread's priority, relative to its own baseline."""

    IDLE = -5
    NICE_19 = -4
    NICE_15 = -3
    NICE_10 = -2
    NICE_5 = -1
    NORMAL = 0
    RAISED = 1
    HIGHEST = 2


HIGHEST_LIFTED = PriorityLevel.NICE_5
"""However far a policy lifts slow work that yields, it still yields."""


class Attributes(NamedTuple):
    """A priority level in the kernel's terms, for a thread whose own nice is 0."""

    policy: Literal["idle", "batch", "other"]
    nice: int
    weight: int


ATTRIBUTES = {
    PriorityLevel.IDLE: Attributes("idle", 0, 3),
    PriorityLevel.NICE_19: Attributes("batch", 19, 15),
    PriorityLevel.NICE_15: Attributes("batch", 15, 36),
    PriorityLevel.NICE_10: Attributes("batch", 10, 110),
    PriorityLevel.NICE_5: Attributes("batch", 5, 335),
    PriorityLevel.NORMAL: Attributes("other", 0, 1024),
    PriorityLevel.RAISED: Attributes("other", -5, 3121),
    PriorityLevel.HIGHEST: Attributes("other", -10, 9548),
}


class Reason(StrEnum):
    """Why a setting differs from its baseline. Every audit line carries one."""

    SHARE = "Share"
    """Its part of its class's budget."""
    BOOST = "Boost"
    """An SLO is being breached."""
    OVERLOAD = "Overload"
    """Latency-bound work alone fills the node."""
    YIELD = "Yield"
    """More urgent work in the same container was waiting for CPU."""
    ORDER = "Order"
    """Its statement's place among those of its class."""
    FLOOR = "Floor"
    """Its class was getting less than its floor."""
    INHERITANCE = "Lend"
    """It holds a lock that more urgent work waits for."""
    SLO_AT_RISK = "SloAtRisk"
    """No weight can rank it against a pod whose SLO is at risk."""
    THROTTLED = "Throttled"
    """The container's own CPU limit was holding back urgent work."""
    LOCALITY = "Locality"
    """To keep it next to its memory."""
    WAKE_UP = "WakeUp"
    """It is latency-bound, and waited behind other work when it woke."""
    MONITORING = "Monitoring"
    """It serves the agent's own session, on a server too crowded to answer in time."""


class Setting(NamedTuple):
    """A pod's weight, or a container's quota in cores."""

    value: float
    reason: Reason


class Cap(NamedTuple):
    """One pod's cap."""

    quotas: Mapping[str, float]
    """In cores, by container id."""
    protects: str
    """The name of the entry whose SLO is at risk."""


class ThreadSetting(NamedTuple):
    level: PriorityLevel
    cpus: tuple[int, ...] | None
    """Its affinity; None leaves it as it was."""
    reason: Reason
    short_slice: bool = False
    long_slice: bool = False
    may_idle: bool = False
    """It only reads, so SCHED_IDLE may stand in where its own nice leaves no room for its level."""


class Work(NamedTuple):
    """What a thread's setting depends on, apart from who waits for it."""

    rank: int
    demotion_limit: int
    by_statement: bool
    """Its statement has another class than its session, or has a place in an order."""


class StandingOrder(NamedTuple):
    """What a container's threads get between ticks, as their statements turn slow and end."""

    settings: Mapping[Work, ThreadSetting]
    """Any other work is left at its baseline."""
    inheriting: Collection[int] = ()
    """The threads that block urgent work, or just have. They keep what the plan gives them."""
    orders: Mapping[int, Order] = {}
    """By the rank of each class whose statements run in order. `settings` has the last place's."""
    unordered: Collection[int] = ()
    """The threads whose settings no place may undo: those that have inherited a priority, and
    workers that may not be demoted as their leaders are."""

    def arrange(self, running: Mapping[int, "Statement"]) -> dict[int, ThreadSetting | None]:
        """By tid, for the sessions and workers of ordered statements. None is the baseline."""
        arranged: dict[int, ThreadSetting | None] = {}
        for rank, order in self.orders.items():
            own = {tid: each for tid, each in running.items() if each.rank == rank}
            places = order.places(own)
            for session, statement in own.items():
                last = self.settings.get(Work(rank, statement.demotion_limit, True))
                if last and session not in self.inheriting and session not in self.unordered:
                    for tid in (session, *statement.workers):
                        if tid not in self.unordered:
                            arranged[tid] = _in_place(last, places[tid], order.yields)
        return arranged


@lru_cache(maxsize=1024)
def _in_place(last: ThreadSetting, place: Place, yields: bool) -> ThreadSetting | None:
    highest = HIGHEST_LIFTED if yields else PriorityLevel.NORMAL
    level = PriorityLevel(max(min(last.level + place.lift, highest), last.level))
    cpus, long_slice = place.cpus or last.cpus, last.long_slice and level < PriorityLevel.NORMAL
    return last._replace(level=level, cpus=cpus, long_slice=long_slice) if level or cpus else None


@dataclass(frozen=True, slots=True)
class Plan:
    """Every setting that should differ from its baseline. All else should be at its baseline."""

    weights: Mapping[str, Setting] = field(default_factory=dict)
    """By pod uid: whole numbers, in the unit of `Pod.baseline_weight`."""
    quotas: Mapping[str, Setting] = field(default_factory=dict)
    """By container id: a cap below its limit, or a limit raised as the policy allows."""
    cpusets: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By container id; the reason is always `Reason.LOCALITY`."""
    threads: Mapping[int, ThreadSetting] = field(default_factory=dict)
    """By tid."""
    standing: Mapping[str, StandingOrder] = field(default_factory=dict, compare=False)
    """By container id. An order changes nothing until a statement calls for it."""


class Fallback(StrEnum):
    """Why the model was set aside for this tick. Each ends by itself."""

    BOOST = "Boost"
    OVERLOAD = "Overload"
    UNCERTAIN = "Uncertain"
    INVALID = "Invalid"
    LATE = "Late"


class Override(StrEnum):
    """A way in which the guard changed what the policy asked for."""

    BOUNDS = "Bounds"
    FLOOR = "Floor"
    STEP = "Step"
    INHERITANCE = "Lending"


class Limit(StrEnum):
    """Something that holds a pod back and that no setting of ours can cure."""

    LIMIT_BOUND = "LimitBound"
    """Its CPU limit throttles urgent work, and leaves no whole CPU to confine the rest to."""
    SHARE_UNREACHABLE = "ShareUnreachable"
    """It waits for CPU that goes to work which its weight cannot outrank."""
    OVER_REQUEST = "OverRequest"
    """Its latency-bound work is late, and is not favoured since its team uses all its request."""


@dataclass(frozen=True, slots=True)
class ClassState:
    """One class on the node. Shares are of the CPU that the managed pods receive."""

    budget: float
    usage_cores: float
    wait_cores: float


@dataclass(frozen=True, slots=True)
class Decision:
    """A plan, and what status, metrics and `dbsched top` say about it."""

    plan: Plan
    classes: Mapping[WorkClass, ClassState]
    """The classes that are present."""
    pod_shares: Mapping[str, float]
    """By pod uid: the share of the managed CPU that the plan aims to give it under contention."""
    fallback: Fallback | None
    overrides: frozenset[Override]
    limits: Mapping[str, Limit]
    """By pod uid, like the next."""
    caps: Mapping[str, Cap]
