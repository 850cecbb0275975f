"""The four sub-controllers: a squashed Gaussian for each share, cap and priority (eq. 3)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbsched_control.model.observation import GROUP_FEATURES
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.by_class import ByClass
from dbsched_training.networks.encoder import RANKS, Encoding
from dbsched_training.networks.segments import segment_sum

_LOG_STD_MIDDLE, _LOG_STD_REACH = -0.6, 1.0
_EXPLORING_STD = 0.6
_EXPLORING_PRIORITY = 0.75
"""Pushes are wider than the policy's own draws: a small one is lost in the noise of the load."""
DEAD_ZONE = 0.15
"""A smaller correction is none at all, so that a quiet node is left exactly as `rules` has it."""


class Gaussian(NamedTuple):
    mean: Tensor
    log_std: Tensor

    def squashed(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(mean + std * noise), and the log of its density."""
        raw = self.mean + self.log_std.exp() * noise
        log_normal = -0.5 * (noise.square() + math.log(2 * math.pi)) - self.log_std
        log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        return raw.tanh(), log_normal - log_slope

    def or_best(self, raw: Tensor, explored: Tensor) -> Tensor:
        return torch.where(explored, raw.tanh(), _beyond_dead_zone(self.mean.tanh()))


class SubControllers(nn.Module):
    """Each class has its own weights, shared by all its groups and nodes, however many."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.groups = ByClass(inputs, hidden, 4)
        self.nodes = ByClass(inputs, hidden, 2)

    def forward(self, batch: Batch, encoding: Encoding) -> tuple[Gaussian, Gaussian]:
        """The distributions for the groups, and for the nodes."""
        groups = self.groups(encoding.groups, batch.group_rank)
        nodes = self.nodes(encoding.nodes, batch.node_rank)
        return _gaussian(groups[:, :2], groups[:, 2:]), _gaussian(nodes[:, :1], nodes[:, 1:])

    def sample(self, batch: Batch, encoding: Encoding, noise: Actions) -> tuple[Actions, Actions]:
        """Actions and their log densities, both zero where an action can have no effect."""
        groups, nodes = self(batch, encoding)
        live = effective(batch)
        on_groups = [part * live.groups for part in groups.squashed(noise.groups)]
        on_nodes = [part * live.nodes for part in nodes.squashed(noise.nodes)]
        return Actions(on_groups[0], on_nodes[0]), Actions(on_groups[1], on_nodes[1])

    def tried(self, batch: Batch, encoding: Encoding, noise: Actions) -> Actions:
        """What a collector does: a wide draw where there is noise, and the best elsewhere."""
        groups, nodes = self(batch, encoding)
        on_groups = groups.mean + (groups.log_std.exp() + _EXPLORING_STD) * noise.groups
        on_nodes = _EXPLORING_PRIORITY * free_way(batch) + _EXPLORING_STD * noise.nodes
        live = effective(batch)
        return Actions(
            groups.or_best(on_groups, noise.groups != 0) * live.groups,
            nodes.or_best(on_nodes, noise.nodes != 0) * live.nodes,
        )

    def best(self, batch: Batch, encoding: Encoding) -> Actions:
        """What an agent does."""
        return Actions(*map(_beyond_dead_zone, self.means(batch, encoding)))

    def means(self, batch: Batch, encoding: Encoding) -> Actions:
        groups, nodes = self(batch, encoding)
        live = effective(batch)
        return Actions(groups.mean.tanh() * live.groups, nodes.mean.tanh() * live.nodes)


def _gaussian(mean: Tensor, spread: Tensor) -> Gaussian:
    return Gaussian(mean, _LOG_STD_MIDDLE + _LOG_STD_REACH * spread.tanh())


def _beyond_dead_zone(action: Tensor) -> Tensor:
    return (action - action.clamp(-DEAD_ZONE, DEAD_ZONE)) / (1 - DEAD_ZONE)


def effective(batch: Batch) -> Actions:
    """1 where an action can change a setting, else 0."""
    group_class = batch.group_graph * RANKS + batch.group_rank
    capped = batch.groups[:, GROUP_FEATURES.index("capped"), None]
    peers = segment_sum(torch.ones_like(capped), group_class, batch.size * RANKS)
    on_groups = torch.cat([peers.index_select(0, group_class) > 1, capped > 0], 1)
    return Actions(on_groups.float(), batch.node_movable[:, None].float())


def free_way(batch: Batch) -> Tensor:
    """[N, 1]: 1 for threads that `rules` demotes, which can only be lifted, and else -1."""
    return 2 * batch.groups[batch.node_group, GROUP_FEATURES.index("yielding"), None] - 1


def influence(batch: Batch) -> Actions:
    """As `effective`, but a group's nodes add up to 1: how many there are is of no account."""
    groups, nodes = effective(batch)
    members = segment_sum(nodes, batch.node_group, len(groups))
    return Actions(groups, nodes / members[batch.node_group].clamp(min=1))
