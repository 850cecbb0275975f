"""Thompson sampling, with a normal posterior for each arm and no view of the state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bench.paper.baselines.baseline import ARMS, Baseline, History, Step, arms, gains


class Thompson(Baseline):
    def __init__(self) -> None:
        super().__init__()
        self._pulls = nn.Buffer(torch.ones(len(ARMS)))
        self._total = nn.Buffer(torch.zeros(len(ARMS)))
        self._squares = 1.0

    def tilt(self, seen: History) -> Tensor:
        beliefs = self._total / self._pulls
        if self.training:
            variance = self._squares / self._pulls.sum()
            beliefs = torch.normal(beliefs, (variance / self._pulls).sqrt())
        return ARMS[beliefs.argmax()]

    def learn(self, steps: Sequence[Step]) -> None:
        self._pulls.add_(arms(steps).bincount(minlength=len(ARMS)))
        self._total.index_add_(0, arms(steps), gains(steps))
        self._squares += float(gains(steps).square().sum())
