"""Observations as tensors. Several become one graph of disconnected parts."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dbsched_control.model.observation import Correction, Observation


class Batch(NamedTuple):
    """The fields of `Observation`, and which observation each group and node came from."""

    state: Tensor
    groups: Tensor
    group_rank: Tensor
    nodes: Tensor
    node_rank: Tensor
    node_group: Tensor
    node_movable: Tensor
    edge_index: Tensor
    edges: Tensor
    candidates: Tensor
    budgets: Tensor
    move_mask: Tensor
    group_graph: Tensor
    node_graph: Tensor

    @classmethod
    def of(cls, observations: Sequence[Observation], device: torch.device | str = "cpu") -> Self:
        def joined(field: str, axis: int = 0) -> NDArray[Any]:
            return np.concatenate([getattr(each, field) for each in observations], axis)

        groups = np.array([len(each.groups) for each in observations])
        nodes = np.array([len(each.nodes) for each in observations])
        first_group, first_node = groups.cumsum() - groups, nodes.cumsum() - nodes
        edges = [len(each.edges) for each in observations]
        # All pairs come first and then all their reversals, as in a single observation.
        halves = [each.candidates[:, : each.candidates.shape[1] // 2] for each in observations]
        pairs = np.concatenate(halves, 1) + first_node.repeat([half.shape[1] for half in halves])
        arrays = {
            "state": np.stack([each.state for each in observations]),
            "budgets": np.stack([each.budgets for each in observations]),
            "move_mask": np.stack([each.move_mask for each in observations]),
            "node_group": joined("node_group") + first_group.repeat(nodes),
            "edge_index": joined("edge_index", 1) + first_node.repeat(edges),
            "candidates": np.concatenate([pairs, pairs[::-1]], 1),
            "group_graph": np.arange(len(observations)).repeat(groups),
            "node_graph": np.arange(len(observations)).repeat(nodes),
        }
        columns = (arrays[field] if field in arrays else joined(field) for field in cls._fields)
        return cls(*(torch.as_tensor(column, device=device) for column in columns))

    @property
    def size(self) -> int:
        return self.state.shape[0]


class Actions(NamedTuple):
    """What the sub-controllers answer, or anything else that there is one of for each answer."""

    groups: Tensor
    """[G, 2]: share and cap."""
    nodes: Tensor
    """[N, 1]: priority."""

    @classmethod
    def of(cls, corrections: Sequence[Correction], device: torch.device | str = "cpu") -> Self:
        def joined(arrays: Iterable[NDArray[np.float32]]) -> Tensor:
            return torch.as_tensor(np.concatenate(list(arrays)), device=device)

        share, cap = joined(c.share for c in corrections), joined(c.cap for c in corrections)
        return cls(torch.stack([share, cap], 1), joined(c.priority for c in corrections)[:, None])

    def flat(self) -> Tensor:
        return torch.cat([self.groups.flatten(0, 1), self.nodes.flatten(0, 1)])
