"""The sub-controllers' twin critics, for sets of any size."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.by_class import ByClass
from dbsched_training.networks.encoder import RANKS, Encoding
from dbsched_training.networks.meta_controller import MOVE_TRAITS, move_traits
from dbsched_training.networks.perceptron import perceptron
from dbsched_training.networks.segments import segment_mean, segment_sum
from dbsched_training.networks.sub_controllers import free_way, influence

TWINS = 2
_TERMS = 4


class Appraisal(NamedTuple):
    """Q(s, a) = V(s) + A(s, move) + the sum of A_i(s, a_i) over every share, cap and priority,

        A_i(s, a) = terms_i(s) . [2(u - u^k), 2(d - d^k), u^k, d^k], u = max(x, 0), d = max(-x, 0)

    x is the action's effect: a share against its peers', a cap, or the levels that a priority
    moves. Each A is zero for no correction, so it reads as the gain over `rules`. Each class's
    critic gives the terms of its own actions, and all are fitted together to the one reward: a
    class that was paid for its own latency alone would learn to take from the others.
    """

    value: Tensor
    """[B, TWINS]"""
    moves: Tensor
    """[B, MOVES, TWINS]"""
    terms: Actions
    """[G or N, actions, TWINS, terms]"""

    def detached(self) -> Self:
        terms = Actions(*map(Tensor.detach, self.terms))
        return type(self)(self.value.detach(), self.moves.detach(), terms)

    def advantages(self, batch: Batch, actions: Actions) -> Tensor:
        """[actions, TWINS], in the order of `Actions.flat`."""
        # Shares divide one budget, so raising all of a class's alike changes nothing.
        share, cap = actions.groups[:, :1], actions.groups[:, 1:]
        group_class = batch.group_graph * RANKS + batch.group_rank
        share = share - segment_mean(share, group_class, batch.size * RANKS)[group_class]
        way = free_way(batch)
        levels = way * (way * actions.nodes).relu().square()
        size = Actions(torch.cat([share, cap], 1), levels).flat()
        sides = torch.stack([size, -size], 1).clamp(0, 1)
        # Lifting threads costs little until the last levels, and then a great deal.
        steep = Actions(torch.full_like(actions.groups, 2), torch.full_like(actions.nodes, 4))
        ends = sides ** steep.flat()[:, None]
        basis = torch.cat([2 * (sides - ends), ends], 1)
        return (self.terms.flat() * basis[:, None]).sum(2) * influence(batch).flat()[:, None]


class Critic(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.whole = nn.ModuleList(
            perceptron(inputs, hidden, 1 + MOVE_TRAITS, output_scale=0.01) for _ in range(TWINS)
        )
        self.groups = nn.ModuleList(ByClass(inputs, hidden // 2, 2 * _TERMS) for _ in range(TWINS))
        self.nodes = nn.ModuleList(ByClass(inputs, hidden // 2, _TERMS) for _ in range(TWINS))

    def forward(self, batch: Batch, encoding: Encoding) -> Appraisal:
        whole = torch.stack([twin(encoding.whole) for twin in self.whole], 2)
        groups = [twin(encoding.groups, batch.group_rank) for twin in self.groups]
        nodes = [twin(encoding.nodes, batch.node_rank) for twin in self.nodes]
        # A group's nodes are explored together, so only their mean can be told from the rewards.
        parts, group = influence(batch).nodes, batch.node_group
        nodes = [segment_sum(each * parts, group, len(batch.groups))[group] for each in nodes]
        terms = Actions(
            torch.stack([each.unflatten(1, (2, _TERMS)) for each in groups], 2),
            torch.stack([each.unflatten(1, (1, _TERMS)) for each in nodes], 2),
        )
        return Appraisal(whole[:, 0], move_traits(batch.budgets) @ whole[:, 1:], terms)
