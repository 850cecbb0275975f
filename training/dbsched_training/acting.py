"""The torch networks as a policy for many episodes at once, with or without exploration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dbsched_control.observation import GROUP_FEATURES, NODE_FEATURES, Correction, Observation
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.hdrl import Hdrl


class Choice(NamedTuple):
    correction: Correction
    log_probability: float
    """Of its move."""
    value: float
    """The meta-controller's estimate."""


class Exploration:
    """Noise that pushes one way for many ticks, since one tick's push is lost in the load's own.

    Groups and nodes come and go, so an entity's noise is a random projection of its features
    (state-dependent exploration): it is standard normal, and lasts as long as the projection.
    """

    def __init__(self, episodes: int, hold_ticks: int, seed: int) -> None:
        self.random = torch.Generator().manual_seed(seed)
        self._episodes, self._hold_ticks = episodes, hold_ticks
        self._ticks = 0

    def noise(self, networks: Hdrl, batch: Batch, episodes: Tensor) -> Actions:
        if self._ticks % self._hold_ticks == 0:
            size = self._episodes
            self._groups = torch.randn(size, 2, len(GROUP_FEATURES), generator=self.random)
            self._nodes = torch.randn(size, 1, len(NODE_FEATURES), generator=self.random)
        self._ticks += 1
        encoder = networks.encoder
        return Actions(
            _project(self._groups[episodes[batch.group_graph]], encoder.scale_groups(batch.groups)),
            _project(self._nodes[episodes[batch.node_graph]], encoder.scale_nodes(batch.nodes)),
        )


def _project(directions: Tensor, features: Tensor) -> Tensor:
    return (directions * torch.nn.functional.normalize(features)[:, None]).sum(2)


@torch.inference_mode()
def choose(
    networks: Hdrl,
    observations: Sequence[Observation],
    episodes: Sequence[int],
    exploration: Exploration | None,
) -> list[Choice]:
    """Answer one observation from each of these episodes."""
    batch = Batch.of(observations)
    encoding = networks.encoder(batch)
    log_probabilities, values = networks.meta(batch, encoding.whole)
    if exploration:
        noise = exploration.noise(networks, batch, torch.tensor(episodes))
        actions, _ = networks.subs.sample(batch, encoding, noise)
        moves = log_probabilities.exp().multinomial(1, generator=exploration.random)[:, 0]
    else:
        actions, moves = networks.subs.best(batch, encoding), log_probabilities.argmax(1)

    by_group = np.split(actions.groups.numpy(), np.cumsum([len(o.groups) for o in observations]))
    by_node = np.split(actions.nodes.numpy(), np.cumsum([len(o.nodes) for o in observations]))
    choices = []
    for observation, move, odds, value, groups, nodes in zip(
        observations,
        moves.tolist(),
        log_probabilities.numpy(),
        values.tolist(),
        by_group[:-1],
        by_node[:-1],
        strict=True,
    ):
        move = move if observation.meta_due else observation.move
        arrays = (groups[:, 0].copy(), groups[:, 1].copy(), nodes[:, 0].copy())
        choices.append(Choice(Correction(move, *arrays), float(odds[move]), value))
    return choices
