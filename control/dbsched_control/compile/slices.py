"""Which threads get a short time slice."""

import numpy as np

from dbsched_control.constraints.priorities import Placement, Priorities
from dbsched_control.signals.groups import LATENCY_BOUND
from dbsched_control.snapshot import Bools, Ints, Snapshot, align

MAX_THREADS = 2048
"""Each is a record in the journal, where demotions must still find room."""
LEAST_WAKEUPS_PER_S = 0.5
_LATENCY_BOUND = np.array(LATENCY_BOUND)


def may_have_slices(placed: Placement, priorities: Priorities) -> Bools:
    """A demoted thread keeps its long slice, so that those that wake can preempt it."""
    allowed: Bools = priorities.short_slices[placed.container] & _LATENCY_BOUND[placed.rank]
    return allowed & (placed.level >= 0)


class Slices:
    """A thread gets one when it is first seen at work, and keeps it through its lulls."""

    def __init__(self) -> None:
        self._tids: Ints = np.empty(0, np.int64)
        self._sliced: Bools = np.empty(0, np.bool_)

    def assign(self, snapshot: Snapshot, priorities: Priorities) -> Bools:
        tasks, allowed = snapshot.tasks, may_have_slices(priorities.tasks, priorities)
        if allowed.any():
            kept = allowed & align(self._tids, self._sliced, tasks.tid, np.zeros_like(allowed))
            wakes = tasks.wakeups_per_s >= LEAST_WAKEUPS_PER_S
            at_work = np.where(np.isnan(tasks.wakeups_per_s), tasks.usage_cores > 0, wakes)
            new = allowed & ~kept & at_work
            allowed = kept | (new & (new.cumsum() <= MAX_THREADS - kept.sum()))
        self._tids, self._sliced = tasks.tid, allowed
        return allowed
