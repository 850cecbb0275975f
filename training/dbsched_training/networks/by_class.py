"""A separate small network for each class of work, applied to a mixed set of rows at once."""

import torch
from torch import Tensor, nn

from dbsched_api.classes import CLASSES


class ByClass(nn.Module):
    """y_i = W2[c_i] SiLU(W1[c_i] x_i) + b[c_i]. Starts out answering almost zero.

    With ReLU, a class's few hidden units can all die, and it would never learn again.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, len(CLASSES) * hidden)
        self.second = nn.Linear(len(CLASSES) * hidden, outputs, bias=False)
        self.second.weight.data *= 0.01
        self.bias = nn.Parameter(torch.zeros(len(CLASSES), outputs))
        self.hidden = hidden

    def forward(self, rows: Tensor, rank: Tensor) -> Tensor:
        # Each class owns a block of the hidden units. Silencing the others' is cheaper than
        # sorting the rows by class, and exports as a graph without branches.
        owner = torch.arange(len(CLASSES) * self.hidden, device=rank.device) // self.hidden
        hidden = nn.functional.silu(self.first(rows))
        outputs: Tensor = self.second(hidden * (owner == rank[:, None]))
        return outputs + self.bias.index_select(0, rank)
