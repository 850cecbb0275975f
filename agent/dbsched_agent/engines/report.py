"""What an engine tells the rest of the agent. None of it holds query text or a password."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import WorkClass
from dbsched_api.live import Who
from dbsched_api.periods import ShapeWork
from dbsched_api.schedule_status import Problem
from dbsched_control.plan import Work
from dbsched_control.snapshot import (
    Activity,
    DemotionLimit,
    Floats,
    Ints,
    Latency,
    Statement,
    Statements,
    Visibility,
)

Role = Literal["primary", "replica"]
Times = NDArray[np.float64]
"""For all operations and then for the late: their number, and the seconds that they took in all,
on a CPU, in its queue and waiting for locks."""


class Label(NamedTuple):
    """What one task is doing."""

    work_class: WorkClass
    demotion_limit: DemotionLimit
    activity: Activity = Activity.UNKNOWN
    statement_s: float = nan
    leader: int = -1


@dataclass(frozen=True, slots=True)
class Labels:
    """A pod's tasks, in no order. One that is left out has its entry's class and is `FIXED`."""

    tid: Ints
    rank: Ints
    demotion_limit: Ints
    activity: Ints
    statement_s: Floats
    leader: Ints
    """The host tid of the session that it works for, or -1."""
    blocks: Ints
    """Pairs of host tids: (waiter, blocker)."""
    visibility: Visibility


class Counts(NamedTuple):
    """Operations that were really observed, never scaled up from a sample. They only grow."""

    operations: int
    violations: int
    """Those over the SLO; always 0 for a class without one."""
    latency_s: float | None = None
    """Summed over them, where they were timed."""


@dataclass(frozen=True, slots=True)
class Instance:
    """A database's place among its peers. None is unknown."""

    role: Role | None = None
    synchronous_replica: bool = False
    """Commits elsewhere may be waiting for it."""
    replication_lag_s: float | None = None
    started_at: float | None = None
    """Unix time. It changes when the database restarts, even if its container does not."""
    runs_failover_agent: bool = False


SUSPECT = Work(-1, DemotionLimit.FIXED, by_statement=True)
"""Less urgent work that may hold a lock which urgent work waits for, and so is not demoted."""


class SlowStatement(NamedTuple):
    """A running statement that is slow, or has a class of its own."""

    tid: int
    work_class: WorkClass
    cpu_s: float
    age_s: float
    cause: str
    """Why it has that class, in words."""
    suspect: bool = False
    """It may hold a lock that urgent work waits for."""


class SlowRun(NamedTuple):
    """An operation that has ended in a class that is not latency-bound: its heaviest statement."""

    rank: int
    shape: str
    began_s: float
    cpu_s: float
    workers: int
    pooled: bool
    """Its session has another class."""
    writes: bool


class Caller(NamedTuple):
    """Who a session or a statement is. Only callers that the API server has authorised see it."""

    user: str | None = None
    application: str | None = None
    shape: str | None = None
    tags: tuple[tuple[str, str], ...] = ()

    def record(self) -> Who:
        return Who(**self._asdict() | {"tags": dict(self.tags)})


class Counted(NamedTuple):
    """What the statement sensor counted in one tick."""

    times: dict[WorkClass, Times]
    shapes: dict[Caller, ShapeWork]
    ended: dict[WorkClass, Distribution]


class Regression(NamedTuple):
    was_s: float
    now_s: float
    """A run's CPU time, like the last."""
    age_s: float = 0.0
    """How long the shape had been slow, at its latest run."""


class EngineReport(NamedTuple):
    """What an engine says of its pod at one moment, under one entry's rules and SLOs."""

    labels: Labels
    latency: Mapping[WorkClass, Latency] = {}
    instance: Instance = Instance()
    counts: Mapping[WorkClass, Counts] = {}
    """For each class that has a latency source."""
    counted_by: int = 0
    """Counts go on from an earlier report's only if this is the same."""
    stale: Collection[WorkClass] = ()
    """The classes whose source has failed, hangs or is yet to answer."""
    matched_rules: frozenset[int] = frozenset()
    threads: Mapping[int, Thread] = {}
    """By tid, for their names. Unlike the rest, this is kept current."""
    sensed: bool = False
    """Whether the statement sensor times its requests."""
    statements: Statements | None = None
    work_of: Callable[[int, Container[int]], Work | None] = lambda *_: None
    """Where there are `statements`: what a client's thread does at the moment of the call, given
    the ranks that are ordered."""
    running: Callable[[], Mapping[int, Statement]] = dict
    """Likewise: `statements.running` at the moment of the call."""
    slow: Sequence[SlowStatement] = ()
    slow_runs: Sequence[SlowRun] = ()
    """Those of the last tick that was counted: the same object until another is."""
    regressed: Mapping[str, Regression] = {}
    """The shapes that were fast and no longer ever are."""
    monitor_tid: int | None = None
    session_id: Callable[[int], int | None] = lambda _: None
    """For a tid, the id that the database shows, and takes to end the session."""
    caller_of: Callable[[int], Caller | None] = lambda _: None
    counted: Counted | None = None
    """The same object until another tick is counted."""
    overdue_s: Mapping[WorkClass, Sequence[float]] = {}
    """The ages of the operations that have been running for over their SLO."""
    waits: Sequence[str] = ()
    """The server's name for what each session waits for, other than a lock."""


class ProblemError(Exception):
    """Why the engine cannot see all that it should: the cause, then the cure."""

    def __init__(self, reason: str, message: str, retry_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_s = retry_s
        self.problem = Problem(reason=reason, message=message)
