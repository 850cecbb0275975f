"""A policy with no hierarchy: one share for each group divides all of the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dbsched_control.allocation import Allocation
from dbsched_control.model.answer import MOVES, SHARE, SHARE_RANGE, Answer
from dbsched_control.model.observation import Observation
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Floats
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.sub_controllers import SubControllers
from dbsched_training.teacher import Teacher

WHOLE_RANGE = SHARE_RANGE**2
"""A share of ±1 multiplies or divides a group's entitlement by this. The ratios that it allows
are wider than those of any move."""
_MIDDLE_LOG_GAIN = np.log(MOVES.min() * MOVES.max()) / 2


def divided_by_shares(wanted: Allocation, signals: Signals, answer: Answer) -> Allocation:
    groups = signals.stats.groups
    gains = WHOLE_RANGE ** answer.groups[:, SHARE].clip(-1, 1)
    shares = gains * [group.entitlement for group in groups]
    claims = np.bincount([group.rank for group in groups], shares, RANKS).tolist()
    budgets = apportion(1.0, claims, signals.floors.by_class)
    return replace(wanted, budgets=budgets, shares=shares.tolist())


class FlatTeacher(Teacher):
    """Asks through the shares for the division that the teacher asks for through both levels."""

    def __init__(self) -> None:
        self._teacher = Teacher()

    def act(self, observation: Observation) -> Answer:
        free = replace(observation, move_mask=np.ones(len(MOVES), np.bool_))
        answer, gains = self._teacher.act(free), self._teacher.log_gains(free)
        claims = gains[observation.group_rank] + answer.groups[:, SHARE] * np.log(SHARE_RANGE)
        answer.groups[:, SHARE] = ((claims - _MIDDLE_LOG_GAIN) / np.log(WHOLE_RANGE)).clip(-1, 1)
        return replace(answer, move=0)

    def log_gains(self, observation: Observation) -> Floats:
        return np.zeros(RANKS, np.float32)


def tie_classes(subs: SubControllers) -> None:
    """Make one sub-controller of the four: their weights start equal, and get equal gradients."""

    def first(blocks: Tensor, axis: int) -> Tensor:
        return torch.cat([blocks.chunk(RANKS, axis)[0]] * RANKS, axis)

    def summed(blocks: Tensor, axis: int) -> Tensor:
        return torch.cat([torch.stack(blocks.chunk(RANKS, axis)).sum(0)] * RANKS, axis)

    for head in (subs.groups, subs.nodes):
        for weights in head.parameters():
            axis = int(weights is head.second.weight)
            weights.data.copy_(first(weights.data, axis))
            weights.register_hook(partial(summed, axis=axis))  # type: ignore[no-untyped-call]
