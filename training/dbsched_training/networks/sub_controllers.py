"""The four sub-controllers: a squashed Gaussian for each share, cap and priority (eq. 3)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbsched_control.model.answer import GROUP_ACTIONS, LIFT
from dbsched_control.model.observation import GROUP_FEATURES
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.by_class import ByClass
from dbsched_training.networks.encoder import RANKS, Encoding
from dbsched_training.networks.segments import segment_sum

_LOG_STD_MIDDLE, _LOG_STD_REACH = -1.6, 1.0


class Gaussian(NamedTuple):
    mean: Tensor
    log_std: Tensor

    def squashed(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(mean + std * noise), and the log of its density."""
        raw = self.mean + self.log_std.exp() * noise
        log_normal = -0.5 * (noise.square() + math.log(2 * math.pi)) - self.log_std
        log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        return raw.tanh(), log_normal - log_slope


class SubControllers(nn.Module):
    """Each class has its own weights, shared by all its groups and nodes, however many."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.groups = ByClass(inputs, hidden, 2 * len(GROUP_ACTIONS))
        self.nodes = ByClass(inputs, hidden, 2)

    def forward(self, batch: Batch, encoding: Encoding) -> tuple[Gaussian, Gaussian]:
        """The distributions for the groups, and for the nodes."""
        groups = self.groups(encoding.groups, batch.group_rank)
        nodes = self.nodes(encoding.nodes, batch.node_rank)
        return _gaussian(*groups.chunk(2, 1)), _gaussian(*nodes.chunk(2, 1))

    def sample(self, batch: Batch, encoding: Encoding, noise: Actions) -> tuple[Actions, Actions]:
        """Actions, and their log densities."""
        drawn = map(Gaussian.squashed, self(batch, encoding), noise)
        actions, log_densities = zip(*drawn, strict=True)
        return Actions(*actions), Actions(*log_densities)

    def best(self, batch: Batch, encoding: Encoding) -> Actions:
        """What an agent does."""
        return Actions(*(each.mean.tanh() for each in self(batch, encoding)))


def _gaussian(mean: Tensor, spread: Tensor) -> Gaussian:
    return Gaussian(mean, _LOG_STD_MIDDLE + _LOG_STD_REACH * spread.tanh())


def influence(batch: Batch) -> Actions:
    """1 where an action can change a setting, else 0. But a group's nodes add up to 1: how many
    there are is of no account."""

    def flag(name: str) -> Tensor:
        return batch.groups[:, GROUP_FEATURES.index(name), None]

    # With no move to choose, the shares divide all of the CPU, and every group is a peer.
    may_move = (batch.move_mask.sum(1) > 1)[batch.group_graph]
    group_class = batch.group_graph * RANKS + batch.group_rank * may_move
    peers = segment_sum(torch.ones_like(flag("capped")), group_class, batch.size * RANKS)
    ordered = flag("may_order").expand(-1, len(GROUP_ACTIONS) - LIFT)
    groups = torch.cat([peers[group_class] > 1, flag("capped") > 0, ordered > 0], 1)
    nodes = batch.node_movable[:, None] * (flag("may_lift") > 0)[batch.node_group].float()
    members = segment_sum(nodes, batch.node_group, len(groups))
    return Actions(groups.float(), nodes / members[batch.node_group].clamp(min=1))
