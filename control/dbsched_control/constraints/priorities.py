"""Each thread's priority level: demotion limits, floors and priority inheritance.

No task goes below the level that its demotion limit allows, and a task that blocks another runs
at least as high as that one.
"""

from collections.abc import Collection, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.constraints.orders import grant_rankings
from dbsched_control.hysteresis import Hold
from dbsched_control.ordering import Ranking
from dbsched_control.plan import HIGHEST_LIFTED, PriorityLevel, Work
from dbsched_control.signals import Signals
from dbsched_control.signals.containers import NO_RANK
from dbsched_control.signals.floors import Holder
from dbsched_control.signals.groups import LATENCY_BOUND, RANKS, Group
from dbsched_control.snapshot import (
    Activity,
    Bools,
    DemotionLimit,
    Ints,
    Pod,
    Snapshot,
    Tasks,
    Visibility,
)

INHERIT_FOR_S = 5.0
"""A session that has just blocked urgent work is likely to again, so it keeps its priority. That
is not so of one that blocked by a slow statement: a pool gives its next to any other."""
_LATENCY_BOUND = np.array(LATENCY_BOUND)
_NORMAL = PriorityLevel.NORMAL
KINDS = [Work(*each) for each in product(RANKS, DemotionLimit, (False, True))]
Rankings = Mapping[tuple[int, int], tuple[Group, Ranking]]
_KINDS = np.array(KINDS, np.int64).T


class _Asked(NamedTuple):
    """Columns, with the rows of a `Placement`."""

    container: Ints
    rank: Ints
    demotion_limit: Ints
    by_statement: Ints
    lift: Ints


class Placement(NamedTuple):
    """Columns, with a row for each thread or for each kind of work that a container may have."""

    container: Ints
    rank: Ints
    demotion_limit: Ints
    level: Ints
    confinable: Bools
    """It yields, and blocks no task that may run on any CPU."""
    ordered: Bools
    """Its statement's place sets its level."""
    boosted: Bools
    """Its floor lifts it."""
    inherited: Bools


class Priorities(NamedTuple):
    tids: Ints
    tasks: Placement
    kinds: Placement
    """All of `KINDS`, for each container at work whose statements are classed by themselves."""
    rankings: Rankings
    """By container and rank. Their statements are placed last here, and moved up from there."""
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
        rankings = grant_rankings(snapshot, signals, allocation.rankings, sensed)
        ordered = {(group.pod.uid, group.rank) for group, _ in rankings.values()}
        running = [
            (tid, each.reclassed)
            for pod in snapshot.pods
            for tid, each in (pod.statements.running.items() if pod.statements else ())
            if each.reclassed or (pod.uid, each.rank) in ordered
        ]
        by_statement = _with_workers(tasks, [tid for tid, _ in running])
        # The kinds of work go through the same constraints as the tasks, as if they were tasks.
        pairs = zip(
            _of_tasks(tasks, by_statement, allocation.lifts), _of_kinds(sensed), strict=True
        )
        asked = _Asked._make(np.concatenate(pair, dtype=np.int64) for pair in pairs)
        both = _place(snapshot, signals, rankings, asked)
        placed = Placement._make(column[: len(tasks)] for column in both)
        kinds = Placement._make(column[len(tasks) :] for column in both)

        granted, may_move = placed.level.copy(), movable(snapshot, signals)
        may_move |= placed.ordered
        if may_move.any():
            _lift_possible_holders(snapshot, placed.level)
            brief = _with_workers(tasks, [tid for tid, reclassed in running if reclassed])
            self._inherit(snapshot, placed.level, placed.confinable, brief)
            # What may not be moved has only passed its waiter's level on.
            placed.level[~may_move] = _NORMAL
        # In a blind pod the reports would get short slices too, and nothing could preempt them.
        # One that holds a lock may turn slow only after its waiters have begun to wait.
        blockers = snapshot.blocks[:, 1]
        undemoted = blockers[placed.level[blockers] >= _NORMAL]
        delayed = {key for key, each in signals.contention.items() if each.delayed}
        # Nor could another owner's urgent work preempt a team that is over its request.
        groups = signals.stats.groups
        if any(group.urgent and group.live for group in groups):
            delayed -= {group.container.id for group in groups if group.pod.unfavoured}
        short_slices = [
            pod.short_slices and _threads_may_change(pod) and container.id in delayed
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
            rankings=rankings,
            inheriting={*self._recent_blockers.keys(), *tasks.tid[undemoted].tolist()},
            short_slices=np.array(short_slices, np.bool_),
            long_slices=np.array(long_slices, np.bool_),
        )

    def _inherit(self, snapshot: Snapshot, levels: Ints, confinable: Bools, brief: Bools) -> None:
        """Pass each waiter's level, and its freedom of CPUs, down to the end of its chain.

        What is `brief` keeps them only for as long as it blocks.
        """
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
            outranked = tasks.rank[waiter] < tasks.rank[blocker]
            if levels[waiter] >= _NORMAL and outranked and not brief[blocker]:
                self._recent_blockers.renew(int(tasks.tid[blocker]))


def _with_workers(tasks: Tasks, sessions: list[int]) -> Bools:
    found, rows = np.zeros(len(tasks), np.bool_), tasks.rows(sessions)
    found[rows[rows >= 0]] = True
    found |= (tasks.leader >= 0) & found[tasks.leader]
    return found


def _of_tasks(tasks: Tasks, by_statement: Bools, lifts: ByThread) -> _Asked:
    # A statement's level is its order's, or the tick and the next event would undo each other.
    lift = np.where(by_statement, 0, lifts.of(tasks.tid))
    flags = by_statement.astype(np.int64)
    return _Asked(tasks.container, tasks.rank, tasks.demotion_limit, flags, lift)


def _of_kinds(containers: list[int]) -> _Asked:
    container = np.repeat(np.array(containers, np.int64), len(KINDS))
    rank, limit, by_statement = np.tile(_KINDS, len(containers))
    return _Asked(container, rank, limit, by_statement, np.zeros_like(container))


def _place(snapshot: Snapshot, signals: Signals, rankings: Rankings, rows: _Asked) -> Placement:
    """The level that a policy asks for, within its demotion limit and above its floor."""
    container, rank, limit, by_statement, lift = rows
    may_move = _movable(snapshot, signals, container, rank, limit)
    if not (rankings or may_move.any()):
        return Placement(container, rank, limit, np.zeros_like(rank), *[may_move] * 4)
    favoured = np.full((2, len(snapshot.containers)), NO_RANK)
    most_lift, depths = np.zeros((2, len(snapshot.containers), len(RANKS)), np.int64)
    for index, each in enumerate(snapshot.containers):
        if contention := signals.contention.get(each.id):
            favoured[:, index] = contention.waiting_rank, contention.statements_yield_to
            most_lift[index] = [contention.most_lift.get(each, 0) for each in RANKS]
    for cell, (_, ranking) in rankings.items():
        depths[cell] = ranking.lift
    yields = may_move & (rank > favoured[by_statement, container])
    depth = depths[container, rank] * by_statement * (limit > DemotionLimit.FIXED)
    lowest = _lowest_levels(snapshot, signals, rows, ordered=depth > 0)
    # In a class that yields to none, the first statements stay where they are and the last go down.
    asked = np.where(yields, lowest, np.maximum(-depth, lowest))
    boosts = signals.floors.boosts, signals.floors.hungry_boosts
    floor, hungry = (lowest + _whole_levels(snapshot, each)[container, rank] for each in boosts)
    # Light work waits whenever it wakes on a full node, which is no reason to put it first.
    last = np.maximum(asked, np.minimum(floor, np.maximum(hungry, _NORMAL)))
    last = np.minimum(last, np.where(may_move, PriorityLevel.HIGHEST, _NORMAL))
    # A lift costs urgent work some of its slack, which only a class near its own SLO is worth.
    highest = np.where(_LATENCY_BOUND[rank], _NORMAL, HIGHEST_LIFTED)
    lifted = last + np.minimum(lift, most_lift[container, rank])
    level = np.maximum(np.minimum(lifted, highest), last)
    return Placement(
        container, rank, limit, level, yields, depth > 0, last > asked, np.zeros_like(may_move)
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


def _whole_levels(snapshot: Snapshot, boosts: Mapping[Holder, float]) -> Ints:
    """[container, rank]: the whole levels that its entry's floor needs."""
    entries = (snapshot.pods[container.pod].entry for container in snapshot.containers)
    return np.array([[int(boosts.get((entry, rank), 0)) for rank in RANKS] for entry in entries])


def _lowest_levels(snapshot: Snapshot, signals: Signals, rows: _Asked, ordered: Bools) -> Ints:
    pods, container = snapshot.pods, rows.container
    # An idle thread that holds a lock can hold it for ever, unless we can see that it does.
    sees_locks = [pods[each.pod].visibility is Visibility.LOCKS for each in snapshot.containers]
    readers = np.where(sees_locks, PriorityLevel.IDLE, PriorityLevel.NICE_19)
    # Below nice 10 threads weigh too little for the load balancer, which leaves them uneven among
    # the CPUs. A statement that is delayed by that keeps a pooled connection from urgent work. So
    # statements go lower only when they are so many that together they would delay that work.
    backlogged = {key for key, each in signals.contention.items() if each.backlogged}
    few = np.array([each.id not in backlogged for each in snapshot.containers])
    shallow = few[container] & (rows.by_statement > 0) & ~ordered
    deep = (rows.demotion_limit == DemotionLimit.READER) & ~shallow
    lowest = np.where(deep, readers[container], PriorityLevel.NICE_10)
    return np.where(_LATENCY_BOUND[rows.rank], PriorityLevel.NICE_5, lowest)
