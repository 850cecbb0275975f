"""Harm so gross that a node need not wait for the operator's statistics, or for the operator.

The bar is high, since abandoning fails the whole rollout: several windows in a row, each bad in
itself and several times worse than anything lately seen under the stable revision.
"""

from collections import deque
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_api.schedule_status import MAX_WINDOWS, Arm, ClassCounts, Window

LEAST_WINDOWS = 3
LEAST_S = 10.0
LEAST_OPERATIONS = 20
TIMES_USUAL = 4.0
TIMES_WORST = 2.0


class Symptom(NamedTuple):
    bad: float
    wording: str


OVER_SLO = Symptom(0.25, "had {:.0%} of its operations over the SLO, against {:.0%}")
WAITING = Symptom(0.5, "spent {:.0%} of its runnable time waiting for CPU, against {:.0%}")
STARVED = Symptom(0.9, "was starved {:.0%} of the time, against {:.0%}")

Signal = tuple[str, str, WorkClass, Symptom]
"""A database, a role, a class, and what may ail it."""


class HarmWatch:
    def __init__(self) -> None:
        self._stable_revision: str | None = None
        self._trial: str | None = None
        self._usual: deque[dict[Signal, float]] = deque(maxlen=MAX_WINDOWS)
        self._streaks: dict[Signal, list[tuple[float, float]]] = {}

    def see(self, window: Window, trial: str | None) -> str | None:
        """Take in the next window, and describe the gross harm that it completes, if any."""
        if trial != self._trial:
            self._trial, self._streaks = trial, {}
        signals = dict(_signals(window))
        if window.arm is Arm.STABLE:
            if window.revision != self._stable_revision:
                self._stable_revision = window.revision
                self._usual.clear()
            self._usual.append(signals)
            return None

        streaks, self._streaks = self._streaks, {}
        for signal, value in signals.items():
            database, role, work_class, symptom = signal
            # Waiting is only a stand-in for latency.
            if symptom is WAITING and (database, role, work_class, OVER_SLO) in signals:
                continue
            if self._is_gross(signal, value):
                self._streaks[signal] = [*streaks.get(signal, ()), (value, window.length_s)]
        for signal, streak in self._streaks.items():
            values, lengths_s = zip(*streak, strict=True)
            # In a switchback the stable windows since may have shown that the load was to blame.
            lasting = len(streak) >= LEAST_WINDOWS and sum(lengths_s) >= LEAST_S
            if lasting and self._is_gross(signal, fmean(values)):
                database, role, work_class, symptom = signal
                figures = symptom.wording.format(fmean(values), fmean(self._usual_values(signal)))
                return (
                    f"for {sum(lengths_s):.0f} s, {work_class} in {database} {role}".rstrip()
                    + f" {figures} under {self._stable_revision}"
                )
        return None

    def _usual_values(self, signal: Signal) -> list[float]:
        return [signals[signal] for signals in self._usual if signal in signals]

    def _is_gross(self, signal: Signal, value: float) -> bool:
        usual = self._usual_values(signal)
        return len(usual) >= 2 and value >= max(
            signal[-1].bad, TIMES_USUAL * fmean(usual), TIMES_WORST * max(usual)
        )


def _signals(window: Window) -> Iterator[tuple[Signal, float]]:
    for database in window.databases:
        for counts in () if database.tainted else database.classes:
            for symptom, value in _symptoms(counts, window.length_s):
                yield (database.database, database.role, counts.work_class, symptom), value


def _symptoms(counts: ClassCounts, length_s: float) -> Iterator[tuple[Symptom, float]]:
    yield STARVED, counts.starved_s / length_s
    # Slowing the other classes for the sake of these is what a good revision does.
    if not counts.work_class.latency_bound:
        return
    if counts.over_slo is not None and counts.operations and counts.operations >= LEAST_OPERATIONS:
        yield OVER_SLO, counts.over_slo / counts.operations
    if counts.wait_s is not None and counts.cpu_s + counts.wait_s > 0.05 * length_s:
        yield WAITING, counts.wait_s / (counts.cpu_s + counts.wait_s)
