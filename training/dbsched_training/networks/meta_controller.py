"""The meta-controller: each class's gain, as one of a few moves, and what the state is worth."""

import torch
from torch import Tensor, nn

from dbsched_control.model.answer import MOVES
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.perceptron import perceptron

_REACH = 0.6
"""How far from its aim, in the logarithm of a gain, a move is still likely to be tried."""


class MetaController(nn.Module):
    """score(s, move) = -|log gains(move) - aim(s)|^2 / (2 reach^2).

    So what is learned of one move carries over to those near it.
    """

    log_moves: Tensor

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.aim = perceptron(inputs, hidden, RANKS, output_scale=0.01)
        self.value = perceptron(inputs, hidden, 1, output_scale=0.01)
        self.register_buffer("log_moves", torch.tensor(MOVES).log(), persistent=False)

    def scores(self, whole: Tensor) -> Tensor:
        misses: Tensor = self.log_moves - self.aim(whole)[:, None]
        return -misses.square().sum(2) / (2 * _REACH**2)

    def forward(self, whole: Tensor, move_mask: Tensor) -> tuple[Tensor, Tensor]:
        """The log probability of each move, nil for one that is masked, and V(s)."""
        scores = self.scores(whole).masked_fill(~move_mask, -1e9)
        return scores.log_softmax(1), self.value(whole)[:, 0]
