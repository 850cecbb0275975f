"""What a policy asks for. The constraints decide how much of it is granted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dbsched_control.ordering import Ranking
from dbsched_control.plan import Fallback
from dbsched_control.snapshot import Ints, align


class ByThread(NamedTuple):
    """A whole number for each of some threads, whose ids ascend. Any other thread has 0."""

    tids: Ints = np.empty(0, np.int64)
    values: Ints = np.empty(0, np.int64)

    def of(self, tids: Ints) -> Ints:
        return align(self.tids, self.values, tids, np.zeros(len(tids), np.int64))


@dataclass(frozen=True, slots=True)
class Allocation:
    budgets: list[float]
    """By class: its share of the managed CPU."""
    shares: list[float]
    """By group: its weight within its class's budget."""
    caps: Mapping[str, float]
    """By pod uid: from 0, all that more urgent work leaves, to 1, the pod's share and no more."""
    rankings: Mapping[int, Ranking] = field(default_factory=dict)
    """By group: the order of its running statements."""
    lifts: ByThread = field(default_factory=ByThread)
    """For other threads that yield: the priority levels by which they stay above their lowest."""
    fallback: Fallback | None = None
    """Why `rules` made this allocation in a model's place."""
    error: str | None = None
    """Why that model's answer was invalid."""
    clipped: bool = False
    """Whether its answer was out of bounds."""
