"""One class's recent latency, and its running counts."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Generic, NamedTuple, TypeVar

from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.report import Counts
from dbsched_control.snapshot import Latency

LONGEST_WINDOW_S = 60.0

Seen = TypeVar("Seen")


class Interval(NamedTuple, Generic[Seen]):
    end_s: float
    span_s: float
    operations: float
    seen: Seen | None
    """None if nothing ran."""


class LatencyWindow(ABC, Generic[Seen]):
    """The shortest window that holds enough operations, so that busy classes react fastest."""

    shortest_s, longest_s, enough_operations = 2.0, LONGEST_WINDOW_S, 100

    def __init__(self, source: str, slo_s: float | None, fresh_for_s: float) -> None:
        self.slo_s, self.counts = slo_s, Counts(0, 0)
        self._source, self._fresh_for_s = source, fresh_for_s
        self._intervals: deque[Interval[Seen]] = deque()
        self._operations = 0.0

    def fresh(self, now_s: float) -> bool:
        """Whether the source answers, even if only to say that nothing ran."""
        return bool(self._intervals) and now_s - self._intervals[-1].end_s <= self._fresh_for_s

    def latency(self, now_s: float) -> Latency | None:
        """None when the source is stale or saw no operations: neither is a latency of zero."""
        filled = self._filled()
        if not (filled and self.fresh(now_s)):
            return None
        durations_s, weights = whole = self._distribution([seen for _, seen in filled])
        total = float(weights.sum())
        return Latency(
            p99_s=whole.p99_s,
            mean_s=float(durations_s @ weights) / total,
            operations_per_s=total / sum(each.span_s for each in self._intervals),
            violation_rate=None if self.slo_s is None else min(whole.over(self.slo_s) / total, 1.0),
            source=self._source,
            age_s=max(now_s - filled[-1][0], 0.0),
        )

    def _filled(self) -> list[tuple[float, Seen]]:
        return [(each.end_s, each.seen) for each in self._intervals if each.seen]

    @abstractmethod
    def _distribution(self, seen: list[Seen]) -> Distribution: ...

    def _append(self, interval: Interval[Seen]) -> None:
        self._intervals.append(interval)
        self._operations += interval.operations
        while len(self._intervals) > 1:
            rest = self._operations - self._intervals[0].operations
            rest_s = interval.end_s - self._intervals[0].end_s
            enough = rest_s >= self.shortest_s and rest >= self.enough_operations
            if not (enough or rest_s >= self.longest_s):
                break
            self._intervals.popleft()
            self._operations = rest


class MeasuredLatency(LatencyWindow[Distribution]):
    """For a source that sees every operation."""

    def add(self, end_s: float, span_s: float, ended: Distribution) -> None:
        operations, violations, latency_s = 0, 0, self.counts.latency_s or 0.0
        if len(ended.weights):
            operations, violations = round(ended.weights.sum()), round(ended.over(self.slo_s))
            latency_s += float(ended.durations_s @ ended.weights)
        self.counts = Counts(self.counts[0] + operations, self.counts[1] + violations, latency_s)
        self._append(Interval(end_s, span_s, operations, ended if operations else None))

    def _distribution(self, seen: list[Distribution]) -> Distribution:
        return Distribution.joined(seen)
