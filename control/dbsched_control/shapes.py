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


def slow_after_s(slo_s: float | None) -> float:
    """With more CPU time than this it can no longer be on time, so yielding costs it nothing."""
    return slo_s or SLOW_WITHOUT_SLO_S


@dataclass(slots=True)
class Shape:
    """The CPU times of a shape's runs: all the slow ones, and a sample of the others."""

    recent_s: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_RUNS))
    best_s: float = inf
    """The least that `usual_s` has ever been."""
    expected_s: float = nan
    spread: float = NEW_SPREAD
    """The deviation of their logarithms. It starts wide, and narrows with each run."""

    @property
    def usual_s(self) -> float:
        return median(self.recent_s) if len(self.recent_s) >= ENOUGH_RUNS else inf

    def add(self, cpu_s: float) -> None:
        self.recent_s.append(cpu_s)
        self.best_s, runs = min(self.best_s, self.usual_s), len(self.recent_s)
        self.expected_s = mean_s = sum(self.recent_s) / runs
        variance = sum((each - mean_s) ** 2 for each in self.recent_s) / runs
        self.spread = sqrt(log(1 + variance / (mean_s**2 or 1.0)) + (NEW_SPREAD / (1 + runs)) ** 2)

    def is_slow(self, cpu_s: float, after_s: float) -> bool:
        """Of a run that has had this much CPU time so far. Fewer runs count if far over."""
        least_s = after_s if len(self.recent_s) >= ENOUGH_RUNS else REGRESSION_FACTOR * after_s
        return cpu_s > after_s or min(self.recent_s, default=0.0) > least_s

    def was_fast(self, after_s: float) -> bool:
        """Then its slow runs still count against the SLO: reclassing must hide no regression."""
        return self.best_s <= after_s

    def has_regressed(self, after_s: float) -> bool:
        return self.was_fast(after_s) and self.usual_s > max(
            after_s, REGRESSION_FACTOR * self.best_s
        )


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
