"""A set of any size as one vector (eq. 16-18)."""

import torch
from torch import Tensor, nn

from dbsched_training.networks.perceptron import perceptron
from dbsched_training.networks.segments import segment_max, segment_mean

# Keeps the slope of the square root finite for a set of one.
_VARIANCE_FLOOR = 1e-3


class Pooling(nn.Module):
    """POOL(H) = MLP([mean(H); max(H); std(H)])"""

    def __init__(self, width: int, pooled_width: int) -> None:
        super().__init__()
        self.mix = perceptron(3 * width, 2 * width, pooled_width)

    def forward(self, rows: Tensor, index: Tensor, sets: int) -> Tensor:
        mean = segment_mean(rows, index, sets)
        variance = segment_mean((rows - mean.index_select(0, index)).square(), index, sets)
        statistics = [mean, segment_max(rows, index, sets), (variance + _VARIANCE_FLOOR).sqrt()]
        pooled: Tensor = self.mix(torch.cat(statistics, 1))
        return pooled
