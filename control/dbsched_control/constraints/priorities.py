"""Each thread's priority level: demotion limits, floors and priority inheritance.

No task goes below the level that its demotion limit allows, and a task that blocks another runs
at least as high as that one.
"""

from typing import NamedTuple

import numpy as np

from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.hysteresis import Hold
from dbsched_control.plan import PriorityLevel
from dbsched_control.signals import Signals
from dbsched_control.signals.containers import NO_RANK
from dbsched_control.signals.groups import LATENCY_BOUND, RANKS
from dbsched_control.snapshot import Activity, Bools, DemotionLimit, Ints, Snapshot, Visibility

INHERIT_FOR_S = 5.0
"""A session that has just blocked urgent work is likely to again, so it keeps its priority."""
_LATENCY_BOUND = np.array(LATENCY_BOUND)
_NORMAL = PriorityLevel.NORMAL


class Priorities(NamedTuple):
    """`by_thread` covers every task, and the other fields only the movable ones, in `rows`."""

    by_thread: ByThread
    rows: Ints
    confinable: Bools
    """Demoted, and blocks no task that may run on any CPU."""
    boosted: Bools
    """Its floor lifts it."""
    inherited: Bools


def movable(snapshot: Snapshot, signals: Signals) -> Bools:
    """The tasks whose priority may be changed at all: less urgent than other work beside them."""
    top_ranks = []
    for container in snapshot.containers:
        pod, contention = snapshot.pods[container.pod], signals.contention.get(container.id)
        allowed = pod.may_change and pod.visibility is not Visibility.BLIND
        top_ranks.append(contention.groups[0].rank if contention and allowed else NO_RANK)
    tasks = snapshot.tasks
    less_urgent: Bools = tasks.rank > np.array(top_ranks, np.int64)[tasks.container]
    return less_urgent & (tasks.demotion_limit > DemotionLimit.FIXED)


class PriorityConstraints:
    """Cheap enough to run again, on a fresher snapshot, whenever a lock wait begins or ends."""

    def __init__(self) -> None:
        self._recent_blockers = Hold[int](INHERIT_FOR_S)

    def __call__(self, snapshot: Snapshot, signals: Signals, allocation: Allocation) -> Priorities:
        tasks, rows = snapshot.tasks, movable(snapshot, signals).nonzero()[0]
        self._recent_blockers.advance(snapshot.time_s)
        levels, confinable = np.zeros(len(tasks), np.int64), np.zeros(len(tasks), np.bool_)
        if not len(rows):
            none = confinable[rows]
            return Priorities(ByThread(tasks.tid, levels), rows, none, none, none)
        container, rank = tasks.container[rows], tasks.rank[rows]
        favoured = [allocation.demote_below.get(each.id, NO_RANK) for each in snapshot.containers]

        lowest = _lowest_levels(snapshot, rows)
        asked = np.where(rank > np.array(favoured)[container], lowest, _NORMAL)
        asked = np.clip(asked + allocation.priority_offsets.of(tasks.tid)[rows], lowest, _NORMAL)
        least = lowest + _floor_boosts(snapshot, signals)[container, rank]
        levels[rows] = granted = np.minimum(np.maximum(asked, least), PriorityLevel.HIGHEST)
        confinable[rows] = asked < _NORMAL

        _lift_possible_holders(snapshot, rows, levels)
        self._inherit(snapshot, levels, confinable)
        by_thread, inherited = ByThread(tasks.tid, levels), levels[rows] > granted
        return Priorities(by_thread, rows, confinable[rows], granted > asked, inherited)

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


def _lift_possible_holders(snapshot: Snapshot, rows: Ints, levels: Ints) -> None:
    """No view shows who holds a lightweight lock, so lift all who might."""
    tasks = snapshot.tasks
    waiters = (tasks.activity >= Activity.LWLOCK_WAIT).nonzero()[0]
    columns = (each[waiters].tolist() for each in (tasks.container, tasks.rank, tasks.activity))
    for container, rank, activity in set(zip(*columns, strict=True)):
        suspect = (tasks.container[rows] == container) & (tasks.rank[rows] > rank)
        if activity == Activity.LOG_WAIT:
            suspect &= tasks.demotion_limit[rows] == DemotionLimit.WRITER
        levels[rows[suspect]] = np.maximum(levels[rows[suspect]], _NORMAL)


def _floor_boosts(snapshot: Snapshot, signals: Signals) -> Ints:
    """[container, rank]: the whole levels that its entry's floor needs."""
    entries = (snapshot.pods[container.pod].entry for container in snapshot.containers)
    boosts = signals.floors.boosts
    return np.array([[int(boosts.get((entry, rank), 0)) for rank in RANKS] for entry in entries])


def _lowest_levels(snapshot: Snapshot, rows: Ints) -> Ints:
    tasks, pods = snapshot.tasks, snapshot.pods
    # An idle thread that holds a lock can hold it for ever, unless we can see that it does.
    sees_locks = [pods[each.pod].visibility is Visibility.LOCKS for each in snapshot.containers]
    readers = np.where(sees_locks, PriorityLevel.IDLE, PriorityLevel.NICE_19)
    is_reader = tasks.demotion_limit[rows] == DemotionLimit.READER
    lowest = np.where(is_reader, readers[tasks.container[rows]], PriorityLevel.NICE_10)
    return np.where(_LATENCY_BOUND[tasks.rank[rows]], PriorityLevel.NICE_5, lowest)
