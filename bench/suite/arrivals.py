"""When each operation is due, what it asks, and what became of it.

Times count from the warm-up's end.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
from numpy.typing import NDArray

from bench.suite.scenarios import Stream
from bench.suite.workloads.workload import Request

Times = NDArray[np.float64]
_BLOCK_S = 2.5


@dataclass
class Log:
    """A row for each operation, in the order in which they were due."""

    due_s: list[float] = field(default_factory=list)
    began_s: list[float] = field(default_factory=list)
    ended_s: list[float] = field(default_factory=list)
    """Infinite, like the last, until it has happened."""
    cost_s: list[float] = field(default_factory=list)
    """Its CPU time, as it was measured beforehand."""

    def add(self, due_s: float, cost_s: float) -> int:
        self.due_s.append(due_s)
        self.began_s.append(math.inf)
        self.ended_s.append(math.inf)
        self.cost_s.append(cost_s)
        return len(self.due_s) - 1

    def rows(self, since_s: float, until_s: float) -> slice:
        return slice(bisect_left(self.due_s, since_s), bisect_left(self.due_s, until_s))

    def latencies_s(self, since_s: float, until_s: float, now_s: float) -> Times:
        """Of the operations that were due in a stretch. One that is unfinished has its age."""
        rows = self.rows(since_s, until_s)
        latencies_s: Times = np.minimum(self.ended_s[rows], now_s) - self.due_s[rows]
        return latencies_s

    def work_s(self, seconds: float) -> float:
        """What was done in the measured time. An operation across an end counts in proportion."""
        spans = zip(self.began_s, self.ended_s, self.cost_s, strict=True)
        return sum(
            cost_s * (min(ended_s, seconds) - max(began_s, 0)) / (ended_s - began_s)
            for began_s, ended_s, cost_s in spans
            if began_s < seconds and ended_s > 0
        )


def level(stream: Stream, time_s: float, seconds: float) -> float:
    """The warm-up is at the first level, and what follows the measured time at the last."""
    parts = len(stream.levels)
    return stream.levels[min(max(int(time_s / seconds * parts), 0), parts - 1)]


def card(stream: Stream, number: int) -> Request:
    return stream.operation.request(Random(number))


class Dealer:
    """A stream's requests, with their costs. All arms of a round get the same ones."""

    def __init__(self, stream: Stream, costs_s: Sequence[float], seed: str) -> None:
        self._stream, self._costs_s, self._random = stream, costs_s, Random(seed)
        self._left: list[int] = []

    def deal(self) -> tuple[Request, float]:
        if self._stream.work_class.latency_bound:
            return self._stream.operation.request(self._random), self._costs_s[0]
        deck = range(len(self._costs_s))
        self._left = self._left or self._random.sample(deck, len(deck))
        number = self._left.pop()
        return card(self._stream, number), self._costs_s[number]


class Arrivals:
    """A Poisson process, less the chance that a short run gets too much work or too little: each
    block has a fixed count, at random times. All arms of a round get the same blocks."""

    def __init__(self, stream: Stream, cost_s: float, seed: str) -> None:
        assert stream.cores
        self._per_s, self._together = stream.cores / cost_s / stream.together, stream.together
        self._random = np.random.default_rng(list(seed.encode()))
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
