"""One class's recent latency, and its running counts."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_agent.engines.findings import Counts
from dbsched_control.snapshot import Latency

Doubles = NDArray[np.float64]

SHORTEST_WINDOW_S = 2.0
LONGEST_WINDOW_S = 60.0
ENOUGH_OBSERVATIONS = 100


class Batch(NamedTuple):
    """The operations of one interval, as a weighted distribution."""

    end_s: float
    span_s: float
    durations_s: Doubles
    weights: Doubles
    """How many operations each duration stands for."""
    counts: Counts


class Ledger:
    """Keeps the shortest window that holds enough observations, so busy classes react fastest."""

    def __init__(self, source: str, slo_s: float | None, fresh_for_s: float) -> None:
        self.source = source
        self.slo_s = slo_s
        self.counts = Counts(0, 0)
        self._fresh_for_s = fresh_for_s
        self._batches: deque[Batch] = deque()

    def add(self, batch: Batch) -> None:
        """Record an interval. An empty one says that the source works and saw nothing."""
        self.counts = Counts(
            self.counts.operations + batch.counts.operations,
            self.counts.violations + batch.counts.violations,
        )
        self._batches.append(batch)
        observed = sum(kept.counts.operations for kept in self._batches)
        while len(self._batches) > 1:
            oldest = self._batches[0]
            observed -= oldest.counts.operations
            rest_s = batch.end_s - oldest.end_s
            enough = rest_s >= SHORTEST_WINDOW_S and observed >= ENOUGH_OBSERVATIONS
            if not (enough or rest_s >= LONGEST_WINDOW_S):
                break
            self._batches.popleft()

    def fresh(self, now_s: float) -> bool:
        return bool(self._batches) and now_s - self._batches[-1].end_s <= self._fresh_for_s

    def latency(self, now_s: float) -> Latency | None:
        """None when the source is stale or saw no operations: neither is a latency of zero."""
        filled = [batch for batch in self._batches if batch.weights.any()]
        if not (filled and self.fresh(now_s)):
            return None
        durations_s = np.concatenate([batch.durations_s for batch in filled])
        weights = np.concatenate([batch.weights for batch in filled])
        order = np.argsort(durations_s)
        running = np.cumsum(weights[order])
        total = float(running[-1])
        over = None if self.slo_s is None else float(weights[durations_s > self.slo_s].sum())
        return Latency(
            p99_s=float(durations_s[order[np.searchsorted(running, 0.99 * total)]]),
            mean_s=float(durations_s @ weights) / total,
            operations_per_s=total / sum(batch.span_s for batch in self._batches),
            violation_rate=None if over is None else min(over / total, 1.0),
            source=self.source,
            age_s=max(now_s - filled[-1].end_s, 0.0),
        )
