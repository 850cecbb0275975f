"""What every baseline is given and must answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dbsched_control.model.observation import STATE_FEATURES, Observation
from dbsched_control.snapshot import Floats
from dbsched_training.networks.encoder import RANKS

STATE, WIDTH = len(STATE_FEATURES), 32
LEARNING_RATE = 1e-3
ARMS = torch.cat([torch.zeros(1, RANKS), torch.eye(RANKS), -torch.eye(RANKS)])
"""The tilts of a baseline with discrete actions: none, or one class up or down."""

History = Sequence[Observation]


class Step(NamedTuple):
    """Rewards are relative to other episodes that met the same arrivals."""

    seen: History
    tilt: Floats
    reward: float
    gain: float
    """The discounted sum of rewards from here on."""
    following: History | None


class Baseline(nn.Module, ABC):
    """It explores while in training mode."""

    @abstractmethod
    def tilt(self, seen: History) -> Tensor:
        """[classes]; see `allocation.TILT_RANGE`."""

    @abstractmethod
    def learn(self, steps: Sequence[Step]) -> None: ...

    @torch.no_grad()
    def choose(self, seen: History) -> Floats:
        return self.tilt(seen).numpy()

    def descend(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self._optimiser.step()

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), LEARNING_RATE)


def states(histories: Sequence[History]) -> Tensor:
    return torch.tensor(np.stack([seen[-1].state for seen in histories]))


def tilts(steps: Sequence[Step]) -> Tensor:
    return torch.tensor(np.stack([step.tilt for step in steps]))


def gains(steps: Sequence[Step]) -> Tensor:
    return torch.tensor([step.gain for step in steps])


def arms(steps: Sequence[Step]) -> Tensor:
    """Which of `ARMS` each step pulled."""
    return torch.cdist(tilts(steps), ARMS).argmin(1)
