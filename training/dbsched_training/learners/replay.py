"""Prioritised experience replay (eq. 43-45)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dbsched_control.snapshot import Bools, Ints
from dbsched_training.batch import Actions, Batch
from dbsched_training.experience import Transition

ERROR_EXPONENT = 0.6
VIOLATION_BONUS = 10.0
REWARD_BONUS = 0.1
PRIORITY_EXPONENT = 0.4
FIRST_CORRECTION = 0.4
_LEAST_PRIORITY = 1e-3


class Sample(NamedTuple):
    """Some transitions as tensors."""

    batch: Batch
    actions: Actions
    moves: Tensor
    rewards: Tensor
    later: Batch
    """Where the critic takes over, if `goes_on`."""
    goes_on: Tensor
    next_state: Tensor
    """One hold on; the same state at the end of an episode."""
    importance: Tensor

    @classmethod
    def of(
        cls,
        stored: Sequence[Transition],
        rows: Ints,
        importance: NDArray[np.float64],
        device: torch.device,
    ) -> Self:
        def floats(values: object) -> Tensor:
            return torch.as_tensor(np.array(values, np.float32), device=device)

        chosen = [stored[row] for row in rows]
        return cls(
            Batch.of([each.observation for each in chosen], device),
            Actions.of([each.answer for each in chosen], device),
            torch.tensor([each.answer.move for each in chosen], device=device),
            floats([each.reward for each in chosen]),
            Batch.of([stored[row + stored[row].ahead].observation for row in rows], device),
            floats([each.ahead > 0 for each in chosen]),
            floats([stored[row + stored[row].has_next].observation.state for row in rows]),
            floats(importance),
        )


class Replay:
    """Forgets its oldest transitions first, so those that one points ahead to outlast it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.transitions: list[Transition] = []
        self.priorities: NDArray[np.float64] = np.empty(0)
        self.tasks: Ints = np.empty(0, np.int64)
        self._pushed: Bools = np.empty(0, np.bool_)

    def add(self, transitions: Sequence[Transition], priorities: Sequence[float] = ()) -> None:
        """Without priorities, the critic is taken to have expected no reward."""
        fresh = priorities or [priority(each, each.reward) for each in transitions]
        kept = slice(-self._capacity, None)
        self.transitions = [*self.transitions, *transitions][kept]
        self.priorities = np.append(self.priorities, fresh)[kept]
        self.tasks = np.array([each.task for each in self.transitions], np.int64)
        self._pushed = np.array([each.pushed for each in self.transitions])

    def draw(
        self, size: int, progress: float, random: np.random.Generator, task: int | None = None
    ) -> tuple[Ints, NDArray[np.float64]]:
        """Rows, by priority (eq. 44), and the weights that undo that bias (eq. 45).

        They undo it fully once `progress` reaches 1.
        """
        odds = self._pushed * self.priorities**PRIORITY_EXPONENT
        if task is not None:
            odds = odds * (self.tasks == task)
        rows = random.choice(len(odds), size, p=odds / odds.sum())
        importance = odds[rows] ** -(FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress)
        return rows, importance / importance.mean()

    def reprioritise(self, rows: Ints, errors: Sequence[float]) -> None:
        chosen = (self.transitions[row] for row in rows)
        self.priorities[rows] = list(map(priority, chosen, errors))


def priority(transition: Transition, error: float) -> float:
    """p = |error|^rho + zeta [an SLO was violated] + xi |reward|"""
    return (
        float(abs(error) ** ERROR_EXPONENT)
        + VIOLATION_BONUS * transition.violated
        + REWARD_BONUS * abs(transition.reward)
        + _LEAST_PRIORITY
    )
