"""How long some operations took."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]


class Distribution(NamedTuple):
    durations_s: Doubles
    weights: Doubles
    """How many operations each duration stands for."""

    @classmethod
    def of(cls, durations_s: Sequence[float]) -> Self:
        return cls(np.array(durations_s, float), np.ones(len(durations_s)))

    @classmethod
    def joined(cls, parts: Iterable["Distribution"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def p99_s(self) -> float:
        """It must not be empty."""
        order = np.argsort(self.durations_s)
        running = np.cumsum(self.weights[order])
        return float(self.durations_s[order[np.searchsorted(running, 0.99 * running[-1])]])

    def over(self, slo_s: float | None) -> float:
        return 0.0 if slo_s is None else float(self.weights[self.durations_s > slo_s].sum())
