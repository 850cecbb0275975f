"""The torch networks as a policy for many episodes at once, with or without exploration."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dbsched_control.model.answer import GROUP_ACTIONS, MOVES, Answer
from dbsched_control.model.observation import Observation
from dbsched_training.batch import Actions, Batch
from dbsched_training.networks.encoder import RANKS
from dbsched_training.networks.hdrl import Hdrl

_PEERS = 32
"""Groups of one class beyond this many share their noise."""
_PUSH = 0.35
"""Wider than the policy's own draws: a small push is lost in the noise of the load."""


class Choice(NamedTuple):
    answer: Answer
    log_probability: float
    """Of its move."""
    value: float
    """The meta-controller's estimate."""


class Lever(IntEnum):
    """A kind of action. An episode explores only one, or a strong one would drown the others."""

    MOVE = 0
    SHARES = 1
    LIFTS = 2
    ORDER = 3


_LEVERS = [Lever.SHARES, Lever.SHARES, Lever.LIFTS]
_LEVERS += [Lever.ORDER] * (len(GROUP_ACTIONS) - len(_LEVERS)) + [Lever.LIFTS]
"""Of each of `GROUP_ACTIONS`, and then of the priorities of the group's nodes."""


def levers(observation: Observation) -> list[Lever]:
    """Those that could change a setting just now. Where none could, moves are tried."""
    flags = {name: column > 0 for name, column in observation.group_columns.items()}
    may_move = observation.move_mask.sum() > 1
    rivals = np.bincount(observation.group_rank * may_move).max(initial=0) > 1
    may_lift = flags["may_lift"][observation.node_group] & observation.node_movable
    usable = {
        Lever.MOVE: may_move and len(flags["may_lift"]) - flags["shares_weight"].sum() > 1,
        Lever.SHARES: rivals or flags["capped"].any(),
        Lever.LIFTS: may_lift.any() or flags["may_order"].any(),
        Lever.ORDER: flags["may_order"].any(),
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
            self._groups = torch.randn(size, RANKS, _PEERS, len(_LEVERS), generator=random)
            # Episodes go in pairs that push opposite ways, which halves the noise of a slope.
            self._groups[1::2] = -self._groups[: size - 1 : 2]
            self._groups *= self._explored[:, None, None, _LEVERS]
        self._ticks += 1
        classes, order = (batch.group_graph * RANKS + batch.group_rank).sort(stable=True)
        place = (torch.arange(len(order)) - torch.searchsorted(classes, classes))[order.argsort()]
        by_group = self._groups[episodes[batch.group_graph], batch.group_rank, place % _PEERS]
        return self._moves[episodes], Actions(by_group[:, :-1], by_group[batch.node_group, -1:])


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
    log_probabilities, values = networks.meta(encoding.whole, batch.move_mask)
    actions, moves = networks.subs.best(batch, encoding), log_probabilities.argmax(1)
    if exploration:
        gumbel, noise = exploration.noise(batch, torch.tensor(episodes))
        pairs = zip(actions, noise, strict=True)
        actions = Actions(*((best + _PUSH * push).clamp(-1, 1) for best, push in pairs))
        moves = (log_probabilities + gumbel).argmax(1)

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
        answer = Answer(move, groups.copy(), nodes[:, 0].copy())
        choices.append(Choice(answer, float(odds[move]), value))
    return choices
