"""Soft actor-critic for the four sub-controllers (eq. 35), with a temperature for each."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbsched_control.model.answer import GROUP_ACTIONS
from dbsched_training.batch import Actions, Batch
from dbsched_training.config import Config
from dbsched_training.learners.curiosity import surprise
from dbsched_training.learners.replay import Sample
from dbsched_training.networks.critic import Appraisal
from dbsched_training.networks.encoder import RANKS, Encoding
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.networks.segments import segment_sum
from dbsched_training.networks.structure import structure_loss
from dbsched_training.networks.sub_controllers import influence

STRUCTURE_WEIGHT = 0.01
"""The size of the critic's loss. At full weight, the penalty removes every learned edge."""


class Losses(NamedTuple):
    critic: Tensor
    actor: Tensor
    temperature: Tensor
    dynamics: Tensor
    structure: Tensor

    def total(self) -> Tensor:
        return torch.stack(self).sum()


class Schedule(NamedTuple):
    """What changes as training goes on."""

    target_entropy: float
    curiosity: float


class SoftActorCritic(nn.Module):
    """A module, so that MAML can run it with other parameters."""

    def __init__(self, networks: Hdrl, config: Config) -> None:
        super().__init__()
        self.networks, self._config = networks, config
        self.target = copy.deepcopy(networks).requires_grad_(False).eval()
        self.prior = copy.deepcopy(self.target)
        """What fine-tuning began from. Rewards are noisy, so leaving it has a cost."""
        self.log_temperature = nn.Parameter(
            torch.full((RANKS,), math.log(config.first_temperature))
        )

    def forward(self, sample: Sample, schedule: Schedule) -> tuple[Losses, Tensor]:
        """The losses, and each transition's temporal-difference error."""
        networks, config, batch = self.networks, self._config, sample.batch
        surprises = surprise(networks, sample)

        # y = r + curiosity + discount * E[min Q(s', a') - temperature * log pi(a'|s')]
        wanted = sample.rewards + schedule.curiosity * surprises.detach()
        if sample.goes_on.any():
            discount = config.discount ** (config.hold_ticks * config.horizon_holds)
            wanted = wanted + discount * sample.goes_on * self._soft_value(sample.later)

        # The critics regress on y.
        encoding = networks.encoder(batch)
        appraisal = networks.critic(batch, encoding)
        usual = self._usual(batch)
        advantages = appraisal.advantages(batch, sample.actions.minus(usual))
        q = appraisal.value + _by_observation(batch, advantages)
        errors = q - wanted[:, None]
        misfit = 2 * functional.huber_loss(errors, 0 * errors, "none", config.outlier_reward)

        # The actors climb min Q - temperature * log pi.
        gain, log_density = self._soft_gain(networks, batch, encoding, appraisal.detached(), usual)

        # Each temperature rises while its class's entropy is under the target.
        live, rank = influence(batch).flat(), _per_action(batch.group_rank, batch.node_rank)
        shortfall = segment_sum(log_density.detach() + schedule.target_entropy * live, rank, RANKS)
        shortfall = shortfall / segment_sum(live, rank, RANKS).clamp(min=1)

        losses = Losses(
            critic=(sample.importance[:, None] * misfit).mean(),
            actor=-(sample.importance * gain).mean(),
            temperature=-(self.log_temperature * shortfall).sum(),
            dynamics=surprises.mean(),
            structure=STRUCTURE_WEIGHT * structure_loss(encoding.structure_logits),
        )
        return losses, errors.detach().abs().mean(1)

    @torch.no_grad()
    def _usual(self, batch: Batch) -> Actions:
        return self.prior.subs.best(batch, self.prior.encoder(batch))

    @torch.no_grad()
    def _soft_value(self, batch: Batch) -> Tensor:
        encoding = self.target.encoder(batch)
        appraisal: Appraisal = self.target.critic(batch, encoding)
        gain, _ = self._soft_gain(self.target, batch, encoding, appraisal, self._usual(batch))
        return appraisal.value.amin(1) + gain

    def _soft_gain(
        self, networks: Hdrl, batch: Batch, encoding: Encoding, appraisal: Appraisal, usual: Actions
    ) -> tuple[Tensor, Tensor]:
        """What a fresh draw from the actors gains over the prior, and each action's log density."""
        parts = influence(batch)
        noise = Actions(*map(torch.randn_like, parts))
        actions, log_densities = networks.subs.sample(batch, encoding, noise)
        departures, log_density = actions.minus(usual), log_densities.flat() * parts.flat()
        rank = _per_action(batch.group_rank, batch.node_rank)
        gains = (
            appraisal.advantages(batch, departures).amin(1)
            - self._config.correction_cost * departures.flat().square() * parts.flat()
            - self.log_temperature.detach().exp()[rank] * log_density
        )
        return _by_observation(batch, gains), log_density

    def begin(self) -> None:
        """Take the networks as they are now for the prior."""
        for each in (self.prior, self.target):
            each.load_state_dict(self.networks.state_dict())

    @torch.no_grad()
    def move_target(self) -> None:
        for slow, fast in zip(self.target.parameters(), self.networks.parameters(), strict=True):
            slow.lerp_(fast, self._config.target_smoothing)


def _per_action(of_groups: Tensor, of_nodes: Tensor) -> Tensor:
    """In the order of `Actions.flat`."""
    return torch.cat([of_groups.repeat_interleave(len(GROUP_ACTIONS)), of_nodes])


def _by_observation(batch: Batch, per_action: Tensor) -> Tensor:
    return segment_sum(per_action, _per_action(batch.group_graph, batch.node_graph), batch.size)
