"""A scheduler that knows the future, to show what there is to win over `rules`.

Every few seconds it copies the node, with all that is going to arrive, tries corrections on the
copies and keeps the best. It has a model's actions and passes through the same guard. The search
is greedy, so this is no bound; and some of what it wins is luck that no model could see.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.controller import Controller
from dbsched_control.model.observation import GROUP_FEATURES, MOVES, Correction, Observation
from dbsched_control.policies.hdrl import Hdrl
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

PERIOD_S = 10
HORIZON_S = 15
"""Longer than the period, since a deadline is missed some time after the CPU was withheld."""
_WORTH_A_SEARCH = 0.002 * HORIZON_S
_CAPPED = GROUP_FEATURES.index("capped")


@dataclass(frozen=True)
class Intent:
    """A correction that can be held while tasks come and go. The empty one is `rules`."""

    move: int = 0
    share: Mapping[int, float] = field(default_factory=dict)
    """By the group's row."""
    cap: float = 0.0
    priority: Mapping[int, float] = field(default_factory=dict)
    """By the class's rank."""
    kind: str = field(default="", compare=False)
    """The last change that went into it."""

    def act(self, observation: Observation) -> Correction:
        rows, ranks = range(len(observation.groups)), observation.node_rank.tolist()
        return Correction(
            self.move,
            np.array([self.share.get(row, 0) for row in rows], np.float32),
            np.full(len(rows), self.cap, np.float32),
            np.array([self.priority.get(rank, 0) for rank in ranks], np.float32),
        )


class Foresight:
    def __init__(self) -> None:
        self.gains = defaultdict[str, float](float)
        """What each kind of change has won in rehearsal."""

    def play(self, scenario: Scenario) -> Outcomes:
        simulator, control, intent = Simulator(scenario), (Controller(), Hdrl()), Intent()
        simulator.tick()
        while not simulator.finished:
            intent = self._search(simulator, control, intent)
            _hold(simulator, *control, intent, PERIOD_S)
        return simulator.outcomes()

    def _search(
        self, simulator: Simulator, control: tuple[Controller, Hdrl], held: Intent
    ) -> Intent:
        def rehearse(intent: Intent) -> tuple[float, Observation]:
            return _hold(simulator.copy(), *copy.deepcopy(control), intent, HORIZON_S)

        best = Intent()
        least, worst_moment = rehearse(best)

        def attempt(intent: Intent) -> None:
            nonlocal best, least
            if intent != best and least > _WORTH_A_SEARCH and (cost := rehearse(intent)[0]) < least:
                self.gains[intent.kind] += least - cost
                best, least = intent, cost

        attempt(held)
        for kind, change in _changes(worst_moment):
            merged: dict[str, Any] = {
                name: {**getattr(best, name), **value} if isinstance(value, dict) else value
                for name, value in change.items()
            }
            attempt(replace(best, kind=kind, **merged))
        return best


def _hold(
    simulator: Simulator, controller: Controller, policy: Hdrl, intent: Intent, ticks: int
) -> tuple[float, Observation]:
    """Returns what was late, and what a model would have seen before the worst tick."""
    seen = []
    for _ in range(min(ticks, simulator.scenario.duration_s - simulator.time_s)):
        signals = controller.sense(simulator.snapshot)
        observation = policy.observe(signals)
        allocation = policy.correct(signals, intent.act(observation))
        simulator.apply(controller.decide(signals, allocation).plan)
        seen.append((sum(simulator.tick(controller.react).late), observation))
    return sum(late for late, _ in seen), max(seen, key=lambda pair: pair[0])[1]


def _changes(observation: Observation) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each lever that could have an effect, pushed as far as it goes."""
    ranks = observation.group_rank.tolist()
    for rank in sorted(set(ranks)):
        rows = [row for row, each in enumerate(ranks) if each == rank]
        for sign in (1, -1)[: len(rows) - 1]:
            for row in rows:
                share = dict.fromkeys(rows, -sign) | {row: sign}
                yield f"share within {CLASSES[rank]}", {"share": share}
    for giver, taker in permutations(sorted(set(ranks)), 2):
        moves = observation.move_mask & (MOVES[:, giver] < 0) & (MOVES[:, taker] > 0)
        if moves.any():
            move = int((MOVES[:, taker] * moves).argmax())
            yield f"budget {CLASSES[giver]} to {CLASSES[taker]}", {"move": move}
    for way, sign in (("up", 1), ("down", -1)):
        if observation.groups[:, _CAPPED].any():
            yield f"caps {way}", {"cap": sign}
        for rank in np.unique(observation.node_rank[observation.node_movable]).tolist():
            yield f"{CLASSES[rank]} threads {way}", {"priority": {rank: sign}}
