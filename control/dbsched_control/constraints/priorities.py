"""Each thread's priority level: demotion limits, floors and priority inheritance.

No task goes below the level that its demotion limit allows, and a task that blocks another runs
at least as high as that one.
"""

from collections.abc import Collection
from itertools import product
from typing import NamedTuple

import numpy as np

from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.hysteresis import Hold
from dbsched_control.plan import PriorityLevel, Work
from dbsched_control.signals import Signals
from dbsched_control.signals.containers import NO_RANK
from dbsched_control.signals.groups import LATENCY_BOUND, RANKS
from dbsched_control.snapshot import Activity, Bools, DemotionLimit, Ints, Pod, Snapshot, Visibility

INHERIT_FOR_S = 5.0
"""A session that has just blocked urgent work is likely to again, so it keeps its priority."""
_LATENCY_BOUND = np.array(LATENCY_BOUND)
_NORMAL = PriorityLevel.NORMAL
KINDS = [Work(*each) for each in product(RANKS, DemotionLimit, (False, True))]
_KINDS = np.array(KINDS, np.int64).T


class Placement(NamedTuple):
    """Columns, with a row for each thread or for each kind of work that a container may have."""

    container: Ints
    rank: Ints
    level: Ints
    confinable: Bools
    """Demoted, and blocks no task that may run on any CPU."""
    boosted: Bools
    """Its floor lifts it."""
    inherited: Bools


class Priorities(NamedTuple):
    tids: Ints
    tasks: Placement
    kinds: Placement
    """All of `KINDS`, for each container at work whose statements are classed by themselves."""
    inheriting: Collection[int]
    short_slices: Bools
    """By container, like the next."""
    long_slices: Bools

    @property
    def by_thread(self) -> ByThread:
        return ByThread(self.tids, self.tasks.level)


def movable(snapshot: Snapshot, signals: Signals) -> Bools:
    """The tasks whose priority may be changed at all: less urgent than other work beside them."""
    tasks = snapshot.tasks
    return _movable(snapshot, signals, tasks.container, tasks.rank, tasks.demotion_limit)


def _threads_may_change(pod: Pod) -> bool:
    return pod.may_change and pod.visibility is not Visibility.BLIND


def _movable(snapshot: Snapshot, signals: Signals, index: Ints, rank: Ints, limit: Ints) -> Bools:
    top_ranks = []
    for container in snapshot.containers:
        pod, contention = snapshot.pods[container.pod], signals.contention.get(container.id)
        top_ranks.append(
            contention.groups[0].rank if contention and _threads_may_change(pod) else NO_RANK
        )
    less_urgent: Bools = rank > np.array(top_ranks, np.int64)[index]
    return less_urgent & (limit > DemotionLimit.FIXED)


class PriorityConstraints:
    """Cheap enough to run again, on a fresher snapshot, whenever a lock wait begins or ends."""

    def __init__(self) -> None:
        self._recent_blockers = Hold[int](INHERIT_FOR_S)

    def __call__(self, snapshot: Snapshot, signals: Signals, allocation: Allocation) -> Priorities:
        tasks, containers = snapshot.tasks, snapshot.containers
        self._recent_blockers.advance(snapshot.time_s)
        pods = [snapshot.pods[each.pod] for each in containers]
        sensed = [
            index
            for index, (pod, container) in enumerate(zip(pods, containers, strict=True))
            if pod.statements and _threads_may_change(pod) and container.id in signals.contention
        ]
        running = [tid for pod in snapshot.pods if pod.statements for tid in pod.statements.running]
        by_statement, rows = np.zeros(len(tasks), np.bool_), tasks.rows(running)
        by_statement[rows[rows >= 0]] = True
        by_statement |= (tasks.leader >= 0) & by_statement[tasks.leader]
        # The kinds of work go through the same constraints as the tasks, as if they were tasks.
        actual = tasks.container, tasks.rank, tasks.demotion_limit, by_statement
        possible = np.repeat(np.array(sensed, np.int64), len(KINDS)), *np.tile(_KINDS, len(sensed))
        # A statement's level is its order's, or the tick and the next event would undo each other.
        own_offsets = np.where(by_statement, 0, allocation.priority_offsets.of(tasks.tid))
        offsets = own_offsets, np.zeros_like(possible[0])
        pairs = *zip(actual, possible, strict=True), offsets
        columns = (np.concatenate(pair, dtype=np.int64) for pair in pairs)
        both = _place(snapshot, signals, allocation, *columns)
        placed = Placement._make(column[: len(tasks)] for column in both)
        kinds = Placement._make(column[len(tasks) :] for column in both)

        granted, may_move = placed.level.copy(), movable(snapshot, signals)
        if may_move.any():
            _lift_possible_holders(snapshot, placed.level)
            self._inherit(snapshot, placed.level, placed.confinable)
            # What may not be moved has only passed its waiter's level on.
            placed.level[~may_move] = _NORMAL
        # In a blind pod the reports would get short slices too, and nothing could preempt them.
        # One that holds a lock may turn slow only after its waiters have begun to wait.
        blockers = snapshot.blocks[:, 1]
        undemoted = blockers[placed.level[blockers] >= _NORMAL]
        short_slices = [
            pod.short_slices
            and _threads_may_change(pod)
            and container.id in allocation.short_slices
            for pod, container in zip(pods, containers, strict=True)
        ]
        # In a crowd, one that is preempted with a lock would wait seconds for its next turn.
        crowded = {key for key, each in signals.contention.items() if each.crowded}
        long_slices = [
            pod.long_slices and container.id not in crowded
            for pod, container in zip(pods, containers, strict=True)
        ]
        return Priorities(
            tids=tasks.tid,
            tasks=placed._replace(inherited=placed.level > granted),
            kinds=kinds,
            inheriting={*self._recent_blockers.keys(), *tasks.tid[undemoted].tolist()},
            short_slices=np.array(short_slices, np.bool_),
            long_slices=np.array(long_slices, np.bool_),
        )

    def _inherit(self, snapshot: Snapshot, levels: Ints, confinable: Bools) -> None:
        """Pass each waiter's level, and its freedom of CPUs, down to the end of its chain."""
        tasks, recent_tids = snapshot.tasks, self._recent_blockers.keys()
        if not len(snapshot.blocks) and not recent_tids:
            return
        waits_for: dict[int, list[int]] = {}
        for waiter, blocker in snapshot.blocks.tolist():
            waits_for.setdefault(waiter, []).append(blocker)
        # A leader lets go of its locks no sooner than its parallel workers finish.
        workers = (tasks.leader >= 0).nonzero()[0]
        for worker, leader in zip(workers.tolist(), tasks.leader[workers].tolist(), strict=True):
            waits_for.setdefault(leader, []).append(worker)

        recent = np.isin(tasks.tid, recent_tids).nonzero()[0]
        levels[recent], confinable[recent] = np.maximum(levels[recent], _NORMAL), False
        pending = [*snapshot.blocks[:, 0].tolist(), *recent.tolist()]
        reached = set()
        while pending:
            waiter = pending.pop()
            for blocker in waits_for.get(waiter, ()):
                freed = confinable[blocker] and not confinable[waiter]
                if blocker not in reached or freed or levels[blocker] < levels[waiter]:
                    reached.add(blocker)
                    levels[blocker] = max(levels[blocker], levels[waiter])
                    confinable[blocker] &= confinable[waiter]
                    pending.append(blocker)
        for waiter, blocker in snapshot.blocks.tolist():
            if levels[waiter] >= _NORMAL and tasks.rank[waiter] < tasks.rank[blocker]:
                self._recent_blockers.renew(int(tasks.tid[blocker]))


def _place(
    snapshot: Snapshot, signals: Signals, allocation: Allocation, *columns: Ints
) -> Placement:
    """The level that a policy asks for, within its demotion limit and above its floor."""
    container, rank, limit, by_statement, offset = columns
    may_move = _movable(snapshot, signals, container, rank, limit)
    if not may_move.any():
        return Placement(container, rank, np.zeros_like(rank), may_move, may_move, may_move)
    favoured = [
        [below.get(each.id, NO_RANK) for each in snapshot.containers]
        for below in (allocation.demote_below, allocation.statements_below)
    ]
    lowest = _lowest_levels(snapshot, signals, container, rank, limit, by_statement)
    lowest = np.where(may_move, lowest, _NORMAL)
    asked = np.where(rank > np.array(favoured)[by_statement, container], lowest, _NORMAL)
    asked = np.clip(asked + offset, lowest, _NORMAL)
    least = lowest + may_move * _floor_boosts(snapshot, signals)[container, rank]
    level = np.minimum(np.maximum(asked, least), PriorityLevel.HIGHEST)
    return Placement(
        container, rank, level, asked < _NORMAL, level > asked, np.zeros_like(may_move)
    )


def _lift_possible_holders(snapshot: Snapshot, levels: Ints) -> None:
    """No view shows who holds a lightweight lock, so lift all who might."""
    tasks = snapshot.tasks
    waiters = (tasks.activity >= Activity.LWLOCK_WAIT).nonzero()[0]
    columns = (each[waiters].tolist() for each in (tasks.container, tasks.rank, tasks.activity))
    for container, rank, activity in set(zip(*columns, strict=True)):
        suspect = (tasks.container == container) & (tasks.rank > rank)
        if activity == Activity.LOG_WAIT:
            suspect &= tasks.demotion_limit == DemotionLimit.WRITER
        levels[suspect] = np.maximum(levels[suspect], _NORMAL)


def _floor_boosts(snapshot: Snapshot, signals: Signals) -> Ints:
    """[container, rank]: the whole levels that its entry's floor needs."""
    entries = (snapshot.pods[container.pod].entry for container in snapshot.containers)
    boosts = signals.floors.boosts
    return np.array([[int(boosts.get((entry, rank), 0)) for rank in RANKS] for entry in entries])


def _lowest_levels(snapshot: Snapshot, signals: Signals, *columns: Ints) -> Ints:
    pods, (container, rank, limit, by_statement) = snapshot.pods, columns
    # An idle thread that holds a lock can hold it for ever, unless we can see that it does.
    sees_locks = [pods[each.pod].visibility is Visibility.LOCKS for each in snapshot.containers]
    readers = np.where(sees_locks, PriorityLevel.IDLE, PriorityLevel.NICE_19)
    # Below nice 10 threads weigh too little for the load balancer, which leaves them uneven among
    # the CPUs. A statement that is delayed by that keeps a pooled connection from urgent work. So
    # statements go lower only when they are so many that together they would delay that work.
    backlogged = {key for key, each in signals.contention.items() if each.backlogged}
    few = np.array([each.id not in backlogged for each in snapshot.containers])
    deep = (limit == DemotionLimit.READER) & ~(few[container] & (by_statement > 0))
    lowest = np.where(deep, readers[container], PriorityLevel.NICE_10)
    return np.where(_LATENCY_BOUND[rank], PriorityLevel.NICE_5, lowest)
