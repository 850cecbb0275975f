"""A policy with a deadline, after which `rules` decides in its place."""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from dbsched_control.allocation import Allocation
from dbsched_control.plan import Fallback
from dbsched_control.policies import Policy
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals

log = logging.getLogger(__name__)

DEADLINE_S = 0.2
"""A model takes a few milliseconds."""
CHECKS = 4
"""How often in that time we look whether something more urgent waits, such as a lock holder."""
QUIET_PERIOD_S = 10.0
"""On a quiet node the policy is asked only often enough to know that it works."""
LOGGED_AFTER = 10
"""Late or uncertain answers in a row that are worth a line in the log."""
_BY_THE_GUARD = Fallback.BOOST, Fallback.OVERLOAD
"""The model has answered well enough to be judged, so these are no fault of its running."""


class TimedPolicy:
    def __init__(self, policy: Policy) -> None:
        self.set_aside: Fallback | None = None
        """Why its last answer was of no use, unless the guard only disagreed with it."""
        self._policy = policy
        # A thread of its own, so that a slow candidate cannot make the stable model late.
        self._worker = ThreadPoolExecutor(1, "model")
        self._answer: Future[Allocation] | None = None
        self._asked_s, self._failures = -math.inf, 0
        self._logged: set[Fallback] = set()

    async def allocate(self, signals: Signals, hurry: Callable[[], bool]) -> Allocation:
        """While `hurry` is true, a slow policy is not waited for."""
        now_s, works = signals.snapshot.time_s, self.set_aside in (None, Fallback.UNCERTAIN)
        if signals.classes.quiet and works and now_s < self._asked_s + QUIET_PERIOD_S:
            return Rules().allocate(signals)
        self._asked_s = now_s
        allocation = await self._ask(signals, hurry)
        self.set_aside = None if allocation.fallback in _BY_THE_GUARD else allocation.fallback
        self._failures = self._failures + 1 if self.set_aside else 0
        if self.set_aside and self.set_aside not in self._logged:
            if allocation.error:
                log.error("the model failed: %s", allocation.error)
            elif self._failures >= LOGGED_AFTER:
                log.warning("the model keeps being set aside", extra={"reason": self.set_aside})
            if allocation.error or self._failures >= LOGGED_AFTER:
                self._logged.add(self.set_aside)
        return allocation

    async def _ask(self, signals: Signals, hurry: Callable[[], bool]) -> Allocation:
        if self._answer is None or self._answer.done():
            self._answer = self._worker.submit(self._policy.allocate, signals)
            answer = asyncio.wrap_future(self._answer)
            for _ in range(CHECKS):
                await asyncio.wait([answer], timeout=DEADLINE_S / CHECKS)
                if answer.done() or hurry():
                    break
            if not answer.cancel():
                if (error := answer.exception()) is None:
                    return answer.result()
                rules = Rules().allocate(signals)
                return replace(rules, fallback=Fallback.INVALID, error=repr(error))
        return replace(Rules().allocate(signals), fallback=Fallback.LATE)
