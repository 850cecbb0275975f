"""The plain multi-layer perceptron that the other layers are made of."""

from itertools import pairwise

from torch import nn


def perceptron(*widths: int, output_scale: float = 1.0) -> nn.Sequential:
    """Linear layers of these widths, with ReLU between them.

    A small `output_scale` makes it start out answering almost zero.
    """
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    for parameter in linears[-1].parameters():
        parameter.data *= output_scale
    hidden = [layer for linear in linears[:-1] for layer in (linear, nn.ReLU())]
    return nn.Sequential(*hidden, linears[-1])
