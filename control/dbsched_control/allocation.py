"""What a policy asks for. The constraints decide how much of it is granted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dbsched_control.plan import Fallback
from dbsched_control.snapshot import Ints, align


class CapRequest(NamedTuple):
    squeeze: float
    """From 0, all that more urgent work leaves, to 1, the pod's share and no more."""
    factor: float = 1.0
    """What the result is multiplied by."""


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
    caps: Mapping[str, CapRequest]
    """By pod uid."""
    demote_below: Mapping[str, int]
    """By container id: the rank of a class to which all less urgent threads yield. It is a rule,
    and not a list of threads, so that it still holds when one changes class between ticks."""
    statements_below: Mapping[str, int] = field(default_factory=dict)
    """The same for a thread whose class is that of its running statement."""
    short_slices: Collection[str] = ()
    """The ids of the containers whose latency-bound threads get short time slices."""
    priority_offsets: ByThread = field(default_factory=ByThread)
    """Priority levels, up or down from where that rule puts a thread."""
    fallback: Fallback | None = None
    """Why `rules` made this allocation in a model's place."""
    error: str | None = None
    """Why that model's answer was invalid."""
    clipped: bool = False
    """Whether its answer was out of bounds."""
