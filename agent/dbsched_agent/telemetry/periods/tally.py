"""One pod's sums over some seconds. Tallies add up, and the sum becomes a `Period`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from dbsched_agent.accounting.amounts import Amounts, Measure, by_class, combine, known, whole
from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.report import Caller, Times
from dbsched_api.classes import WorkClass
from dbsched_api.periods import (
    ClassPeriod,
    Holder,
    Neighbour,
    Period,
    ShapeUse,
    ShapeWork,
    Split,
    Symptom,
)

SHOWN = 3
KEPT = 32
"""Of shapes, holders and neighbours, while a period is open."""


class Subject(NamedTuple):
    """A period ends when any of this changes."""

    pod: str
    database: str
    role: str | None
    watched: bool
    enforced: bool
    kernels_turn: bool


class Rival(NamedTuple):
    pod: str
    request_cores: float
    database: str | None


class Hold(NamedTuple):
    held_s: float
    waiters: int
    pid: int | None
    idle: bool

    def plus(self, later: "Hold") -> "Hold":
        waiters = max(self.waiters, later.waiters)
        return later._replace(held_s=self.held_s + later.held_s, waiters=waiters)


@dataclass(slots=True)
class Tally:
    amounts: Amounts = field(default_factory=lambda: np.empty(0))
    """[CLASSES, Measure]"""
    length_s: float = 0.0
    busy_core_s: float = 0.0
    pods_core_s: float = 0.0
    times: dict[WorkClass, Times] = field(default_factory=dict)
    stuck_s: Counter[WorkClass] = field(default_factory=Counter)
    """Operations that have long been running, summed over ticks."""
    neighbours: Counter[Rival] = field(default_factory=Counter)
    shapes: dict[Caller, ShapeWork] = field(default_factory=dict)
    holders: dict[Caller, Hold] = field(default_factory=dict)
    waits_s: Counter[str] = field(default_factory=Counter)

    @property
    def throttled_share(self) -> float:
        return min(known(whole(self.amounts, Measure.THROTTLED_S), self.length_s) or 0.0, 1.0)

    def add_times(self, times: dict[WorkClass, Times]) -> None:
        for work_class, each in times.items():
            self.times[work_class] = each + self.times.get(work_class, 0)

    def add_shapes(self, shapes: dict[Caller, ShapeWork]) -> None:
        for who, work in shapes.items():
            self.shapes[who] = self.shapes[who].plus(work) if who in self.shapes else work
        if len(self.shapes) > 4 * KEPT:
            self.shapes = self._top_shapes(KEPT)

    def add_holder(self, who: Caller, hold: Hold) -> None:
        self.holders[who] = self.holders[who].plus(hold) if who in self.holders else hold
        if len(self.holders) > 2 * KEPT:
            self.holders = self._top_holders(KEPT)

    def set_p99(self, work_class: WorkClass, seen: Sequence[Distribution]) -> None:
        """Go by these operations alone. A tick's p99 looks back further, to the last incident."""
        if any(len(each.weights) for each in seen):
            self.amounts[work_class.rank, Measure.P99_S] = Distribution.joined(seen).p99_s

    def add(self, later: "Tally") -> None:
        limits = np.fmin(
            self.amounts[:, Measure.LIMIT_CORES], later.amounts[:, Measure.LIMIT_CORES]
        )
        self.amounts = combine(self.amounts, later.amounts)
        self.amounts[:, Measure.LIMIT_CORES] = limits  # After a resize, the one that throttled.
        self.length_s += later.length_s
        self.busy_core_s += later.busy_core_s
        self.pods_core_s += later.pods_core_s
        self.add_times(later.times)
        self.add_shapes(later.shapes)
        for who, hold in later.holders.items():
            self.add_holder(who, hold)
        self.neighbours = Counter(dict((self.neighbours + later.neighbours).most_common(KEPT)))
        self.waits_s += later.waits_s

    def classes(self, slow: WorkClass | None = None) -> dict[WorkClass, ClassPeriod]:
        share = self.throttled_share
        return {
            each: self._class(row, self.times.get(each), share, each is slow)
            for each, row in by_class(self.amounts)
        }

    def period(
        self, subject: Subject, start_s: float, cores: float, slow: tuple[WorkClass, Symptom] | None
    ) -> Period:
        def rate(seconds: float) -> float:
            return known(seconds, self.length_s) or 0.0

        return Period(
            **subject._asdict(),
            start=datetime.fromtimestamp(round(start_s, 1), UTC),
            duration_s=round(self.length_s, 1),
            slow=slow and slow[0],
            symptom=slow and slow[1],
            cores=cores,
            busy_cores=rate(self.busy_core_s),
            pods_cores=rate(self.pods_core_s),
            limit_cores=known(whole(self.amounts, Measure.LIMIT_CORES)),
            throttled_share=self.throttled_share,
            classes=self.classes(slow[0] if slow else None),
            neighbours=[
                Neighbour(**rival._asdict(), usage_cores=rate(used_s))
                for rival, used_s in self.neighbours.most_common(SHOWN)
            ],
            shapes=[
                ShapeUse(who=who.record(), **dict(work))
                for who, work in self._top_shapes(SHOWN).items()
            ],
            holders=[
                Holder(who=who.record(), **hold._asdict())
                for who, hold in self._top_holders(SHOWN).items()
            ],
            waits={name: round(seconds, 1) for name, seconds in self.waits_s.most_common(SHOWN)},
        )

    def _top_shapes(self, count: int) -> dict[Caller, ShapeWork]:
        shapes = self.shapes.items()
        late = (each for each in shapes if each[1].late)
        by_cpu = nlargest(count, shapes, key=lambda each: each[1].cpu_s)
        return dict(by_cpu + nlargest(count, late, key=lambda each: each[1].late_s))

    def _top_holders(self, count: int) -> dict[Caller, Hold]:
        holders = self.holders.items()
        return dict(nlargest(count, holders, key=lambda each: each[1].held_s * each[1].waiters))

    def _class(
        self, row: list[float], times: Times | None, share: float, slow: bool
    ) -> ClassPeriod:
        by_thread = Measure.CPU_S, Measure.WAIT_S, Measure.LOCK_WAIT_S, Measure.IO_WAIT_S
        cpu_s, wait_s, lock_s, io_s = (known(row[each]) or 0.0 for each in by_thread)
        operations, late = known(row[Measure.OPERATIONS]), known(row[Measure.VIOLATIONS])
        time, late_time = _split(cpu_s + wait_s + lock_s + io_s, cpu_s, wait_s, lock_s, share), None
        if times is not None:
            (operations, *all_s), (late, *late_s) = times.tolist()
            time, late_time = _split(*all_s, share), _split(*late_s, share)  # type: ignore[call-arg]
        mean_p99_s = known(row[Measure.P99_TIMES_OPERATIONS], row[Measure.OPERATIONS])
        return ClassPeriod(
            usage_cores=known(cpu_s, self.length_s) or 0.0,
            wait_cores=known(wait_s, self.length_s) or 0.0,
            operations=operations,
            late=late,
            p99_s=known(row[Measure.P99_S]) if slow else mean_p99_s,
            slo_s=known(row[Measure.SLO_S]),
            time=time,
            late_time=late_time,
        )


def _split(total_s: float, cpu_s: float, wait_s: float, lock_s: float, throttled: float) -> Split:
    return Split(
        cpu_s=round(cpu_s, 3),
        run_queue_s=round(wait_s * (1 - throttled), 3),
        throttled_s=round(wait_s * throttled, 3),
        lock_s=round(lock_s, 3),
        other_s=round(max(total_s - cpu_s - wait_s - lock_s, 0.0), 3),
    )
