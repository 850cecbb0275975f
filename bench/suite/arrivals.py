"""When each operation is due, and what became of it. Times count from the warm-up's end."""

import math
import zlib
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bench.suite.scenarios import Stream

Times = NDArray[np.float64]
_BLOCK_S = 5.0


@dataclass
class Log:
    due_s: Times = field(default_factory=lambda: np.empty(0))
    ended_s: Times = field(default_factory=lambda: np.empty(0))
    """Infinite for an operation that is unfinished."""

    def add(self, due_s: Times) -> range:
        """Returns their rows."""
        self.due_s = np.append(self.due_s, due_s)
        self.ended_s = np.append(self.ended_s, np.full(len(due_s), np.inf))
        return range(len(self.due_s) - len(due_s), len(self.due_s))

    def latencies_s(self, since_s: float, until_s: float, now_s: float) -> Times:
        """Of the operations that were due in a stretch. One that is unfinished has its age."""
        rows = slice(*self.due_s.searchsorted((since_s, until_s)))
        return np.minimum(self.ended_s[rows], now_s) - self.due_s[rows]


def level(stream: Stream, time_s: float, seconds: float) -> float:
    """The warm-up is at the first level."""
    parts = len(stream.levels)
    return stream.levels[min(max(int(time_s / seconds * parts), 0), parts - 1)]


class Arrivals:
    """A Poisson process, less the chance that a short run gets too much work or too little: each
    block has a fixed count, at random times. All arms of a round get the same blocks."""

    def __init__(self, name: str, stream: Stream, cost_s: float, seed: int) -> None:
        assert stream.cores
        self._per_s, self._together = stream.cores / cost_s / stream.together, stream.together
        self._random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self._block = math.ceil(self._per_s * np.mean(stream.levels) * _BLOCK_S)
        self._marks: Times = np.empty(0)
        self._drawn, self._reached = 0, 0.0

    def during(self, start_s: float, span_s: float, pace: float) -> Times:
        """The next stretch, at this multiple of the stream's rate."""
        per_s, first = pace * self._per_s, self._reached
        self._reached += per_s * span_s
        while self._drawn < self._reached:
            block = self._drawn + np.sort(self._random.uniform(0, self._block, self._block))
            self._marks, self._drawn = np.append(self._marks, block), self._drawn + self._block
        due, self._marks = np.split(self._marks, [self._marks.searchsorted(self._reached)])
        return (start_s + (due - first) / per_s).repeat(self._together)
