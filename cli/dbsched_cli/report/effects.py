"""What Enforce changed against the kernel alone, from the paired windows of switchbacks.

The statistics are those that judge a canary.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.classes import WorkClass
from dbsched_api.gain import Turn
from dbsched_api.measures import Ratio, measure
from dbsched_api.revision import KERNEL
from dbsched_api.schedule_status import Window
from dbsched_cli.units import duration, percent
from dbsched_operator.analysis.sequential_test import MIN_PAIRS, half_width
from dbsched_operator.analysis.state import Pairs
from dbsched_operator.analysis.trial import SCALES

_ALPHA = 0.025
"""At each end."""


class Measure(StrEnum):
    """The most telling first."""

    LATE = "Operations over the SLO"
    LATENCY = "Mean latency"
    ESTIMATED = "Estimated operations over the SLO"
    WAIT = "Time spent waiting for a CPU"


_METRICS = {
    Measure.LATE: Metric.SLO_VIOLATIONS,
    Measure.ESTIMATED: Metric.SLO_VIOLATIONS,
    Measure.WAIT: Metric.RUN_QUEUE_WAIT,
}


@dataclass(frozen=True, slots=True)
class Effect:
    """Shares are fractions, and latency is in seconds."""

    work_class: WorkClass
    measure: Measure
    watched: float
    """Under the kernel alone."""
    enforced: float
    low: float
    """With `high`, the 95% interval for `enforced - watched`."""
    high: float

    def level(self, value: float) -> str:
        return duration(value) if self.measure is Measure.LATENCY else percent(value)

    @property
    def is_clear(self) -> bool:
        return not self.low <= 0 <= self.high

    @property
    def interval(self) -> str:
        ends = (self.low, self.high)
        if self.measure is Measure.LATENCY:
            return " to ".join(f"{'+' * (end > 0)}{duration(end)}" for end in ends)
        return " to ".join(f"{100 * end:+.3g}" for end in ends) + " points"


@dataclass(frozen=True, slots=True)
class Gain:
    revision: str
    pairs: int
    since_s: int
    until_s: int
    effects: list[Effect]
    """The most urgent class first. Empty with too few pairs."""


def telling(effects: Sequence[Effect]) -> list[Effect]:
    """Of the most urgent class. CPU wait only stands in for what its clients feel."""
    own = [each for each in effects if each.work_class is effects[0].work_class]
    return [each for each in own if each.measure is not Measure.WAIT][:2] or own


class _Subject(NamedTuple):
    work_class: WorkClass
    measure: Measure


class _When(NamedTuple):
    start_s: int
    end_s: int
    revision: str


_Halves = dict[_Subject, tuple[Ratio, Ratio]]
"""Under the kernel alone, and under Enforce."""


@dataclass(slots=True)
class Switchbacks:
    """Nodes that take their turns together make one pair, as in a canary."""

    _pairs: dict[str, dict[_When, _Halves]] = field(default_factory=lambda: defaultdict(dict))

    def add_node(self, turns: Iterable[Turn]) -> None:
        """A role counts only with both halves, so that both arms are the same mix of work."""
        for when, kernel, enforced in _paired(list(turns)):
            for key in kernel.keys() & enforced.keys():
                (database, _, subject), ours = key, (kernel[key], enforced[key])
                if all(each.exposure for each in ours):
                    halves = self._pairs[database].setdefault(when, {})
                    before = halves.get(subject, (Ratio(), Ratio()))
                    halves[subject] = before[0].plus(ours[0]), before[1].plus(ours[1])

    def gain(self, database: str, since_s: float, until_s: float) -> Gain | None:
        """Of the revision that was last measured well: in that time, or failing that, before it."""
        pairs = self._pairs.get(database, {})
        by_revision = defaultdict[str, list[_When]](list)
        for when in sorted((each for each in pairs if each.end_s <= until_s), reverse=True):
            by_revision[when.revision].append(when)
        gains = [
            _gain({when: pairs[when] for when in chosen})
            for every in by_revision.values()
            for chosen in ([each for each in every if each.start_s >= since_s], every)
            if chosen
        ]
        most = max(gains, key=lambda each: each.pairs, default=None)
        return next((each for each in gains if each.effects), most)


_Measures = dict[tuple[str, str, _Subject], Ratio]
"""By database and role."""


def _paired(turns: Sequence[Turn]) -> Iterator[tuple[_When, _Measures, _Measures]]:
    windows = {turn.window.start_s: turn.window for turn in turns}
    arms = defaultdict[_When, dict[str, _Measures]](dict)
    for turn in turns:
        at_s, period_s = turn.window.start_s, turn.period_s
        start_s = at_s - at_s % (2 * period_s)
        beside = [windows[each] for each in (at_s - period_s, at_s + period_s) if each in windows]
        when = _When(start_s, start_s + 2 * period_s, turn.revision)
        arms[when][turn.window.revision] = _measures(turn.window, beside)
    for when, each in arms.items():
        yield when, each.get(KERNEL, {}), each.get(when.revision, {})


def _measures(window: Window, beside: list[Window]) -> _Measures:
    found, kept = _Measures(), set()
    for key, ratio in measure(window, beside).items():
        kept.add(key.database)
        late = Measure.ESTIMATED if key.estimated else Measure.LATE
        name = {Metric.SLO_VIOLATIONS: late, Metric.RUN_QUEUE_WAIT: Measure.WAIT}.get(key.metric)
        if name and key.work_class:
            found[key.database, key.role, _Subject(key.work_class, name)] = ratio
    for row in (row for row in window.databases if row.database in kept):
        for work in row.classes:
            if work.operations and work.latency_s is not None and not work.stale:
                subject = _Subject(work.work_class, Measure.LATENCY)
                found[row.database, row.role, subject] = Ratio(work.latency_s, work.operations)
    return found


def _gain(pairs: dict[_When, _Halves]) -> Gain:
    effects = []
    subjects = {subject for halves in pairs.values() for subject in halves}
    for subject in sorted(subjects, key=lambda s: (s.work_class.rank, list(Measure).index(s[1]))):
        metric, sums = _METRICS.get(subject.measure), Pairs()
        seen = [halves[subject] for halves in pairs.values() if subject in halves]
        for kernel, enforced in seen:
            sums.add(kernel, enforced, SCALES[metric or Metric.SLO_VIOLATIONS].enough)
        if len(seen) >= MIN_PAIRS and (estimate := sums.estimate()):
            change, reach = estimate.effect, half_width(estimate, metric, _ALPHA)
            levels = estimate.stable, estimate.stable + change
            effects.append(Effect(*subject, *levels, change - reach, change + reach))
    first, last = min(pairs), max(pairs)
    return Gain(last.revision, len(pairs), first.start_s, last.end_s, effects)
