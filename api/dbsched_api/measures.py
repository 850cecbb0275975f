"""What a window says about a revision. Each measure is an amount over an exposure, such as late
operations over all operations, and more of it is worse."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.classes import WorkClass
from dbsched_api.schedule_status import ESTIMATE, DatabaseCounts, Window

IDLE_CORES = 0.02
GROSS_WINDOWS = 3
"""A switchback never runs one arm three times in a row, so one burst cannot fill three of the
candidate's windows and spare the stable one between them."""


class Key(NamedTuple):
    """Evidence is never pooled across databases, roles or classes, nor an estimate with a
    measurement: the step from one to the other would pass for an effect."""

    metric: Metric
    database: str
    role: str
    work_class: WorkClass | None = None
    estimated: bool = False

    @property
    def subject(self) -> str:
        parts = self.database, self.role, self.work_class, "(estimated)" * self.estimated
        return " ".join(filter(None, parts))

    @property
    def work(self) -> tuple[str, str, WorkClass | None]:
        return self.database, self.role, self.work_class


class Ratio(NamedTuple):
    amount: float = 0.0
    exposure: float = 0.0

    @property
    def level(self) -> float:
        return self.amount / self.exposure if self.exposure else 0.0

    def plus(self, other: "Ratio") -> "Ratio":
        return Ratio(self.amount + other.amount, self.exposure + other.exposure)


Measures = dict[Key, Ratio]


def measure(window: Window, neighbours: Iterable[Window] = ()) -> Measures:
    """The window's measures, leaving out the databases discarded in it or in `neighbours`.

    The two sides of a failover have different roles, so all of the database's roles go.
    """
    discarded = {row.database for w in (window, *neighbours) for row in w.databases if row.tainted}
    kept = (row for row in window.databases if row.database not in discarded)
    return {key: ratio for row in kept for key, ratio in _measures(row, window.length_s)}


def _measures(counts: DatabaseCounts, length_s: float) -> Iterator[tuple[Key, Ratio]]:
    name, role = counts.database, counts.role
    if counts.replication_lag_s is not None:
        lag = Ratio(counts.replication_lag_s * length_s, length_s)
        yield Key(Metric.REPLICATION_LAG, name, role), lag
    for work in counts.classes:
        kind = work.work_class
        # Less urgent work is meant to wait, down to its floor. Only going below that is harm.
        # Idle work cannot starve, and must not thin out what busy work shows.
        wanted_s = work.cpu_s + (work.wait_s or 0.0)
        if work.starved_s or work.operations or wanted_s >= IDLE_CORES * length_s:
            starved = Ratio(min(work.starved_s, length_s), length_s)
            yield Key(Metric.STARVATION, name, role, kind), starved
        if work.wait_s is not None and kind.latency_bound:
            wait = Ratio(work.wait_s, work.wait_s + work.cpu_s)
            yield Key(Metric.RUN_QUEUE_WAIT, name, role, kind), wait
        if not work.stale and work.operations is not None and work.over_slo is not None:
            late = Ratio(min(work.over_slo, work.operations), work.operations)
            yield Key(Metric.SLO_VIOLATIONS, name, role, kind, work.source == ESTIMATE), late


class GrossHarm(NamedTuple):
    """A threshold for harm that needs no statistics. All of its terms have to hold."""

    least_exposure: float
    least_level: float = 0.0
    least_stable_windows: int = 1
    over_worst: float = 0.0
    times_worst: float = 1.0
    times_mean: float = 1.0

    def find(
        self, key: Key, candidate: Sequence[Measures], stable: Iterable[Measures]
    ) -> tuple[list[float], list[float]] | None:
        """The levels under both revisions, if every window of `candidate` is grossly worse."""
        harmed, usual = self._levels(key, candidate), self._levels(key, stable)
        if len(harmed) < max(len(candidate), GROSS_WINDOWS):
            return None
        if len(usual) < self.least_stable_windows:
            return None
        above = max(usual) * self.times_worst + self.over_worst, fmean(usual) * self.times_mean
        return (harmed, usual) if min(harmed) >= max(self.least_level, *above) else None

    def _levels(self, key: Key, windows: Iterable[Measures]) -> list[float]:
        ratios = (measures[key] for measures in windows if key in measures)
        return [ratio.level for ratio in ratios if ratio.exposure >= self.least_exposure]
