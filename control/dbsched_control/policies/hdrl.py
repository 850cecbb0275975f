"""The `hdrl` policy: a model gives the whole allocation, and `rules` steps in when it cannot."""

import math
from dataclasses import replace

import numpy as np

from dbsched_control.allocation import Allocation
from dbsched_control.model.answer import GROUP_ACTIONS, MOVES, Answer, NoAnswer, allocation_of
from dbsched_control.model.observation import Model, Observation
from dbsched_control.model.observer import Observer
from dbsched_control.plan import Fallback
from dbsched_control.policies.guard import Guard
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals

META_PERIOD_S = 10.0


class Hdrl:
    """`allocate` is `observe`, the model's step, and `apply`. Training takes that step itself."""

    _observation: Observation

    def __init__(self, model: Model | None = None, observer: Observer | None = None) -> None:
        self._model, self._observer, self._guard = model, observer or Observer(), Guard()
        self._move, self._meta_due_s = 0, -math.inf
        self._present: list[bool] = []

    def allocate(self, signals: Signals) -> Allocation:
        observation = self.observe(signals)
        return self.apply(signals, self._model.act(observation) if self._model else None)

    def observe(self, signals: Signals) -> Observation:
        present = [bool(each) for each in signals.stats.entitlements]
        if signals.classes.newly_breached or present != self._present:
            self._meta_due_s, self._present = -math.inf, present
        meta_due = signals.snapshot.time_s >= self._meta_due_s
        self._observation = self._observer.observe(signals, self._move, meta_due)
        return self._observation

    def apply(self, signals: Signals, answer: Answer | None) -> Allocation:
        """Turn an answer to the last observation into an allocation. With None, `rules` decides."""
        seen = self._observation
        if answer and not seen.meta_due:
            answer = replace(answer, move=seen.move)
        error = _fault_in(answer, seen) if answer else None
        # Where nobody waits there is nothing to win, so no write is worth its risk.
        if answer is None or error or answer.uncertain or signals.classes.quiet:
            self._meta_due_s = -math.inf
            doubt = Fallback.UNCERTAIN if answer and answer.uncertain else None
            fallback = Fallback.INVALID if error else doubt
            return replace(Rules().allocate(signals), fallback=fallback, error=error)
        if seen.meta_due:
            # Half a tick short, so that jitter does not stretch the period by a whole one.
            self._move = answer.move
            self._meta_due_s = signals.snapshot.time_s + META_PERIOD_S - 0.5
        return self._guard.check(signals, self.wanted(signals, answer))

    def wanted(self, signals: Signals, answer: Answer) -> Allocation:
        """What a valid answer asks for, before the guard. Benchmarks' variants override it."""
        return allocation_of(answer, signals, self._observer.graph.task_vertex)


def _fault_in(answer: Answer, seen: Observation) -> str | None:
    if isinstance(answer, NoAnswer):
        return answer.cause
    shapes = (len(seen.groups), len(GROUP_ACTIONS)), (len(seen.nodes),)
    if not 0 <= answer.move < len(MOVES) or (answer.groups.shape, answer.priority.shape) != shapes:
        return "its answer has the wrong shape"
    finite = np.isfinite(answer.groups).all() and np.isfinite(answer.priority).all()
    return None if finite else "its answer is not finite"
