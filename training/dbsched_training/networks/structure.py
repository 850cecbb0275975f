"""Dependencies that nothing reports, learned from how two nodes behave (eq. 21-22)."""

import torch
from torch import Tensor, nn

from dbsched_training.networks.perceptron import perceptron

SPARSITY = 0.01
SYMMETRY = 0.1


class StructureLearner(nn.Module):
    """A_ij = sigmoid(MLP([x_i; x_j; |x_i - x_j|])), for each candidate pair. Gives the logits."""

    def __init__(self, node_width: int, width: int) -> None:
        super().__init__()
        self.judge = perceptron(3 * node_width, width, width // 2, 1)

    def forward(self, nodes: Tensor, pairs: Tensor) -> Tensor:
        source, target = nodes.index_select(0, pairs[0]), nodes.index_select(0, pairs[1])
        logits: Tensor = self.judge(torch.cat([source, target, (source - target).abs()], 1))
        return logits[:, 0]


def structure_loss(logits: Tensor) -> Tensor:
    """L = sparsity * |A| + symmetry * (A_ij - A_ji)^2, as a mean over the pairs.

    The second half of the pairs are the first half reversed.
    """
    adjacency = logits.sigmoid()
    reverse = adjacency.roll(len(adjacency) // 2)
    penalties = SPARSITY * adjacency + SYMMETRY * (adjacency - reverse).square()
    return penalties.sum() / max(len(penalties), 1)
