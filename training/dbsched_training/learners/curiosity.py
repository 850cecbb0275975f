"""Curiosity: how wrong the dynamics ensemble is about what an action leads to (eq. 39-41)."""

import torch
from torch import Tensor

from dbsched_training.learners.replay import Sample
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.networks.segments import segment_mean


def surprise(networks: Hdrl, sample: Sample) -> Tensor:
    """||s' - f(s, a)||^2 for each transition, as a mean over features and members.

    It is both the ensemble's loss and, scaled, the intrinsic reward.
    """
    batch, scale = sample.batch, networks.encoder.scale_state
    classes = batch.size * RANKS
    parts = [
        networks.meta.log_moves[sample.moves],
        segment_mean(sample.actions.groups, batch.group_graph * RANKS + batch.group_rank, classes),
        segment_mean(sample.actions.nodes, batch.node_graph * RANKS + batch.node_rank, classes),
    ]
    action = torch.cat([part.view(batch.size, -1) for part in parts], 1)
    guesses: Tensor = networks.dynamics(scale(batch.state), action)
    errors: Tensor = guesses - scale(sample.next_state)
    return errors.square().mean((0, 2))
