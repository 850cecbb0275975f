"""Each thread's rung on the priority ladder, and lending along lock chains.

Whatever a model asks for, no task goes below the lowest rung that its standing allows, and a
task that blocks another runs at least as high as that one.
"""

from collections.abc import Mapping

import numpy as np

from dbsched_control.containers import NO_RANK, Order
from dbsched_control.floors import Holder
from dbsched_control.groups import LATENCY_BOUND, RANKS, untouchable
from dbsched_control.memory import Hold, carry
from dbsched_control.plan import Reason, Rung, ThreadSetting
from dbsched_control.snapshot import Activity, Bools, Ints, Sight, Snapshot, Standing, Tasks

LEND_FOR_S = 5.0
"""A session that has just blocked urgent work is likely to again, so it keeps what it was lent."""
_LATENCY_BOUND = np.array(LATENCY_BOUND)
_REASONS = (Reason.YIELD, Reason.FLOOR, Reason.LEND)
_ORDERLESS = Order()


def movable(snapshot: Snapshot, orders: Mapping[str, Order]) -> Bools:
    """The tasks whose priority may be changed at all."""
    tops = [
        NO_RANK
        if (pod := snapshot.pods[container.pod]).sight is Sight.BLIND or untouchable(pod)
        else orders.get(container.id, _ORDERLESS).top_rank
        for container in snapshot.containers
    ]
    tasks = snapshot.tasks
    less_urgent: Bools = tasks.rank > np.array(tops, np.int64)[tasks.container]
    return less_urgent & (tasks.standing > Standing.FIXED)


class Ladder:
    """Places threads. Cheap enough to run again whenever a lock wait begins or ends."""

    def __init__(self) -> None:
        self._lent = Hold[int](LEND_FOR_S)
        self._tids: Ints = np.empty(0, np.int64)
        self._rungs: Ints = np.empty(0, np.int64)
        self.has_lent = False

    def rungs_of(self, tasks: Tasks) -> Ints:
        """Where each task was last placed."""
        return carry(self._tids, self._rungs, tasks.tid, np.zeros(len(tasks), np.int64))

    def place(
        self,
        snapshot: Snapshot,
        orders: Mapping[str, Order],
        relief: Mapping[Holder, float],
        nudges: Ints,
    ) -> dict[int, ThreadSetting]:
        """The settings of all threads that are not to be left as they are, by tid."""
        tasks = snapshot.tasks
        self._lent.advance(snapshot.time_s)
        self._tids = tasks.tid
        self._rungs, self.has_lent = np.zeros(len(tasks), np.int64), False
        rows = movable(snapshot, orders).nonzero()[0]
        if not len(rows):
            return {}
        by_container = [orders.get(each.id, _ORDERLESS) for each in snapshot.containers]
        favoured = np.array([order.favoured_rank for order in by_container])
        container, rank = tasks.container[rows], tasks.rank[rows]

        lowest = _lowest_rungs(snapshot, rows)
        asked = np.where(rank > favoured[container], lowest, Rung.NORMAL)
        asked = np.minimum(np.maximum(asked + nudges[rows], lowest), Rung.NORMAL)
        lift = _lifts(snapshot, relief)[container, rank]
        relieved = np.minimum(np.maximum(asked, lowest + lift), Rung.HIGHEST)
        self._rungs[rows] = relieved

        confined = np.zeros(len(tasks), np.bool_)
        confined[rows] = asked < Rung.NORMAL
        self._lift_for_latches(snapshot, rows)
        self._lend(snapshot, confined)
        rungs = self._rungs[rows]
        reasons = np.where(rungs > relieved, 2, relieved > asked)
        self.has_lent = bool((rungs > relieved).any())

        settings = {}
        columns = (tasks.tid[rows], rungs, container, confined[rows], reasons)
        for tid, rung, index, held, reason in zip(*(c.tolist() for c in columns), strict=True):
            cpus = by_container[index].cpus if held else None
            if rung or cpus or reason:
                settings[tid] = ThreadSetting(Rung(rung), cpus, _REASONS[reason])
        return settings

    def _lift_for_latches(self, snapshot: Snapshot, rows: Ints) -> None:
        """No view shows who holds a lightweight lock, so lift all who might."""
        tasks = snapshot.tasks
        waiters = (tasks.activity >= Activity.LATCH_WAIT).nonzero()[0]
        waits = zip(
            *(c[waiters].tolist() for c in (tasks.container, tasks.rank, tasks.activity)),
            strict=True,
        )
        for container, rank, activity in set(waits):
            suspect = (tasks.container[rows] == container) & (tasks.rank[rows] > rank)
            if activity == Activity.LOG_WAIT:
                suspect &= tasks.standing[rows] == Standing.WRITER
            self._rungs[rows[suspect]] = np.maximum(self._rungs[rows[suspect]], Rung.NORMAL)

    def _lend(self, snapshot: Snapshot, confined: Bools) -> None:
        """Pass each waiter's rung, and its freedom of CPUs, down to the end of its chain."""
        tasks, rungs = snapshot.tasks, self._rungs
        lent = self._lent.keys()
        if not len(snapshot.blocks) and not lent:
            return
        waits_for: dict[int, list[int]] = {}
        for waiter, blocker in snapshot.blocks.tolist():
            waits_for.setdefault(waiter, []).append(blocker)
        # A leader lets go of its locks no sooner than its parallel workers finish.
        workers = (tasks.leader >= 0).nonzero()[0]
        for worker, leader in zip(workers.tolist(), tasks.leader[workers].tolist(), strict=True):
            waits_for.setdefault(leader, []).append(worker)

        recent = np.isin(tasks.tid, lent).nonzero()[0]
        rungs[recent], confined[recent] = np.maximum(rungs[recent], Rung.NORMAL), False
        pending = [*snapshot.blocks[:, 0].tolist(), *recent.tolist()]
        reached = set()
        while pending:
            waiter = pending.pop()
            for blocker in waits_for.get(waiter, ()):
                freed = confined[blocker] and not confined[waiter]
                if blocker not in reached or freed or rungs[blocker] < rungs[waiter]:
                    reached.add(blocker)
                    rungs[blocker] = max(rungs[blocker], rungs[waiter])
                    confined[blocker] &= confined[waiter]
                    pending.append(blocker)
        for waiter, blocker in snapshot.blocks.tolist():
            if rungs[waiter] >= Rung.NORMAL and tasks.rank[waiter] < tasks.rank[blocker]:
                self._lent.renew(int(tasks.tid[blocker]))


def _lifts(snapshot: Snapshot, relief: Mapping[Holder, float]) -> Ints:
    """[container, rank]: the whole rungs that its entry's floor needs."""
    entries = (snapshot.pods[container.pod].entry for container in snapshot.containers)
    return np.array([[int(relief.get((entry, rank), 0)) for rank in RANKS] for entry in entries])


def _lowest_rungs(snapshot: Snapshot, rows: Ints) -> Ints:
    tasks = snapshot.tasks
    # An idle thread that holds a lock can hold it for ever, unless we can see that it does.
    readers = np.array(
        [
            Rung.IDLE if snapshot.pods[container.pod].sight is Sight.LOCKS else Rung.NICE_19
            for container in snapshot.containers
        ]
    )
    is_reader = tasks.standing[rows] == Standing.READER
    lowest = np.where(is_reader, readers[tasks.container[rows]], Rung.NICE_10)
    return np.where(_LATENCY_BOUND[tasks.rank[rows]], Rung.NICE_5, lowest)
