"""One canary step: which of its windows count as evidence, and how much harm it tolerates."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.measures import Measures, measure
from dbsched_api.rollout import Analysis
from dbsched_api.schedule_status import Arm, Window
from dbsched_operator.analysis.traffic import Nodes, Traffic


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
SCALES = {
    Metric.SLO_VIOLATIONS: Scale("operations over the SLO", 0.01, 0.2, 10),
    Metric.RUN_QUEUE_WAIT: Scale("run-queue wait", 0.05, 0.4, 0.1),
    Metric.STARVATION: Scale("time starved of CPU", 0.2, 0.6, 0.1),
    Metric.REPLICATION_LAG: Scale("replication lag", 2.0, 20.0, 0.1),
}


@dataclass(frozen=True, slots=True)
class Trial:
    """A canary step as it stands. Times are Unix times."""

    candidate: str
    """The revision on trial."""
    started_at_s: float
    duration_s: float
    """Nothing passes before this much time has gone by."""
    canary: Nodes
    traffic: Traffic
    """What has to be judged."""
    settings: Analysis
    watched: Collection[str] = ()
    """The entries that the candidate does not enforce. Harm to them counts, but a rollout never
    waits for their data."""
    new_model: bool = False
    """Whether the candidate brings a model that the stable revision does not have."""

    @property
    def interval_s(self) -> int:
        return self.settings.window_s

    def arm_of(self, window: Window) -> Arm | None:
        """None for a window of another trial's candidate."""
        ours = window.revision == self.candidate and window.start_s >= self.started_at_s
        return window.arm if ours or window.arm is Arm.STABLE else None

    def measure_at(self, windows: Sequence[Window], start_s: int, arm: Arm) -> Measures:
        """What a node's window at this time shows, if it has one and it ran this arm."""
        for index, window in enumerate(windows):
            if window.start_s == start_s and self.arm_of(window) is arm:
                # A failover hurts before it is noticed, and caches are cold after it.
                return measure(window, windows[max(index - 1, 0) : index + 2])
        return {}

    def scale(self, metric: Metric) -> Scale:
        scale = SCALES[metric]
        if metric is not Metric.SLO_VIOLATIONS:
            return scale
        # The absolute margin is for rates too low to measure. A longer step measures lower ones.
        finer = math.sqrt(min(_SHORT_STEP_S / self.duration_s, 1))
        tolerance = self.settings.absolute_margin.fraction * finer
        return scale._replace(tolerance=tolerance, gross=max(scale.gross, 2 * tolerance))

    def margin(self, metric: Metric, stable: float) -> float:
        scale = self.scale(metric)
        # A share cannot pass 1, so near it a wider margin would admit any harm at all.
        room = math.inf if metric is Metric.REPLICATION_LAG else 1 - stable
        relative = min(self.settings.margin.fraction * stable, scale.gross / 2, room / 2)
        return max(scale.tolerance, relative)


def reported_until_s(now_s: float, interval_s: int) -> int:
    """The end of the last window that agents, who stagger their writes, have reported."""
    return int((now_s - interval_s / 4 - 2) // interval_s) * interval_s
