"""The operations that the statement sensor has timed, as each class's latency."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.latency import MeasuredLatency
from dbsched_agent.engines.report import Counted, Times
from dbsched_agent.linux.bpf.requests import EDGES_S, SUMS
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_control.shapes import SLOW_WITHOUT_SLO_S
from dbsched_control.snapshot import Bools, Ints

SOURCE = "ebpf"
FRESH_FOR_S = 5.0
MOST_EXACT = 256

_POINTS = (np.arange(8) + 0.5) / 8
_DURATIONS_S = EDGES_S[:-1, None] + np.diff(EDGES_S)[:, None] * _POINTS
_NONE = Distribution.of(())

Single = tuple[int, int, int, int]
"""One operation's nanoseconds, in the order of `requests.SUMS`."""


class Operations(NamedTuple):
    """Those that ended in one container between two ticks, summed by thread and by duration."""

    end_s: float
    span_s: float
    tid: Ints
    bucket: Ints
    sums: NDArray[Any]
    """With the fields of `requests.SUMS`."""

    def ranks(self, class_of: Callable[[int], WorkClass | None]) -> Ints:
        """By row; -1 where they are nobody's operations."""
        tids = self.tid.tolist()
        ranks = {tid: each.rank if (each := class_of(tid)) else -1 for tid in set(tids)}
        return np.fromiter(map(ranks.__getitem__, tids), np.int64, len(tids))

    def without(self, rows: Bools) -> "Operations":
        return self._replace(tid=self.tid[~rows], bucket=self.bucket[~rows], sums=self.sums[~rows])

    def by_class(
        self,
        ranks: Ints,
        late_s: Callable[[WorkClass], float],
        singles: Mapping[WorkClass, Sequence[Single]],
    ) -> Counted:
        """Of the rows with these ranks, and of the operations that were told of singly."""
        counted, present = Counted({}, {}, dict.fromkeys(CLASSES, _NONE)), set(ranks.tolist())
        for each in CLASSES:
            if (others := singles.get(each, ())) or each.rank in present:
                rows = ranks == each.rank
                counted.times[each] = self._times(rows, late_s(each), others)
                counted.ended[each] = self._distribution(rows, others)
        return counted

    def _times(self, rows: Bools, late_s: float, others: Sequence[Single]) -> Times:
        sums = self.sums.view(np.uint64).reshape(-1, SUMS.itemsize // 8)[rows].astype(np.float64)
        sums = np.vstack([sums, [(1, *each) for each in others]]) if others else sums
        sums[:, 1:] /= 1e9
        return np.array([sums.sum(0), sums[sums[:, 1] > late_s * sums[:, 0]].sum(0)])

    def _distribution(self, rows: Bools, others: Sequence[Single]) -> Distribution:
        """A row is spread evenly over its bucket. But in the tail, where an SLO lies, most rows
        hold one operation, whose time is then exact."""
        operations, elapsed_ns = self.sums["operations"][rows], self.sums["elapsed"][rows]
        alone = (operations == 1).nonzero()[0]
        exact = alone[elapsed_ns[alone].argsort()[-MOST_EXACT:]]
        singles_s = np.concatenate([elapsed_ns[exact], [each[0] for each in others]]) / 1e9
        operations[exact] = 0
        counts = np.bincount(self.bucket[rows], operations)
        filled = counts.nonzero()[0]
        weights = (counts[filled] / len(_POINTS)).repeat(len(_POINTS))
        return Distribution(
            np.concatenate([_DURATIONS_S[filled].ravel(), singles_s]),
            np.concatenate([weights, np.ones(len(singles_s))]),
        )


def late_after_s(work_class: WorkClass, slo_s: Mapping[WorkClass, float]) -> float:
    """A report with no SLO is never late."""
    return slo_s.get(work_class, SLOW_WITHOUT_SLO_S if work_class.latency_bound else inf)


class SensedLatency(MeasuredLatency):
    shortest_s, enough_operations = 3.0, 1500

    def __init__(self, work_class: WorkClass, slo_s: float | None) -> None:
        super().__init__(SOURCE, slo_s, FRESH_FOR_S)
        self.longest_s = 10.0 if work_class.latency_bound else self.longest_s
        self.overdue_s: list[float] = []
        """The ages of running operations that are past the SLO. A pile-up shows before it ends."""

    def _filled(self) -> list[tuple[float, Distribution]]:
        filled = super()._filled()
        if self.overdue_s and self._intervals:
            filled.append((self._intervals[-1].end_s, Distribution.of(self.overdue_s)))
        return filled
