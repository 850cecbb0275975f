"""The meta-controller: a score for each shift of budget, and the value of the state."""

import torch
from torch import Tensor, nn

from dbsched_control.model.observation import MOVES
from dbsched_training.batch import Batch
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.perceptron import perceptron

MOVE_TRAITS = 4 * RANKS + 1
_HEAD_START = 1.5
"""Of the move that changes nothing, so that an untrained model is `rules`."""


def move_traits(budgets: Tensor) -> Tensor:
    """[B, MOVES, MOVE_TRAITS]: what each move gives to and takes from each class, outright and
    relative to its budget, and whether it is a move at all. All zero for the move none."""
    shift = budgets - budgets[:, :1]
    relative = shift / (budgets[:, :1] + shift.abs() + 1e-3)
    sizes = torch.cat([shift / float(MOVES.max()), relative], 2)
    return torch.cat([sizes.relu(), (-sizes).relu(), (shift.abs().sum(2, True) > 0).float()], 2)


class MetaController(nn.Module):
    """score(s, move) = w(s) . traits(move), so what is learned of one move carries to its like."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.taste = perceptron(inputs, hidden, MOVE_TRAITS, output_scale=0.01)
        self.value = perceptron(inputs, hidden, 1, output_scale=0.01)

    def scores(self, batch: Batch, whole: Tensor) -> Tensor:
        traits = move_traits(batch.budgets)
        liking: Tensor = (traits * self.taste(whole)[:, None]).sum(2)
        return liking - _HEAD_START * traits[:, :, -1]

    def forward(self, batch: Batch, whole: Tensor) -> tuple[Tensor, Tensor]:
        """The log probability of each move, nil for one that is masked, and V(s)."""
        scores = self.scores(batch, whole).masked_fill(~batch.move_mask, -1e9)
        return scores.log_softmax(1), self.value(whole)[:, 0]
