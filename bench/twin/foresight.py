"""A scheduler that knows the future, to show what there is to win.

It is the teacher, told each statement's true size and deadline. Every few seconds it also copies
the node, with all that is going to arrive, tries changes on the copies and keeps the best. It
passes through a model's guard and constraints. The search is greedy, so this is no bound; and some
of what it wins is luck that no model could see.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bench.intervals import Samples
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_control.allocation import Allocation
from dbsched_control.controller import Controller
from dbsched_control.model.answer import LIFT, WEIGHTS, Answer
from dbsched_control.ordering import weighing
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Statement
from dbsched_training.teacher import Teacher
from dbsched_training.twin.core.world import TID_STRIDE, World
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator
from dbsched_training.twin.statements import StatementSensor

PERIOD_S = 10
AFTERMATH_S = 4
"""A rehearsal goes on for this long, since a deadline is missed after the CPU was withheld."""
GAIN, LIFT_STEP = 6.0, 0.4
SHORTEST_ON_TIME = weighing(size=-1, risk=-1, late=-1)
_WORTH_A_SEARCH = 0.005 * PERIOD_S


class _AllSeeing(StatementSensor):
    def running(self, world: World, pod: int) -> dict[int, Statement]:
        running, now_s = super().running(world, pod), float(world.node["now_s"][0])
        tasks = [tid // TID_STRIDE for tid in running]
        truths = world.operations[world.tasks["operation"][tasks]].tolist()
        return {
            tid: each._replace(age_s=now_s - arrival_s, expected_s=cpu_s, spread=0.0)
            for (tid, each), (arrival_s, cpu_s, *_) in zip(running.items(), truths, strict=True)
        }


class _Node(Simulator):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._sensor = _AllSeeing()


class Change(NamedTuple):
    """To the teacher's answer."""

    favoured: int | None = None
    """The rank of a class, whose claim is multiplied by `GAIN`."""
    lift: float = 0.0
    order: tuple[float, ...] | None = None


class _Changed(Hdrl):
    change = Change()

    def wanted(self, signals: Signals, answer: Answer) -> Allocation:
        (favoured, lift, order), groups = self.change, answer.groups.copy()
        groups[:, LIFT] += lift
        if order:
            groups[:, WEIGHTS:] = order
        answer = Answer(answer.move, groups.clip(-1, 1), (answer.priority + lift).clip(-1, 1))
        wanted = super().wanted(signals, answer)
        claims = [each * GAIN ** (rank == favoured) for rank, each in enumerate(wanted.budgets)]
        return replace(wanted, budgets=apportion(1.0, claims, signals.floors.by_class))


class _Game:
    def __init__(self, scenario: Scenario) -> None:
        self.node, self._controller, self._policy = (
            _Node(scenario),
            Controller(),
            _Changed(Teacher()),
        )
        self.node.tick()

    def after(self, change: Change, ticks: int) -> tuple[Self, Samples]:
        """A copy that has gone on for so long, and what was late meanwhile, by class."""
        other, snapshot = copy.copy(self), self.node.snapshot
        unchanging = {id(each): each for each in (snapshot, *snapshot.pods, *snapshot.containers)}
        controller, policy = copy.deepcopy((self._controller, self._policy), unchanging)
        node = other.node = self.node.copy()
        other._controller, other._policy, policy.change = controller, policy, change
        late = np.zeros(len(CLASSES))
        for _ in range(min(ticks, node.scenario.duration_s - node.time_s)):
            node.apply(controller.tick(node.snapshot, policy).plan)
            late += node.tick(controller.react).late
        return other, late


def play(scenario: Scenario) -> Outcomes:
    game = _Game(scenario)
    while not game.node.finished:
        game = _best_period(game)
    return game.node.outcomes()


def _best_period(game: _Game) -> _Game:
    def rehearse(change: Change) -> tuple[_Game, Samples]:
        then, late = game.after(change, PERIOD_S)
        return then, late + then.after(Change(), AFTERMATH_S)[1]

    best, least = rehearse(Change())
    for change in _changes(least):
        if least.sum() <= _WORTH_A_SEARCH:
            break
        then, late = rehearse(change)
        if late.sum() < least.sum():
            best, least = then, late
    return best


def _changes(late: Samples) -> Iterator[Change]:
    """Those that might help the classes that were late, the worst first."""
    for rank in np.argsort(-late)[: np.count_nonzero(late > late.max() / 4)].tolist():
        yield Change(favoured=rank)
        yield Change(lift=-LIFT_STEP if CLASSES[rank].latency_bound else LIFT_STEP)
        if CLASSES[rank] is WorkClass.OLAP:
            yield Change(order=SHORTEST_ON_TIME)
