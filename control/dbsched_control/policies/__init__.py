"""Policies decide who gets the CPU. None of them is trusted to keep a promise."""

from typing import Protocol

from dbsched_control.allocation import Allocation
from dbsched_control.signals import Signals


class Policy(Protocol):
    """One object serves one controller, so it may remember earlier ticks."""

    def allocate(self, signals: Signals) -> Allocation: ...
