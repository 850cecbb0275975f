"""When a statement is slow, and what the history of its shape says. A shape is a statement without
its constants."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from math import inf, log, nan, sqrt
from statistics import median

SLOW_WITHOUT_SLO_S = 0.02
EARLY_S = 0.002
"""The CPU time at which a statement is first looked at. One of a slow shape turns slow then."""
RECENT_RUNS = 8
ENOUGH_RUNS = 3
REGRESSION_FACTOR = 4.0
MAX_SHAPES = 2048
NEW_SPREAD = 1.0
MISSED_RUNS = 20
"""Fast runs have ceased once this many should have been seen, and none was."""
LEAST_SPELL_S, MOST_SPELL_S = 3.0, 120.0
GAPS_AVERAGED = 32


def slow_after_s(slo_s: float | None) -> float:
    """With more CPU time than this it can no longer be on time, so yielding costs it nothing."""
    return slo_s or SLOW_WITHOUT_SLO_S


@dataclass(slots=True)
class SlowSpell:
    """A shape's runs since its last fast one.

    Every slow run is seen but only a sample of the fast, so their numbers cannot be compared. What
    tells a bad plan from a shape whose cost depends on its constants is that the fast ones cease.
    """

    runs: int = 0
    began_s: float = 0.0
    length_s: float = 0.0
    ended_before: bool = False
    """A fast run has followed a whole history of slow ones."""
    _fast_at_s: float = -inf
    _gap_s: float = 0.0
    """The mean time between the fast runs that are seen."""
    _gaps: int = 0

    def add(self, is_fast: bool, at_s: float) -> None:
        if not is_fast:
            self.began_s = self.began_s if self.runs else at_s
            self.runs, self.length_s = self.runs + 1, at_s - self.began_s
            return
        if self._fast_at_s > -inf:
            gap_s = min(at_s - self._fast_at_s, MOST_SPELL_S)
            self._gaps = min(self._gaps + 1, GAPS_AVERAGED)
            self._gap_s += (gap_s - self._gap_s) / self._gaps
        self.ended_before |= self.runs >= RECENT_RUNS
        self.runs, self.length_s, self._fast_at_s = 0, 0.0, at_s

    @property
    def is_lasting(self) -> bool:
        """Too long for fast runs to have gone unseen by chance."""
        return self.length_s >= min(max(MISSED_RUNS * self._gap_s, LEAST_SPELL_S), MOST_SPELL_S)


@dataclass(slots=True)
class Shape:
    """The CPU times of a shape's runs: all the slow ones, and a sample of the others."""

    recent_s: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_RUNS))
    best_s: float = inf
    """The least that `usual_s` has ever been."""
    expected_s: float = nan
    spread: float = NEW_SPREAD
    """The deviation of their logarithms. It starts wide, and narrows with each run."""
    spell: SlowSpell = field(default_factory=SlowSpell)
    has_held_locks: bool = False
    """Another session has waited for one of its runs, so it may follow a write."""

    @property
    def usual_s(self) -> float:
        return median(self.recent_s) if len(self.recent_s) >= ENOUGH_RUNS else inf

    def add(self, cpu_s: float) -> None:
        self.recent_s.append(cpu_s)
        self.best_s, runs = min(self.best_s, self.usual_s), len(self.recent_s)
        self.expected_s = mean_s = sum(self.recent_s) / runs
        variance = sum((each - mean_s) ** 2 for each in self.recent_s) / runs
        self.spread = sqrt(log(1 + variance / (mean_s**2 or 1.0)) + (NEW_SPREAD / (1 + runs)) ** 2)

    def add_at(self, cpu_s: float, at_s: float, on_time_s: float) -> None:
        """Like `add`, for a shape that is watched for a regression."""
        self.spell.add(cpu_s <= max(on_time_s, REGRESSION_FACTOR * self.best_s), at_s)
        self.add(cpu_s)

    def is_slow(self, cpu_s: float, after_s: float) -> bool:
        """Of a run that has had this much CPU time so far. Fewer runs count if far over."""
        least_s = after_s if len(self.recent_s) >= ENOUGH_RUNS else REGRESSION_FACTOR * after_s
        return cpu_s > after_s or min(self.recent_s, default=0.0) > least_s

    def was_fast(self, after_s: float) -> bool:
        """Then its slow runs still count against the SLO: reclassing must hide no regression."""
        return self.best_s <= after_s

    def seems_regressed(self, after_s: float) -> bool:
        """The likeliest reading, which the next fast run may yet refute."""
        spell = self.spell
        ceased = spell.runs >= RECENT_RUNS and (spell.is_lasting or not spell.ended_before)
        return ceased and self.was_fast(after_s) and self.usual_s > after_s

    def has_regressed(self, after_s: float) -> bool:
        """Sure enough to raise an alarm, or to fail a canary."""
        return self.spell.is_lasting and self.seems_regressed(after_s)


class Shapes:
    """The shapes of one database, by their ids. The one that has not run for longest makes way."""

    def __init__(self) -> None:
        self._by_id = OrderedDict[str, Shape]()

    def __getitem__(self, shape_id: str) -> Shape:
        if shape := self._by_id.get(shape_id):
            self._by_id.move_to_end(shape_id)
            return shape
        if len(self._by_id) >= MAX_SHAPES:
            self._by_id.popitem(last=False)
        return self._by_id.setdefault(shape_id, Shape())
