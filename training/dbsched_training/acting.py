"""The torch networks as a policy for many episodes at once, with or without exploration."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dbsched_control.model.observation import GROUP_FEATURES, MOVES, Correction, Observation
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


class Lever(IntEnum):
    """A kind of action. An episode explores only one, or a strong one would drown the others."""

    MOVE = 0
    GROUPS = 1
    NODES = 2


def levers(observation: Observation) -> list[Lever]:
    """Those that could change a setting just now. Where none could, moves are tried."""
    rivals = np.bincount(observation.group_rank).max(initial=0) > 1
    usable = {
        Lever.MOVE: observation.move_mask[1:].any(),
        Lever.GROUPS: rivals or observation.groups[:, GROUP_FEATURES.index("capped")].any(),
        Lever.NODES: observation.node_movable.any(),
    }
    return [lever for lever in Lever if usable[lever]] or [Lever.MOVE]


class Exploration:
    """Noise that pushes one way for many ticks, since a queue takes that long to grow or drain.

    Nodes come and go, so each takes the noise of its group. A group is known by its class and
    its place among that class's groups.
    """

    def __init__(self, by_episode: Sequence[Lever], hold_ticks: int, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)
        self._explored = torch.eye(len(Lever))[list(map(int, by_episode))]
        self._hold_ticks = hold_ticks
        self._ticks = 0

    def noise(self, batch: Batch, episodes: Tensor) -> tuple[Tensor, Actions]:
        """Gumbel noise for the moves' scores, and normal noise for the sub-controllers.

        It is zero for the levers that an episode does not explore.
        """
        if self._ticks % self._hold_ticks == 0:
            size, random = len(self._explored), self._random
            self._moves = -torch.empty(size, len(MOVES)).exponential_(generator=random).log()
            self._moves *= self._explored[:, [Lever.MOVE]]
            self._groups = torch.randn(size, RANKS, _PEERS, 3, generator=random)
            self._groups *= self._explored[:, None, None, [Lever.GROUPS, Lever.GROUPS, Lever.NODES]]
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
        actions = networks.subs.tried(batch, encoding, noise)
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
