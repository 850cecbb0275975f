"""The sub-controllers' twin critics, for sets of any size."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from dbsched_control.model.answer import GROUP_ACTIONS
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.by_class import ByClass
from dbsched_training.networks.encoder import RANKS, Encoding
from dbsched_training.networks.perceptron import perceptron
from dbsched_training.networks.segments import segment_mean, segment_sum
from dbsched_training.networks.sub_controllers import influence

TWINS = 2
_TERMS = 2


class Appraisal(NamedTuple):
    """Q(s, a) = V(s) + the sum of A_i(s, a_i) over every share, cap and priority,

        A_i(s, a) = terms_i(s) . [x, x^2]

    x is how far the action is from the prior's, so each A reads as the gain over the prior. Each
    class's critic gives the terms of its own actions, and all are fitted together to the one
    reward: a class that was paid for its own latency alone would learn to take from the others.
    """

    value: Tensor
    """[B, TWINS]"""
    terms: Actions
    """[G or N, actions, TWINS, terms]"""

    def detached(self) -> Self:
        return type(self)(self.value.detach(), Actions(*map(Tensor.detach, self.terms)))

    def advantages(self, batch: Batch, departures: Actions) -> Tensor:
        """[actions, TWINS], in the order of `Actions.flat`."""
        # Shares divide one budget, so raising all of a class's alike changes nothing.
        share, others = departures.groups[:, :1], departures.groups[:, 1:]
        group_class = batch.group_graph * RANKS + batch.group_rank
        share = share - segment_mean(share, group_class, batch.size * RANKS)[group_class]
        x = Actions(torch.cat([share, others], 1), departures.nodes).flat()
        basis = torch.stack([x, x.square()], 1)
        return (self.terms.flat() * basis[:, None]).sum(2) * influence(batch).flat()[:, None]


class Critic(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        terms, twins = len(GROUP_ACTIONS) * _TERMS, range(TWINS)
        self.whole = nn.ModuleList(perceptron(inputs, hidden, 1, output_scale=0.01) for _ in twins)
        self.groups = nn.ModuleList(ByClass(inputs, hidden // 2, terms) for _ in twins)
        self.nodes = nn.ModuleList(ByClass(inputs, hidden // 2, _TERMS) for _ in twins)

    def forward(self, batch: Batch, encoding: Encoding) -> Appraisal:
        groups = [twin(encoding.groups, batch.group_rank) for twin in self.groups]
        nodes = [twin(encoding.nodes, batch.node_rank) for twin in self.nodes]
        # A group's nodes are explored together, so only their mean can be told from the rewards.
        parts, group = influence(batch).nodes, batch.node_group
        nodes = [segment_sum(each * parts, group, len(batch.groups))[group] for each in nodes]
        terms = Actions(
            torch.stack([each.unflatten(1, (len(GROUP_ACTIONS), _TERMS)) for each in groups], 2),
            torch.stack([each.unflatten(1, (1, _TERMS)) for each in nodes], 2),
        )
        return Appraisal(torch.cat([twin(encoding.whole) for twin in self.whole], 1), terms)
