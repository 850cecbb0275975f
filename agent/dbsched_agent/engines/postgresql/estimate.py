"""Transaction latency, from a server that records none.

Polls at random moments see the ages of the transactions in flight. If transactions arrive at rate
r and last T, the ages seen have density r P(T > age): a slow one is seen in proportion to its
length, so even few polls catch the tail. The best decreasing fit to that density (Grenander's
estimator) gives the distribution of T, and the server's commit counter gives r.

That covers every wait after a transaction's first message was read. How long a message lies
unread, because its backend waits for a CPU, is measured on our own polls and added.
"""

from bisect import bisect
from dataclasses import dataclass, field

import numpy as np

from dbsched_agent.engines.distribution import Distribution, Doubles
from dbsched_agent.engines.latency import Interval, LatencyWindow
from dbsched_agent.engines.report import Counts

FRESH_FOR_S = 3.0

_EDGES_S = [0.0, *(1e-4 * 2 ** (step / 4) for step in range(132))]
_WIDTHS_S = np.diff(_EDGES_S)


@dataclass(slots=True)
class _Polls:
    span_s: float = 0.0
    operations: float = 0.0
    seconds_at_age: Doubles = field(default_factory=lambda: np.zeros(len(_WIDTHS_S)))
    """How long transactions, taken together, spent at the ages of each bin."""
    wake_delays_s: list[float] = field(default_factory=list)
    covered_s: float = 0.0
    violations: int = 0


class Estimate(LatencyWindow[_Polls]):
    """One class's latency.

    Its counts are a true sample. A poll can tell, of the transactions that began in a slice of
    time one SLO ago, which are still running. Those are the violations, and the operations are
    those that began in such slices. A slice is about half an SLO wide, so none is counted falsely,
    but one that ends only a little late may be missed.
    """

    shortest_s, enough_operations = 3.0, 1500

    def __init__(self, slo_s: float | None, longest_window_s: float) -> None:
        super().__init__("pg_stat_activity", slo_s, FRESH_FOR_S)
        self.longest_s, self._open, self._sampled = longest_window_s, _Polls(), 0.0

    def poll(self, ages_s: list[float], gap_s: float, wake_delay_s: float) -> None:
        """Record the transactions in flight, `gap_s` after the last poll."""
        interval, slo_s = self._open, self.slo_s
        interval.span_s += gap_s
        interval.wake_delays_s.append(wake_delay_s)
        for age_s in ages_s:
            interval.seconds_at_age[min(bisect(_EDGES_S, age_s), len(_WIDTHS_S)) - 1] += gap_s
        slice_s = min(gap_s, slo_s / 2 + wake_delay_s) if slo_s else gap_s
        interval.covered_s += slice_s
        if slo_s:
            interval.violations += sum(slo_s <= age_s < slo_s + slice_s for age_s in ages_s)

    def close_interval(self, operations: float, now_s: float) -> None:
        """End about a second of polls, in which this many transactions began."""
        interval, self._open = self._open, _Polls()
        if not interval.span_s:
            return
        interval.operations = operations
        self._sampled += operations * interval.covered_s / interval.span_s
        violations = self.counts.violations + interval.violations
        # A late transaction may have begun intervals ago. No interval has more late than all.
        sampled = max(int(self._sampled), self.counts.operations + interval.violations)
        self.counts = Counts(sampled, violations)
        filled = operations or interval.seconds_at_age.any()
        self._append(Interval(now_s, interval.span_s, operations, interval if filled else None))

    def _distribution(self, seen: list[_Polls]) -> Distribution:
        seconds_at_age = np.sum([each.seconds_at_age for each in seen], axis=0)
        inside = durations(seconds_at_age, sum(each.operations for each in seen))
        delays_s = np.array([delay_s for each in seen for delay_s in each.wake_delays_s])
        return Distribution(
            np.add.outer(inside.durations_s, delays_s).ravel(),
            np.repeat(inside.weights / len(delays_s), len(delays_s)),
        )


def durations(seconds_at_age: Doubles, operations: float) -> Distribution:
    """The durations that explain these ages, by pooling adjacent violators."""
    steps: list[tuple[float, float, float]] = []  # (from, to, seconds)
    for index in np.flatnonzero(seconds_at_age):
        step = steps[-1][1] if steps else 0.0, _EDGES_S[index + 1], float(seconds_at_age[index])
        while steps and _height(steps[-1]) <= _height(step):
            start_s, _, seconds = steps.pop()
            step = start_s, step[1], seconds + step[2]
        steps.append(step)
    # A step's height is how many transactions lived through it. No more can have than began,
    # except that those which began before the window are seen only by their ages.
    heights = np.array([_height(step) for step in steps])
    total = operations or float(heights[0])
    survivors = np.array([total, *np.minimum(heights, total), 0.0])
    return Distribution(np.array([0.0, *(step[1] for step in steps)]), -np.diff(survivors))


def _height(step: tuple[float, float, float]) -> float:
    return step[2] / (step[1] - step[0])
