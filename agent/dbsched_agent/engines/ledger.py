"""One class's recent latency, and its running counts."""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dbsched_agent.engines.findings import Counts
from dbsched_control.snapshot import Latency

Doubles = NDArray[np.float64]

SHORTEST_WINDOW_S = 2.0
LONGEST_WINDOW_S = 60.0
ENOUGH_OPERATIONS = 100


class LatencySource(Protocol):
    counts: Counts

    def fresh(self, now_s: float) -> bool:
        """Whether the source answers, even if only to say that nothing ran."""

    def latency(self, now_s: float) -> Latency | None:
        """None when the source is stale or saw no operations: neither is a latency of zero."""


class Distribution(NamedTuple):
    durations_s: Doubles
    weights: Doubles
    """How many operations each duration stands for."""

    def summary(self, span_s: float, slo_s: float | None, source: str, age_s: float) -> Latency:
        order = np.argsort(self.durations_s)
        running = np.cumsum(self.weights[order])
        total = float(running[-1])
        over = None if slo_s is None else float(self.weights[self.durations_s > slo_s].sum())
        return Latency(
            p99_s=float(self.durations_s[order[np.searchsorted(running, 0.99 * total)]]),
            mean_s=float(self.durations_s @ self.weights) / total,
            operations_per_s=total / span_s,
            violation_rate=None if over is None else min(over / total, 1.0),
            source=source,
            age_s=max(age_s, 0.0),
        )


class Batch(NamedTuple):
    """The operations that ended in one interval."""

    end_s: float
    span_s: float
    operations: Distribution
    counts: Counts


class Ledger:
    """For a source that sees every operation.

    It keeps the shortest window that holds enough of them, so busy classes react fastest.
    """

    def __init__(self, source: str, slo_s: float | None, fresh_for_s: float) -> None:
        self.slo_s = slo_s
        self.counts = Counts(0, 0)
        self._source = source
        self._fresh_for_s = fresh_for_s
        self._batches: deque[Batch] = deque()

    def add(self, batch: Batch) -> None:
        self.counts = self.counts.plus(batch.counts)
        self._batches.append(batch)
        rest = sum(kept.counts.operations for kept in self._batches)
        while len(self._batches) > 1:
            oldest = self._batches[0]
            rest -= oldest.counts.operations
            rest_s = batch.end_s - oldest.end_s
            enough = rest_s >= SHORTEST_WINDOW_S and rest >= ENOUGH_OPERATIONS
            if not (enough or rest_s >= LONGEST_WINDOW_S):
                break
            self._batches.popleft()

    def fresh(self, now_s: float) -> bool:
        return bool(self._batches) and now_s - self._batches[-1].end_s <= self._fresh_for_s

    def latency(self, now_s: float) -> Latency | None:
        filled = [batch for batch in self._batches if batch.operations.weights.any()]
        if not (filled and self.fresh(now_s)):
            return None
        columns = zip(*(batch.operations for batch in filled), strict=True)
        span_s = sum(batch.span_s for batch in self._batches)
        window = Distribution(*map(np.concatenate, columns))
        return window.summary(span_s, self.slo_s, self._source, now_s - filled[-1].end_s)
