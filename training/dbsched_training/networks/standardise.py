"""Puts features on one scale."""

import torch
from torch import Tensor, nn

# A feature that hardly varies in the twin may on a real node, and must not be blown up there.
_LEAST_SPREAD = 0.25


class Standardise(nn.Module):
    """(x - mean) / spread, with noise while training."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, rows: Tensor) -> None:
        self.mean.copy_(rows.mean(0))
        self.spread.copy_(rows.std(0).clamp(min=_LEAST_SPREAD))

    def forward(self, rows: Tensor) -> Tensor:
        scaled = (rows - self.mean) / self.spread
        return scaled + self.noise * torch.randn_like(scaled) if self.training else scaled
