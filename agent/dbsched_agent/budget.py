"""Holds work that others can provoke to a share of one CPU, without delaying the first of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

SAVED_FOR_S = 1.0
"""What was not used in this much time may be spent at once."""


class Budget:
    def __init__(self, share: float, longest_pause_s: float = inf) -> None:
        """What would take a longer pause is written off, since work that must go on regardless
        would run up a debt without end."""
        self._share, self._longest_pause_s, self._paid_until_s = share, longest_pause_s, 0.0

    @property
    def pause_s(self) -> float:
        """Until the work may run again."""
        return max(self._paid_until_s - time.monotonic(), 0.0)

    @contextmanager
    def spending(self) -> Iterator[None]:
        began_s = time.thread_time()
        yield
        self.spend(time.thread_time() - began_s)

    def spend(self, cpu_s: float) -> None:
        now_s = time.monotonic()
        earliest_s = max(self._paid_until_s, now_s - SAVED_FOR_S)
        self._paid_until_s = min(earliest_s + cpu_s / self._share, now_s + self._longest_pause_s)
