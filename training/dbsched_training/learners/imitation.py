"""Imitation of the teacher, on the states that the model's own answers lead to (DAgger)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Observation
from dbsched_control.snapshot import Floats
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.networks.sub_controllers import influence
from dbsched_training.teacher import Teacher

_REACHABLE = 0.97
"""A squashed action never gets to 1."""
_IDLE_ACTIONS = 0.05
"""The weight of an action that has no effect just now. It may have one in the next tick."""


class Lesson(NamedTuple):
    observation: Observation
    answer: Answer
    log_gains: Floats

    @classmethod
    def of(cls, teacher: Teacher, observation: Observation) -> Self:
        return cls(observation, teacher.act(observation), teacher.log_gains(observation))


class ImitationLosses(NamedTuple):
    budgets: Tensor
    actions: Tensor

    def total(self) -> Tensor:
        return torch.stack(self).sum()


def imitation_losses(networks: Hdrl, lessons: Sequence[Lesson]) -> ImitationLosses:
    device = networks.device
    batch = Batch.of([each.observation for each in lessons], device)
    wanted = Actions.of([each.answer for each in lessons], device).flat()
    log_gains = torch.as_tensor(np.stack([each.log_gains for each in lessons]), device=device)
    encoding = networks.encoder(batch)
    errors = networks.subs.best(batch, encoding).flat() - wanted.clamp(-_REACHABLE, _REACHABLE)
    weights = influence(batch).flat().clamp(min=_IDLE_ACTIONS)
    return ImitationLosses(
        budgets=(networks.meta.aim(encoding.whole) - log_gains).square().mean(),
        actions=(weights * errors.square()).sum() / batch.size,
    )
