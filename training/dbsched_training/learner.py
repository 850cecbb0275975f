"""The networks, their optimiser and their replay buffer, and a phase of updates for each level."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbsched_training.config import Config
from dbsched_training.experience import MetaStep
from dbsched_training.learners.imitation import Lesson, imitation_losses
from dbsched_training.learners.maml import Parameters, adapted_loss
from dbsched_training.learners.ppo import ppo_losses
from dbsched_training.learners.replay import Replay, Sample
from dbsched_training.learners.sac import Schedule, SoftActorCritic
from dbsched_training.networks.hdrl import Hdrl

MAX_GRADIENT_NORM = 1.0
TEMPERATURE_RATE = 0.02
IMITATION_RATE = 3e-3
CURIOSITY_LEFT = 0.01
"""At the end of a run."""

Curves = dict[str, float]


class Learner:
    """While one level's phase runs, the other's heads have no gradient and so stay as they are."""

    def __init__(self, networks: Hdrl, config: Config) -> None:
        self.networks, self.config = networks.train(), config
        self.sac = SoftActorCritic(networks, config).to(networks.device)
        self.replay = Replay(config.replay_capacity)
        heads = (networks.meta, networks.subs, networks.critic, networks.dynamics)
        groups: list[dict[str, Any]] = [
            {"params": [parameter for head in heads for parameter in head.parameters()]},
            {"params": networks.encoder.parameters(), "lr": config.encoder_learning_rate},
            {"params": [self.sac.log_temperature], "lr": TEMPERATURE_RATE, "weight_decay": 0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups,
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )
        self.anneal(0.0)

    def anneal(self, progress: float) -> None:
        """Explore less and take smaller steps as `progress` goes from 0 to 1."""
        config, self._progress = self.config, progress
        self._schedule = Schedule(
            config.first_entropy + progress * (config.last_entropy - config.first_entropy),
            config.curiosity * CURIOSITY_LEFT**progress,
        )
        self._set_rates(config.learning_rate, config.encoder_learning_rate, progress)

    def imitate(
        self, lessons: Sequence[Lesson], progress: float, random: np.random.Generator
    ) -> Curves:
        history = []
        self._set_rates(IMITATION_RATE, IMITATION_RATE, progress)
        for rows in random.integers(
            len(lessons), size=(self.config.imitation_updates, self.config.batch)
        ):
            losses = imitation_losses(self.networks, [lessons[row] for row in rows])
            self._descend(losses.total())
            history.append({f"imitation/{name}": x.item() for name, x in losses._asdict().items()})
        self.sac.begin()
        return _means(history)

    def train_sub_controllers(self, random: np.random.Generator) -> Curves:
        history = []
        for _ in range(self.config.sac_updates if self.replay.transitions else 0):
            rows, importance = self.replay.draw(self.config.batch, self._progress, random)
            sample = Sample.of(self.replay.transitions, rows, importance, self.networks.device)
            losses, errors = self.sac(sample, self._schedule)
            self._descend(losses.total())
            self.sac.move_target()
            self.replay.reprioritise(rows, errors.tolist())
            history.append({f"sac/{name}": loss.item() for name, loss in losses._asdict().items()})
        return _means(history)

    def train_meta_controller(
        self, steps: Sequence[MetaStep], random: np.random.Generator
    ) -> Curves:
        history = []
        for _ in range(self.config.ppo_epochs if steps else 0):
            order = random.permutation(len(steps))
            for rows in np.array_split(order, max(len(steps) // self.config.ppo_batch, 1)):
                some = [steps[row] for row in rows]
                losses = ppo_losses(self.networks, self.sac.prior, some, self.config)
                self._descend(losses.total())
                history.append({f"ppo/{name}": x.item() for name, x in losses._asdict().items()})
        return _means(history)

    def train_to_adapt(self, random: np.random.Generator) -> Curves:
        """MAML on the sub-controllers' loss, with each family as a task."""
        config, schedule = self.config, self._schedule

        def loss(parameters: Parameters, sample: Sample) -> Tensor:
            losses, _ = torch.func.functional_call(self.sac, dict(parameters), (sample, schedule))
            total: Tensor = losses.total()
            return total

        def sample(task: int) -> Sample:
            drawn = self.replay.draw(config.batch // 2 + 1, self._progress, random, task)
            return Sample.of(self.replay.transitions, *drawn, self.networks.device)

        history = []
        for _ in range(config.maml_updates if self.replay.transitions else 0):
            tasks = random.permutation(np.unique(self.replay.tasks))[: config.maml_tasks]
            outer = adapted_loss(
                loss,
                dict(self.networks.named_parameters("networks")),
                [(sample(task), sample(task)) for task in tasks],
                config.maml_inner_rate,
            )
            self._descend(outer)
            history.append({"maml/adapted": outer.item()})
        return _means(history)

    def _set_rates(self, of_heads: float, of_encoder: float, progress: float) -> None:
        for group, rate in zip(self.optimiser.param_groups, (of_heads, of_encoder), strict=False):
            group["lr"] = rate * (1 - 0.9 * progress)

    def _descend(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.networks.parameters(), MAX_GRADIENT_NORM)
        self.optimiser.step()


def _means(history: Sequence[Curves]) -> Curves:
    return {name: fmean(each[name] for each in history) for name in history[0]} if history else {}
