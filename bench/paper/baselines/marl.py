"""MARL-Sched: an actor for each class, which sees its own class alone, and one central critic."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.paper.baselines.baseline import STATE, WIDTH, History, states
from bench.paper.baselines.proximal import Proximal
from dbsched_control.model.observation import CLASS_FEATURES
from dbsched_training.networks.by_class import ByClass
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.perceptron import perceptron


class MarlSched(Proximal):
    def __init__(self) -> None:
        super().__init__()
        self.actors = ByClass(len(CLASS_FEATURES), WIDTH, 1)
        self.critic = perceptron(STATE, WIDTH, 1, output_scale=0.01)

    def forward(self, histories: Sequence[History]) -> tuple[Tensor, Tensor]:
        whole = states(histories)
        own = whole[:, : RANKS * len(CLASS_FEATURES)].reshape(-1, len(CLASS_FEATURES))
        means = self.actors(own, torch.arange(RANKS).repeat(len(whole))).view(-1, RANKS)
        return means.tanh(), self.critic(whole)[:, 0]
