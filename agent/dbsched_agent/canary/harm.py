"""Harm so gross that a node need not wait for the operator's statistics, or for the operator.

The bar is high, since abandoning fails the whole rollout: several windows in a row, each bad in
itself and several times worse than anything lately seen under the stable revision.
"""

from collections import deque
from statistics import fmean

from dbsched_api.analysis import Metric
from dbsched_api.measures import GROSS_WINDOWS, GrossHarm, Key, Measures, measure
from dbsched_api.schedule_status import MAX_WINDOWS, Arm, Window

LEAST_S = 10.0
LEAST_OPERATIONS = 20
_WORDING = {
    Metric.STARVATION: "was starved {:.0%} of the time",
    Metric.SLO_VIOLATIONS: "had {:.0%} of its operations over the SLO",
    Metric.RUN_QUEUE_WAIT: "spent {:.0%} of its runnable time waiting for CPU",
}


class HarmWatch:
    def __init__(self) -> None:
        self._stable_revision: str | None = None
        self._trial: str | None = None
        self._stable: deque[Measures] = deque(maxlen=MAX_WINDOWS)
        self._candidate: list[Window] = []

    def see(self, window: Window, trial: str | None) -> str | None:
        """Take in the next window, and describe the gross harm that it completes, if any."""
        if trial != self._trial:
            self._trial, self._candidate = trial, []
        if window.arm is Arm.STABLE:
            if window.revision != self._stable_revision:
                self._stable_revision = window.revision
                self._stable.clear()
            self._stable.append(measure(window))
            return None

        recent = self._candidate
        recent.append(window)
        while len(recent) > GROSS_WINDOWS and sum(w.length_s for w in recent[1:]) >= LEAST_S:
            del recent[0]
        if (length_s := sum(w.length_s for w in recent)) < LEAST_S:
            return None
        candidate = [measure(each) for each in recent]
        for key in candidate[-1]:
            threshold = _threshold(key, candidate, window.length_s)
            if threshold and (found := threshold.find(key, candidate, self._stable)):
                harmed, usual = map(fmean, found)
                subject = f"{key.work_class} in {key.database} {key.role}".rstrip()
                return (
                    f"for {length_s:.0f} s, {subject} {_WORDING[key.metric].format(harmed)}, "
                    f"against {usual:.0%} under {self._stable_revision}"
                )
        return None


def _threshold(key: Key, candidate: list[Measures], window_s: float) -> GrossHarm | None:
    starved = GrossHarm(0, least_level=0.9, least_stable_windows=2, times_worst=2, times_mean=4)
    if key.metric is Metric.STARVATION:
        return starved
    # Slowing the other classes for the sake of these is what a good revision does.
    if not (key.work_class and key.work_class.latency_bound):
        return None
    if key.metric is Metric.SLO_VIOLATIONS:
        return starved._replace(least_level=0.25, least_exposure=LEAST_OPERATIONS)
    # Waiting is only a stand-in for latency.
    late = key._replace(metric=Metric.SLO_VIOLATIONS)
    if any(late in each and each[late].exposure >= LEAST_OPERATIONS for each in candidate):
        return None
    return starved._replace(least_level=0.5, least_exposure=0.05 * window_s)
