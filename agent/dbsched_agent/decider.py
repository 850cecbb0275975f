"""A controller, with a deadline on its model."""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dbsched_control.controller import Controller
from dbsched_control.model import NoAnswer
from dbsched_control.observation import Correction, Model, Observation
from dbsched_control.plan import Decision, Fallback, Reason, Rung
from dbsched_control.snapshot import Snapshot

log = logging.getLogger(__name__)

QUIET_PERIOD_S = 10.0
DEADLINE_S = 0.2
"""A model takes a few milliseconds. Past this, `rules` decides the tick."""
GLANCES = 4
"""How often in that time we look whether something more urgent waits, such as a lock holder."""
TOLD_AFTER = 10
"""Late or uncertain answers in a row that are worth a line in the log."""


@dataclass(frozen=True)
class Outcome:
    """A decision, and the snapshot that it was made from."""

    snapshot: Snapshot
    decision: Decision
    set_aside: Fallback | None = None
    """Why the model's last answer was of no use, even on a node too quiet to have used it."""
    model_error: str | None = None
    """Why it was invalid."""

    @cached_property
    def rows_by_pod(self) -> dict[str, list[int]]:
        """By pod uid, the rows of the tasks that the plan has a setting for."""
        snapshot, found = self.snapshot, dict[str, list[int]]()
        rows = np.searchsorted(snapshot.tasks.tid, list(self.decision.plan.threads))
        uids = [snapshot.pods[container.pod].uid for container in snapshot.containers]
        for row, container in zip(
            rows.tolist(), snapshot.tasks.container[rows].tolist(), strict=True
        ):
            found.setdefault(uids[container], []).append(row)
        return found

    @cached_property
    def touched(self) -> set[str]:
        """The pods that the plan has any setting for."""
        plan, pods = self.decision.plan, self.snapshot.pods
        return {*plan.weights, *self.rows_by_pod} | {
            pods[container.pod].uid
            for container in self.snapshot.containers
            if container.id in plan.quotas or container.id in plan.cpusets
        }

    def watched_tids(self, uid: str) -> list[int]:
        """A pod's threads that are demoted, or would be but for a lock that they hold."""
        threads = self.decision.plan.threads
        return [
            tid
            for tid in self.snapshot.tasks.tid[self.rows_by_pod.get(uid, [])].tolist()
            if threads[tid].rung <= Rung.NORMAL or threads[tid].reason is Reason.LEND
        ]


class Decider:
    def __init__(self) -> None:
        self._controller = Controller()
        # A thread of its own, so that a slow candidate cannot make the stable model late.
        self._worker = ThreadPoolExecutor(1, "model")
        self._answer: Future[Correction] | None = None
        self._outcome: Outcome | None = None
        self._set_aside: Fallback | None = None
        self._error: str | None = None
        self._unanswered = 0
        self._told: set[Fallback] = set()
        self._asked_s = -math.inf

    @property
    def quiet(self) -> bool:
        return self._controller.quiet

    async def decide(
        self, snapshot: Snapshot, model: Model | None, hurry: Callable[[], bool] = lambda: False
    ) -> Outcome:
        self._controller.advance(snapshot)
        answer = None
        if model and snapshot.pods and not self._rests(snapshot.time_s):
            self._asked_s = snapshot.time_s
            answer = await self._ask(model, hurry)
            self._note(answer)
        elif not (model and snapshot.pods):
            self._set_aside = self._error = None
        decision = self._controller.decide(Fallback.INVALID if self._error else answer)
        self._outcome = Outcome(snapshot, decision, self._set_aside, self._error)
        return self._outcome

    def react(self, snapshot: Snapshot) -> Outcome | None:
        """The last decision with its threads placed again; None before the first."""
        if self._outcome is None:
            return None
        decision = replace(self._outcome.decision, plan=self._controller.react(snapshot))
        return replace(self._outcome, snapshot=snapshot, decision=decision)

    def _rests(self, now_s: float) -> bool:
        """On a quiet node the model is asked only often enough to know that it works."""
        works = self._outcome is not None and self._outcome.decision.fallback is None
        return self.quiet and works and now_s < self._asked_s + QUIET_PERIOD_S

    def _note(self, answer: Correction | Fallback) -> None:
        """Record whether the model decided. Each way of not deciding is logged once."""
        self._error = answer.cause if isinstance(answer, NoAnswer) else None
        if isinstance(answer, Fallback):
            self._set_aside = answer
        elif self._error:
            self._set_aside = Fallback.INVALID
        else:
            self._set_aside = Fallback.UNCERTAIN if answer.uncertain else None
        self._unanswered = self._unanswered + 1 if self._set_aside else 0
        if self._set_aside is None or self._set_aside in self._told:
            return
        if self._error:
            log.error("the model failed: %s", self._error)
        elif self._unanswered >= TOLD_AFTER:
            log.warning("the model keeps being set aside", extra={"reason": self._set_aside})
        else:
            return
        self._told.add(self._set_aside)

    async def _ask(self, model: Model, hurry: Callable[[], bool]) -> Correction | Fallback:
        observation = self._controller.observe()
        if self._answer and not self._answer.done():
            return Fallback.LATE
        self._answer = self._worker.submit(_act, model, observation)
        answer = asyncio.wrap_future(self._answer)
        for _ in range(GLANCES):
            await asyncio.wait([answer], timeout=DEADLINE_S / GLANCES)
            if answer.done() or hurry():
                break
        if answer.cancel():
            return Fallback.LATE
        return answer.result()


def _act(model: Model, observation: Observation) -> Correction:
    try:
        return model.act(observation)
    except Exception as error:  # Whatever a model does, the tick goes on without it.
        return NoAnswer.because(repr(error))
