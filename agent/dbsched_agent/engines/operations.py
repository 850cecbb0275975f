"""The operations that the statement sensor has timed, as each class's latency."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.latency import MeasuredLatency
from dbsched_agent.engines.report import Times
from dbsched_agent.linux.bpf.requests import EDGES_S
from dbsched_api.classes import WorkClass
from dbsched_control.shapes import SLOW_WITHOUT_SLO_S
from dbsched_control.snapshot import Ints

SOURCE = "ebpf"
FRESH_FOR_S = 5.0
MOST_EXACT = 256

_POINTS = (np.arange(8) + 0.5) / 8
_DURATIONS_S = EDGES_S[:-1, None] + np.diff(EDGES_S)[:, None] * _POINTS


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
        tids, rows = np.unique(self.tid, return_inverse=True)
        classes = map(class_of, tids.tolist())
        return np.array([each.rank if each else -1 for each in classes], np.int64)[rows]

    def times(
        self, rows: NDArray[np.bool_], late_s: float, others: Sequence[Sequence[int]] = ()
    ) -> Times:
        """Of some rows, and of other single operations, each with its nanoseconds in that order."""
        sums = structured_to_unstructured(self.sums[rows], np.float64)
        sums = np.vstack([sums, [(1, *each) for each in others]]) if others else sums
        sums[:, 1:] /= 1e9
        return np.array([sums.sum(0), sums[sums[:, 1] > late_s * sums[:, 0]].sum(0)])

    def without(self, rows: NDArray[np.bool_]) -> "Operations":
        return self._replace(tid=self.tid[~rows], bucket=self.bucket[~rows], sums=self.sums[~rows])

    def distribution(self, rows: NDArray[np.bool_], others_s: Iterable[float] = ()) -> Distribution:
        """Of some rows, and of other single operations.

        A row is spread evenly over its bucket. But in the tail, where an SLO lies, most rows hold
        one operation, whose time is then exact.
        """
        if not rows.any():
            return Distribution.of(list(others_s))
        bucket, sums = self.bucket[rows], self.sums[rows]
        alone = (sums["operations"] == 1).nonzero()[0]
        exact = alone[np.argsort(sums["elapsed"][alone])[-MOST_EXACT:]]
        singles_s = np.concatenate([sums["elapsed"][exact] / 1e9, np.fromiter(others_s, float)])
        counts = np.bincount(np.delete(bucket, exact), np.delete(sums["operations"], exact))
        filled = counts.nonzero()[0]
        weights = np.repeat(counts[filled] / len(_POINTS), len(_POINTS))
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
