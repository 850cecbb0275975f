"""Where each database's time went, in bins of equal length, whatever the source."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dbsched_api.classes import WorkClass
from dbsched_api.live import Interval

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

    def add(self, database: str, start_s: int, amounts: Bin, share: float = 1.0) -> None:
        sums = self.databases[database].setdefault(start_s, {})
        for key, value in amounts.items():
            sums[key] = sums.get(key, 0.0) + value * share

    def add_interval(self, interval: Interval) -> None:
        """Agents' minutes start at any second, so each is shared between the bins that it spans."""
        begin_s, length_s = (
            interval.start.timestamp(),
            min(interval.duration_s, _LONGEST_INTERVAL_S),
        )
        first_s = int(begin_s // self.step_s) * self.step_s
        for name, amounts in _amounts(interval).items() if length_s > 0 else ():
            for start_s in range(first_s, math.ceil(begin_s + length_s), self.step_s):
                overlap_s = min(begin_s + length_s, start_s + self.step_s) - max(begin_s, start_s)
                self.add(name, start_s, amounts, overlap_s / length_s)

    @property
    def extent_s(self) -> tuple[int, int]:
        starts_s = [start_s for bins in self.databases.values() for start_s in bins]
        return (min(starts_s), max(starts_s) + self.step_s) if starts_s else (0, 0)

    def coarsened(self) -> "History":
        first_s, last_s = self.extent_s
        step_s = step_for(last_s - first_s, self.step_s)
        coarse = History(self.source, step_s)
        for name, bins in self.databases.items():
            for start_s, amounts in bins.items():
                coarse.add(name, start_s - (start_s - first_s) % step_s, amounts)
        return coarse


def _amounts(interval: Interval) -> Mapping[str, Bin]:
    found = {}
    for database in interval.databases:
        amounts: dict[tuple[Amount, WorkClass | None], float | None] = {
            (Amount.WATCHED, None): interval.duration_s,
            (Amount.ENFORCED, None): database.enforced_s,
            (Amount.WOULD_CHANGE, None): database.would_change_s,
            (Amount.THROTTLED, None): database.throttled_s,
            (Amount.LIMIT_BOUND, None): database.limit_bound_s,
        }
        for kind, time in database.classes.items():
            amounts |= {
                (Amount.RUNNING, kind): time.running_s,
                (Amount.CPU_WAIT, kind): time.cpu_wait_s,
                (Amount.LOCK_WAIT, kind): time.lock_wait_s,
                (Amount.IO_WAIT, kind): time.io_wait_s,
                (Amount.OPERATIONS, kind): time.operations,
                (Amount.VIOLATIONS, kind): time.violations,
            }
        found[database.database] = {key: each for key, each in amounts.items() if each is not None}
    return found
