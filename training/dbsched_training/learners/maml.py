"""Model-agnostic meta-learning (eq. 36-38): train for how well one step of adaptation does."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Data = TypeVar("Data")
Parameters = Mapping[str, Tensor]


def adapted_loss(
    loss: Callable[[Parameters, Data], Tensor],
    parameters: Parameters,
    tasks: Sequence[tuple[Data, Data]],
    inner_rate: float,
) -> Tensor:
    """The mean over tasks of L(theta - alpha grad L(theta; support); query).

    The inner step stays in the graph, so the gradient of this is the full second-order one.
    """
    outer = []
    for support, query in tasks:
        gradients = torch.autograd.grad(
            loss(parameters, support),
            list(parameters.values()),
            create_graph=True,
            materialize_grads=True,
        )
        adapted = {
            name: parameter - inner_rate * gradient
            for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True)
        }
        outer.append(loss(adapted, query))
    return torch.stack(outer).mean()
