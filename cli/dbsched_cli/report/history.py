"""Where each database's time went, in bins of equal length, whatever the source."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import WorkClass
from dbsched_api.live import Interval

OWN_RECORDS = "the agents' own records"

_MOST_BINS = 180
_MINUTE_S = 60
_LONGEST_INTERVAL_S = 600
"""One that says it was longer, as after a stalled node, is counted at its start."""


class Amount(StrEnum):
    """Each is named after its counter, `dbsched_<name>_total`."""

    WATCHED = "watched_seconds"
    ENFORCED = "enforced_seconds"
    WOULD_CHANGE = "would_change_seconds"
    THROTTLED = "throttled_seconds"
    LIMIT_BOUND = "limit_bound_seconds"
    RUNNING = "cpu_usage_seconds"
    CPU_WAIT = "cpu_wait_seconds"
    LOCK_WAIT = "lock_wait_seconds"
    IO_WAIT = "io_wait_seconds"
    OPERATIONS = "operations"
    VIOLATIONS = "slo_violations"


_OF_PODS, _OF_CLASSES = list(Amount)[:5], list(Amount)[5:]
_pod_amounts = attrgetter("enforced_s", "would_change_s", "throttled_s", "limit_bound_s")
_class_amounts = attrgetter(
    "running_s", "cpu_wait_s", "lock_wait_s", "io_wait_s", "operations", "violations"
)

_Series = tuple[str, WorkClass | None]
Bin = dict[tuple[Amount, WorkClass | None], float]
"""One database's sums. The class is None for what concerns whole pods. Unknown is absent."""


def total(
    bins: Iterable[Bin], amount: Amount, classes: Iterable[WorkClass | None] = (None,)
) -> float | None:
    """None if it was never measured."""
    keys = [(amount, kind) for kind in classes]
    known = [each[key] for each in bins for key in keys if key in each]
    return sum(known) if known else None


def step_for(span_s: float, least_s: int) -> int:
    """A whole number of minutes, of which few enough cover the span to draw them all."""
    return max(math.ceil(span_s / _MOST_BINS / _MINUTE_S) * _MINUTE_S, least_s)


@dataclass(slots=True)
class History:
    source: str
    step_s: int
    databases: dict[str, dict[int, Bin]] = field(default_factory=lambda: defaultdict(dict))
    """By name, then by the Unix time at which a bin starts."""

    def add(self, database: str, start_s: int, amounts: Bin) -> None:
        sums = self.databases[database].setdefault(start_s, {})
        for key, value in amounts.items():
            sums[key] = sums.get(key, 0.0) + value

    @property
    def extent_s(self) -> tuple[int, int]:
        starts_s = [start_s for bins in self.databases.values() for start_s in bins]
        return (min(starts_s), max(starts_s) + self.step_s) if starts_s else (0, 0)

    def merged(self, other: "History") -> "History":
        """Steps that `of_intervals` has chosen divide one another."""
        ends_s = [each for part in (self, other) if part.databases for each in part.extent_s]
        span_s = max(ends_s, default=0) - min(ends_s, default=0)
        both = History(self.source, _doubled_step(span_s, max(self.step_s, other.step_s)))
        for name, bins in (*self.databases.items(), *other.databases.items()):
            for start_s, amounts in bins.items():
                both.add(name, start_s - start_s % both.step_s, amounts)
        return both


def of_intervals(intervals: Iterable[Interval], since_s: float, until_s: float) -> History:
    """One agent's. A week of a large node has a million rows, so they are summed as arrays."""
    series = defaultdict[_Series, int](count().__next__)
    spans, chunks = [], []
    for interval in intervals:
        begin_s = interval.start.timestamp()
        if interval.duration_s > 0 and since_s - interval.duration_s < begin_s < until_s:
            chunks.append(rows := _rows(interval, series))
            spans.append((begin_s, min(interval.duration_s, _LONGEST_INTERVAL_S), len(rows)))
    if not series:
        return History(OWN_RECORDS, _MINUTE_S)
    begins_s, lengths_s, sizes = np.array(spans).T
    step_s = _doubled_step(max(begins_s + lengths_s) - min(begins_s), _MINUTE_S)
    first_s = int(min(begins_s) // step_s * step_s)
    table, sizes, width = np.concatenate(chunks), sizes.astype(int), 2 * _MOST_BINS
    sums, seen = np.zeros((2, len(_OF_CLASSES), len(series) * width))
    # Agents' minutes start at any second, so each is shared between the bins that it spans.
    for later in range(math.ceil(max(lengths_s) / step_s) + 1):
        bins = ((begins_s - first_s) // step_s).astype(int) + later
        starts_s = first_s + bins * step_s
        overlaps_s = np.minimum(begins_s + lengths_s, starts_s + step_s) - np.maximum(
            begins_s, starts_s
        )
        within = overlaps_s > 0
        numbers, *columns = table[np.repeat(within, sizes)].T
        cells = numbers.astype(int) * width + np.repeat(bins[within], sizes[within])
        shares = np.repeat((overlaps_s / lengths_s)[within], sizes[within])
        for at, column in enumerate(columns):
            missing = np.isnan(column)
            sums[at] += np.bincount(cells, np.where(missing, 0, column * shares), len(sums[at]))
            seen[at] += np.bincount(cells, ~missing, len(seen[at]))
    sums, seen = (each.T.reshape(len(series), width, -1) for each in (sums, seen))
    history = History(OWN_RECORDS, step_s)
    for (name, kind), own, known in zip(series, sums.tolist(), seen.tolist(), strict=True):
        for index, (values, counted) in enumerate(zip(own, known, strict=True)):
            found = zip(_OF_CLASSES if kind else _OF_PODS, values, counted, strict=False)
            if amounts := {(amount, kind): value for amount, value, times in found if times}:
                history.add(name, first_s + index * step_s, amounts)
    return history


def _doubled_step(span_s: float, least_s: int) -> int:
    return least_s << max(math.ceil(math.log2(max(span_s, 1) / _MOST_BINS / least_s)), 0)


def _rows(interval: Interval, series: defaultdict[_Series, int]) -> NDArray[np.float64]:
    """Each has the number of its series, and then its amounts."""
    cells: list[float | None] = []
    for each in interval.databases:
        name = each.database
        cells += series[name, None], interval.duration_s, *_pod_amounts(each), None
        for kind, time in each.classes.items():
            cells.append(series[name, kind])
            cells += _class_amounts(time)
    return np.array(cells, float).reshape(-1, 1 + len(_OF_CLASSES))
