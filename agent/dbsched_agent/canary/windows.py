"""Windows of counts: the evidence that a rollout is judged on.

A window never mixes two revisions in force, or two ways of classing the work. If either changes,
what the window had counted is dropped, and counting resumes once the node has settled.
"""

from collections import defaultdict, deque
from math import inf, isnan
from typing import NamedTuple

import numpy as np

from dbsched_agent.accounting.amounts import (
    Amounts,
    Measure,
    PodKey,
    Sample,
    Totals,
    by_class,
    known,
    whole,
)
from dbsched_agent.actuators.report import Writer
from dbsched_agent.registry import DISABLED
from dbsched_agent.result import NO_MODEL, TickResult
from dbsched_api.classes import WorkClass
from dbsched_api.schedule_status import (
    ESTIMATE,
    JOB,
    MAX_WINDOWS,
    Arm,
    ClassCounts,
    DatabaseCounts,
    Window,
)

SETTLING = 0.2
"""The part of a window's length that is left out after the revision in force changes."""
MAX_RESET = 1 / 3
"""The part of a window whose ticks may find a reset. systemd makes one whenever it reloads, which
some nodes do every minute, and the next tick mends it. That is how a revision runs on such a node,
so it is evidence. With more resets than this, the revision has hardly been tried."""


class _Terms(NamedTuple):
    arm: Arm
    revision: str
    classed_by: str
    window_s: int


class Windows:
    def __init__(self) -> None:
        self.closed: deque[Window] = deque(maxlen=MAX_WINDOWS)
        self._terms: _Terms | None = None
        self._start_s = 0
        self._settled_s = -inf
        self._counting = False
        self._undecided: bool | None = None
        """Whether the model in force failed to decide at the last tick; None under `rules`."""
        self._clear()

    def update(self, result: TickResult, sample: Sample | None) -> Window | None:
        """Count the sample that ends at this tick, and return the window that it closes, if any."""
        time_s = result.turn_s
        if sample and self._counting:
            self._add(result, sample)
        spec, stable, in_force = result.inputs.spec, result.stable, result.in_force
        if not (spec and stable and in_force):
            self.closed.clear()
            self._terms, self._counting = None, False
            self._clear()
            return None

        terms = _Terms(result.arm, in_force.revision, stable.revision, spec.window_s)
        start_s, window = int(time_s // spec.window_s) * spec.window_s, None
        if self._terms and self._totals.length_s and time_s >= self._start_s + self._terms.window_s:
            window = self._close(self._terms)
        if (terms, start_s) != (self._terms, self._start_s):
            self._clear()
        if self._terms and terms != self._terms:
            self._settled_s = time_s + SETTLING * spec.window_s - 0.5
        self._terms, self._start_s = terms, start_s
        self._undecided = None if in_force.model == NO_MODEL else in_force.undecided
        # If the clock is set back, wait for at most one window.
        self._counting = not 0 < self._settled_s - time_s <= spec.window_s
        return window

    def _clear(self) -> None:
        self._totals = Totals()
        self._discarded: dict[tuple[str, str], str] = {}
        self._reset_s = defaultdict[tuple[str, str], float](float)
        self._sources: dict[tuple[str, WorkClass], str] = {}
        self._stopped: set[str] = set()
        self._undecided_s: float | None = None
        self._starved_s = defaultdict[tuple[str, str, int], float](float)

    def _add(self, result: TickResult, sample: Sample) -> None:
        self._totals.add(sample)
        # Counts that are an estimate in any part are one as a whole.
        self._sources |= {
            k: v for k, v in sample.sources.items() if self._sources.get(k) != ESTIMATE
        }
        # Pods of one row that starve together must not count the same second twice.
        starved = np.argwhere(sample.amounts[..., Measure.STARVED_S] > 0).tolist()
        for key in {(*_row_of(sample.pods[pod]), rank) for pod, rank in starved}:
            self._starved_s[key] += sample.length_s
        if self._undecided is not None:
            self._undecided_s = (self._undecided_s or 0.0) + self._undecided * sample.length_s
        for row, why in dict.fromkeys((_row_of(pod), why) for pod, why in sample.discarded.items()):
            if why == Writer.RESET:
                self._reset_s[row] += sample.length_s
            else:
                self._discarded.setdefault(row, why)
        self._stopped.update(
            each.entry.name
            for each in result.switched_off
            if each.off_switch != DISABLED
            and not (each.entry.takes_other_pods and result.unwatched)
        )

    def _close(self, terms: _Terms) -> Window:
        for row, reset_s in self._reset_s.items():
            if reset_s > MAX_RESET * self._totals.length_s:
                self._discarded.setdefault(row, Writer.RESET.value)
        groups = self._totals.by(_row_of)
        databases = [self._counts(*key, amounts) for key, amounts in sorted(groups.items())]
        unwatched = self._stopped.difference(database for database, _ in groups)
        databases += [
            DatabaseCounts(database=name, tainted="Stopped") for name in sorted(unwatched)
        ]
        window = Window(
            start_s=self._start_s,
            length_s=round(self._totals.length_s, 3),
            arm=terms.arm,
            revision=terms.revision,
            databases=tuple(databases),
            undecided_s=None if self._undecided_s is None else round(self._undecided_s, 3),
        )
        while self.closed and self.closed[-1].start_s >= window.start_s:
            self.closed.pop()
        self.closed.append(window)
        return window

    def _counts(self, database: str, role: str, amounts: Amounts) -> DatabaseCounts:
        classes = tuple(
            ClassCounts(
                work_class=work_class,
                operations=_exact(row[Measure.OBSERVED]),
                over_slo=_exact(row[Measure.OBSERVED_OVER_SLO]),
                latency_s=known(row[Measure.OBSERVED_LATENCY_S]),
                source=self._sources.get((database, work_class)),
                stale=row[Measure.STALE] > 0,
                cpu_s=known(row[Measure.CPU_S]) or 0.0,
                wait_s=known(row[Measure.WAIT_S]),
                starved_s=known(self._starved_s[database, role, work_class.rank]) or 0.0,
                lock_wait_s=known(row[Measure.LOCK_WAIT_S]),
                io_wait_s=known(row[Measure.IO_WAIT_S]),
            )
            for work_class, row in by_class(amounts)
        )
        return DatabaseCounts(
            database=database,
            role=role,
            classes=classes,
            throttled_s=known(whole(amounts, Measure.THROTTLED_S)),
            replication_lag_s=known(whole(amounts, Measure.REPLICATION_LAG_S)),
            restarts=int(whole(amounts, Measure.RESTARTS)),
            failed_probes=int(whole(amounts, Measure.FAILED_PROBES)),
            tainted=self._discarded.get((database, role)),
        )


def _row_of(pod: PodKey) -> tuple[str, str]:
    """A backup that carries its database's labels must not pass for that database."""
    return pod.database, pod.role or (JOB if pod.finite else "")


def _exact(count: float) -> float | None:
    return None if isnan(count) else count
