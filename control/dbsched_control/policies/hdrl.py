"""The `hdrl` policy: `rules`, with a model's bounded corrections."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.model.observation import (
    CAP_RANGE,
    MOVES,
    PRIORITY_RANGE,
    SHARE_RANGE,
    Correction,
    Model,
    NoAnswer,
    Observation,
)
from dbsched_control.model.observer import Observer
from dbsched_control.plan import Fallback
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals
from dbsched_control.signals.classes import ClassSignals
from dbsched_control.snapshot import Ints

META_PERIOD_S = 10.0


class Hdrl:
    """`allocate` is `observe`, the model's step, and `correct`. Training takes that step itself."""

    _base: Allocation
    _observation: Observation

    def __init__(self, model: Model | None = None, observer: Observer | None = None) -> None:
        self._model, self._observer = model, observer or Observer()
        self._move, self._meta_due_s = 0, -math.inf

    def allocate(self, signals: Signals) -> Allocation:
        observation = self.observe(signals)
        return self.correct(signals, self._model.act(observation) if self._model else None)

    def observe(self, signals: Signals) -> Observation:
        if signals.classes.newly_breached:
            self._meta_due_s = -math.inf
        self._base = Rules().allocate(signals)
        meta_due = signals.snapshot.time_s >= self._meta_due_s
        self._observation = self._observer.observe(signals, self._base, self._move, meta_due)
        return self._observation

    def correct(self, signals: Signals, answer: Correction | None) -> Allocation:
        """Apply an answer to the last observation. None leaves `rules` as it is."""
        seen, self._move = self._observation, 0
        if answer is None:
            return self._base
        if seen.meta_due:
            # Half a tick short, so that jitter does not stretch the period by a whole one.
            self._meta_due_s = signals.snapshot.time_s + META_PERIOD_S - 0.5
        else:
            answer = replace(answer, move=seen.move)
        if error := _fault_in(answer, seen):
            return replace(self._base, fallback=Fallback.INVALID, error=error)
        if answer.uncertain:
            return replace(self._base, fallback=Fallback.UNCERTAIN)
        if signals.classes.quiet:
            # Where nobody waits there is nothing to win, so no write is worth its risk.
            return self._base
        arrays = answer.share, answer.cap, answer.priority
        clipped = any(np.abs(array).max(initial=0) > 1 for array in arrays)
        answer = _bounded(answer, signals.classes, seen.node_rank)
        self._move = answer.move
        return replace(self._applied(signals, answer), clipped=clipped)

    def _applied(self, signals: Signals, answer: Correction) -> Allocation:
        base, shift, priority = self._base, MOVES[answer.move].tolist(), answer.priority
        offsets = np.rint(PRIORITY_RANGE * priority * np.abs(priority)).astype(np.int64)

        def cap_factor(uid: str) -> float:
            rows = signals.rivals[uid].groups
            return float(CAP_RANGE ** fmean(float(answer.cap[row]) for row in rows))

        return replace(
            base,
            budgets=[
                budget + change if budget else 0.0
                for budget, change in zip(base.budgets, shift, strict=True)
            ],
            shares=(SHARE_RANGE ** answer.share.astype(np.float64) * base.shares).tolist(),
            caps={uid: cap._replace(factor=cap_factor(uid)) for uid, cap in base.caps.items()},
            priority_offsets=ByThread(
                signals.snapshot.tasks.tid, offsets[self._observer.graph.task_vertex]
            ),
        )


def _fault_in(answer: Correction, seen: Observation) -> str | None:
    if isinstance(answer, NoAnswer):
        return answer.cause
    groups, vertices = len(seen.groups), len(seen.nodes)
    sized = (answer.share, groups), (answer.cap, groups), (answer.priority, vertices)
    if not 0 <= answer.move < len(MOVES) or any(each.shape != (size,) for each, size in sized):
        return "its answer has the wrong shape"
    return None if all(np.isfinite(each).all() for each, _ in sized) else "its answer is not finite"


def _bounded(answer: Correction, classes: ClassSignals, vertex_rank: Ints) -> Correction:
    move = answer.move
    share, cap, priority = (
        each.clip(-1, 1) for each in (answer.share, answer.cap, answer.priority)
    )
    # A lift costs urgent work some of its slack, which only a class near its own SLO is worth.
    may_lift = np.array(classes.protection)[vertex_rank] > 0
    if classes.overloaded:
        move, share = 0, np.zeros_like(share)
    if classes.breached:
        # The model may still help a class in breach, but may take nothing from it.
        if any(MOVES[move, rank] < 0 for rank in classes.breached):
            move = 0
        cap = np.minimum(cap, 0)
        in_breach = np.isin(vertex_rank, list(classes.breached))
        priority = np.where(in_breach, np.maximum(priority, 0), priority)
        may_lift &= vertex_rank <= min(classes.breached)
    return Correction(move, share, cap, np.where(may_lift, priority, np.minimum(priority, 0)))
