"""The torch networks as a policy for many episodes at once, with or without exploration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dbsched_control.observation import MOVES, Correction, Observation
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.hdrl import Hdrl

_PEERS = 32
"""Groups of one class beyond this many share their noise."""


class Choice(NamedTuple):
    correction: Correction
    log_probability: float
    """Of its move."""
    value: float
    """The meta-controller's estimate."""


class Exploration:
    """Noise that pushes one way for many ticks, since a queue takes that long to grow or drain.

    Nodes come and go, so each takes the noise of its group. A group is known by its class and
    its place among that class's groups.
    """

    def __init__(self, episodes: int, hold_ticks: int, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)
        self._episodes, self._hold_ticks = episodes, hold_ticks
        self._ticks = 0

    def noise(self, batch: Batch, episodes: Tensor) -> tuple[Tensor, Actions]:
        """Gumbel noise for the moves' scores, and normal noise for the sub-controllers."""
        if self._ticks % self._hold_ticks == 0:
            size, random = self._episodes, self._random
            self._moves = -torch.empty(size, len(MOVES)).exponential_(generator=random).log()
            self._groups = torch.randn(size, RANKS, _PEERS, 3, generator=random)
        self._ticks += 1
        classes, order = (batch.group_graph * RANKS + batch.group_rank).sort(stable=True)
        place = (torch.arange(len(order)) - torch.searchsorted(classes, classes))[order.argsort()]
        by_group = self._groups[episodes[batch.group_graph], batch.group_rank, place % _PEERS]
        return self._moves[episodes], Actions(by_group[:, :2], by_group[batch.node_group, 2:])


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
        gumbel, noise = exploration.noise(batch, torch.tensor(episodes))
        actions, _ = networks.subs.sample(batch, encoding, noise)
        moves = (log_probabilities + gumbel).argmax(1)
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
