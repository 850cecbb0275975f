"""Observations as tensors. Several become one graph of disconnected parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Observation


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
    """[G, GROUP_ACTIONS]"""
    nodes: Tensor
    """[N, 1]: priority."""

    @classmethod
    def of(cls, answers: Sequence[Answer], device: torch.device | str = "cpu") -> Self:
        groups = np.concatenate([each.groups for each in answers])
        nodes = np.concatenate([each.priority for each in answers])[:, None]
        return cls(torch.as_tensor(groups, device=device), torch.as_tensor(nodes, device=device))

    def minus(self, other: Self) -> Self:
        return type(self)(self.groups - other.groups, self.nodes - other.nodes)

    def flat(self) -> Tensor:
        return torch.cat([self.groups.flatten(0, 1), self.nodes.flatten(0, 1)])
