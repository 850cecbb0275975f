"""Who may hold a lock that urgent work waits for, from the moment that the sensor sees the wait.

It sees no holders of heavyweight locks. So all that might be one are suspects, and are not demoted,
until a poll has said which it is.
"""

import asyncio
import time
from collections.abc import Collection
from math import inf
from typing import Protocol

from dbsched_agent.budget import Budget
from dbsched_agent.engines.sensor import Watch
from dbsched_agent.engines.statements.suspects import LONG_S, Suspects
from dbsched_control.snapshot import DemotionLimit

LOOK_EVERY_S = 0.1
SUSPECTED_FOR_S = 0.15
"""After the last such wait: time for a poll's answer to take effect, and a brake on flapping."""
LOOKING_SHARE = 0.01
LONGEST_REST_S = 0.03

_LWLOCK_CLASS = 1
# Of LockTagType: extending a relation, a tuple, a transaction, and a speculative insertion.
_WRITERS_LOCKS = sum(1 << kind for kind in (1, 4, 5, 7))
_ALL_LOCKS = 0xFFFF


class Server(Protocol):
    def demoted(self) -> Collection[int]:
        """The threads that are, or would be if they were not suspects."""

    def any_writer_demoted(self) -> bool: ...

    def knows_holder(self, waiter: int, since_s: float, /) -> bool:
        """Whether a poll has found it. If not, one is called for."""

    def after_look(self) -> None: ...


class LockWaits:
    """Looks only while some thread is demoted, and at once only for a lock that it might hold."""

    def __init__(self, watch: Watch, server: Server) -> None:
        self.suspects = Suspects()
        self.explained = False
        """Whether a poll had found the holder for some wait at the last look."""
        self.kinds = 0
        """The locks for which the sensor is to tell of the next wait."""
        self._watch, self._server, self._budget = watch, server, Budget(LOOKING_SHARE)
        self._timer: asyncio.TimerHandle | None = None
        self._suspected_s = {DemotionLimit.WRITER: -inf, DemotionLimit.READER: -inf}

    def begin(self, writes: bool) -> None:
        """A thread has been demoted."""
        if self._timer is None or (writes and 0 < self.kinds < _ALL_LOCKS):
            self._look_in(0.0 if self._timer else LONG_S)

    def ring(self, since_s: float) -> None:
        """The sensor has told of a wait that began then."""
        self.kinds = 0
        self._look_in(since_s + LONG_S - time.monotonic())

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look_in(self, pause_s: float) -> None:
        loop, pause_s = (
            asyncio.get_running_loop(),
            max(pause_s, min(self._budget.pause_s, LONGEST_REST_S)),
        )
        if not (self._timer and self._timer.when() < loop.time() + pause_s):
            self.close()
            self._timer = loop.call_later(pause_s, self._look)

    def _look(self) -> None:
        self._timer, self.suspects, self.kinds, pause_s = None, Suspects(), 0, None
        self.explained = False
        with self._budget.spending():
            if self._server.demoted() and not self._watch.closed:
                pause_s = self._find_suspects()
            self._server.after_look()
        if pause_s:
            self._look_in(pause_s)

    def _find_suspects(self) -> float:
        """Returns how soon to look again."""
        server, now_s, pause_s, held_up = self._server, time.monotonic(), LOOK_EVERY_S, False
        kinds = _ALL_LOCKS if server.any_writer_demoted() else _ALL_LOCKS & ~_WRITERS_LOCKS
        demoted = server.demoted()
        for since_ns, _, tid, event in self._watch.lock_waits():
            due_s, kind = since_ns / 1e9 + LONG_S - now_s, 1 << (event & 31)
            if tid in demoted:
                # Urgent work may be waiting for it in turn, which only a poll can show.
                if event >> 24 != _LWLOCK_CLASS:
                    server.knows_holder(tid, since_ns / 1e9)
            elif event >> 24 == _LWLOCK_CLASS:
                held_up |= due_s <= 0
            elif kind & kinds and due_s > 0:
                pause_s = min(pause_s, max(due_s, LONG_S / 2))
            elif kind & kinds and server.knows_holder(tid, since_ns / 1e9):
                self.explained = True
            elif kind & kinds:
                limit = DemotionLimit.WRITER if kind & _WRITERS_LOCKS else DemotionLimit.READER
                self._suspected_s[limit] = now_s
        lately = (
            each for each, at_s in self._suspected_s.items() if now_s - at_s < SUSPECTED_FOR_S
        )
        holders = self._watch.holders() if held_up else frozenset()
        self.suspects = Suspects(max(lately, default=DemotionLimit.FIXED), holders)
        if self.suspects.up_to is not DemotionLimit.FIXED:
            kinds, pause_s = kinds & ~_WRITERS_LOCKS, LOOK_EVERY_S
        self.kinds = kinds if pause_s > LONG_S else 0
        return min(pause_s, 2 * LONG_S) if holders else pause_s
