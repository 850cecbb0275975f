"""Proximal policy optimisation for the meta-controller (eq. 34)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dbsched_training.batch import Batch
from dbsched_training.config import Config
from dbsched_training.experience import MetaStep
from dbsched_training.networks.hdrl import Hdrl


class MetaLosses(NamedTuple):
    policy: Tensor
    value: Tensor
    entropy: Tensor

    def total(self) -> Tensor:
        return torch.stack(self).sum()


def ppo_losses(networks: Hdrl, steps: Sequence[MetaStep], config: Config) -> MetaLosses:
    """Advantages are not normalised: where no move matters, the cost of moving must decide."""
    device = networks.device
    batch = Batch.of([step.observation for step in steps], device)
    moves = torch.tensor([step.move for step in steps], device=device)
    old_log_probability, advantage, value_target = torch.tensor(
        [(step.log_probability, step.advantage, step.value_target) for step in steps], device=device
    ).T
    log_probabilities, value = networks.meta(batch, networks.encoder(batch).whole)

    ratio = (log_probabilities[torch.arange(len(steps)), moves] - old_log_probability).exp()
    clipped = ratio.clamp(1 - config.ppo_clip, 1 + config.ppo_clip)
    surrogate = torch.minimum(ratio * advantage, clipped * advantage)
    probabilities = log_probabilities.exp()
    cost = config.move_cost * (1 - probabilities[:, 0])
    entropy = -(probabilities * log_probabilities).sum(1)
    return MetaLosses(
        policy=(cost - surrogate).mean(),
        value=0.5 * (value - value_target).square().mean(),
        entropy=-config.move_entropy * entropy.mean(),
    )
