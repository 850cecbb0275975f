"""What is measured. Each measure is an amount over an exposure, and more of it is worse."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.classes import WorkClass
from dbsched_api.schedule_status import Arm, DatabaseCounts, Window
from dbsched_operator.analysis.traffic import IDLE_CORES, Work
from dbsched_operator.analysis.trial import Trial, clean_counts, index_at


class Key(NamedTuple):
    """Evidence is never pooled across databases, roles or classes."""

    metric: Metric
    database: str
    role: str
    work_class: WorkClass | None = None

    @property
    def subject(self) -> str:
        return " ".join(part for part in (self.database, self.role, self.work_class) if part)

    @property
    def work(self) -> Work | None:
        return Work(self.database, self.role, self.work_class) if self.work_class else None


class Ratio(NamedTuple):
    amount: float = 0.0
    exposure: float = 0.0

    @property
    def level(self) -> float:
        return self.amount / self.exposure if self.exposure else 0.0

    def plus(self, other: "Ratio") -> "Ratio":
        return Ratio(self.amount + other.amount, self.exposure + other.exposure)


Measures = dict[Key, Ratio]


class Scale(NamedTuple):
    """How much of a metric matters."""

    noun: str
    tolerance: float
    """The least margin, however low the stable revision's level is."""
    gross: float
    """A rise that needs no statistics. The margin never exceeds half of it."""
    enough: float
    """The least exposure from which one window's level means anything."""


_SHORT_STEP_S = 240
_SCALES = {
    Metric.SLO_VIOLATIONS: Scale("operations over the SLO", 0.01, 0.2, 10),
    Metric.RUN_QUEUE_WAIT: Scale("run-queue wait", 0.05, 0.4, 0.1),
    Metric.STARVATION: Scale("time starved of CPU", 0.2, 0.6, 0.1),
    Metric.REPLICATION_LAG: Scale("replication lag", 2.0, 20.0, 0.1),
}


def scale_of(metric: Metric, trial: Trial) -> Scale:
    scale = _SCALES[metric]
    if metric is not Metric.SLO_VIOLATIONS:
        return scale
    # The absolute margin is for rates too low to measure, and a longer step measures lower ones.
    finer = math.sqrt(min(_SHORT_STEP_S / trial.duration_s, 1))
    tolerance = trial.settings.absolute_margin.fraction * finer
    return scale._replace(tolerance=tolerance, gross=max(scale.gross, 2 * tolerance))


def margin_of(metric: Metric, stable: float, trial: Trial) -> float:
    scale = scale_of(metric, trial)
    return max(scale.tolerance, min(trial.settings.margin.fraction * stable, scale.gross / 2))


def spell(metric: Metric, value: float, sign: str = "") -> str:
    return f"{value:{sign}.1f}s" if metric is Metric.REPLICATION_LAG else f"{value:{sign}.2%}"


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
            yield Key(Metric.SLO_VIOLATIONS, name, role, kind), late


def measure(windows: Sequence[Window], index: int) -> Measures:
    """What one of a node's windows shows."""
    length_s = windows[index].length_s
    clean = clean_counts(windows, index)
    return {key: ratio for counts in clean for key, ratio in _measures(counts, length_s)}


def measure_at(trial: Trial, windows: Sequence[Window], start_s: int, arm: Arm) -> Measures:
    """What a node's window at this time shows, if it has one and it ran this arm."""
    index = index_at(windows, start_s)
    if index is None or trial.arm_of(windows[index]) is not arm:
        return {}
    return measure(windows, index)


def measure_past(windows: Sequence[Window], until_s: float) -> Measures:
    """What a node showed under the stable revision, before this time."""
    return pool(
        measure(windows, index)
        for index, window in enumerate(windows)
        if window.arm is Arm.STABLE and window.start_s < until_s
    )


def pool(parts: Iterable[Measures]) -> Measures:
    pooled: Measures = {}
    for part in parts:
        for key, ratio in part.items():
            pooled[key] = pooled[key].plus(ratio) if key in pooled else ratio
    return pooled


def pool_nodes(nodes: Sequence[Measures]) -> Measures:
    """Lag has no traffic to be weighted by, so the worst node's counts."""
    lags = [
        (key, ratio)
        for measures in nodes
        for key, ratio in measures.items()
        if key.metric is Metric.REPLICATION_LAG
    ]
    return pool(nodes) | dict(sorted(lags, key=lambda lag: lag[1].level))
