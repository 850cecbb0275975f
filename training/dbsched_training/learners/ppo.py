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


def ppo_losses(
    networks: Hdrl, prior: Hdrl, steps: Sequence[MetaStep], config: Config
) -> MetaLosses:
    """Advantages are not normalised: where no move matters, the prior must decide."""
    device = networks.device
    batch = Batch.of([step.observation for step in steps], device)
    moves = torch.tensor([step.move for step in steps], device=device)
    old_log_probability, advantage, value_target = torch.tensor(
        [(step.log_probability, step.advantage, step.value_target) for step in steps], device=device
    ).T
    whole = networks.encoder(batch).whole
    log_probabilities, value = networks.meta(whole, batch.move_mask)
    departure = networks.meta.aim(whole) - prior.meta.aim(prior.encoder(batch).whole)

    ratio = (log_probabilities[torch.arange(len(steps)), moves] - old_log_probability).exp()
    clipped = ratio.clamp(1 - config.ppo_clip, 1 + config.ppo_clip)
    surrogate = torch.minimum(ratio * advantage, clipped * advantage)
    probabilities = log_probabilities.exp()
    cost = config.move_cost * departure.square().sum(1)
    entropy = -(probabilities * log_probabilities).sum(1)
    return MetaLosses(
        policy=(cost - surrogate).mean(),
        value=0.5 * (value - value_target).square().mean(),
        entropy=-config.move_entropy * entropy.mean(),
    )
