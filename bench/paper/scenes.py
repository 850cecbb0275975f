"""The process graph as a puzzle: who depends on whom, if the database did not say?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbsched_control.controller import Controller
from dbsched_control.model.observation import NODE_FEATURES, Observation
from dbsched_control.model.observer import Observer
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Bools, Floats, Ints, align
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

WAITERS = NODE_FEATURES.index("waiters")
HISTORY_TICKS = 10


@dataclass(frozen=True)
class Scene:
    observation: Observation
    nodes: Floats
    """Its nodes' features, less the count of their waiters."""
    usage: Floats
    """[N, HISTORY_TICKS]"""
    pairs: Ints
    """[2, P]: each ordered pair of nodes of one container, the one that might depend first."""

    def among(self, edges: Ints) -> Bools:
        """Which pairs are among these."""
        size = len(self.nodes)
        return np.isin(self.pairs[0] * size + self.pairs[1], edges[0] * size + edges[1])


class Watching(Observer):
    """Keeps what a detector needs beside each observation."""

    scene: Scene

    def __init__(self) -> None:
        super().__init__()
        self._tids: Ints = np.empty(0, np.int64)
        self._usage: Floats = np.empty((0, HISTORY_TICKS), np.float32)

    def observe(self, signals: Signals, move: int = 0, meta_due: bool = True) -> Observation:
        observation, tasks = super().observe(signals, move, meta_due), signals.snapshot.tasks
        blank = np.zeros((len(tasks), HISTORY_TICKS), np.float32)
        before = align(self._tids, self._usage, tasks.tid, blank)
        self._tids, self._usage = tasks.tid, np.c_[before[:, 1:], np.fmax(tasks.usage_cores, 0)]
        usage = np.zeros((len(observation.nodes), HISTORY_TICKS), np.float32)
        np.add.at(usage, self.graph.task_vertex, self._usage)
        container = tasks.container[self.graph.first_task]
        together = (container[:, None] == container) & ~np.eye(len(container), dtype=np.bool_)
        nodes = observation.nodes.copy()
        nodes[:, WAITERS] = 0
        self.scene = Scene(observation, nodes, usage, np.array(together.nonzero()))
        return observation

    def pairs_of(self, tids: Ints) -> Bools:
        """Which pairs of the scene stand for these [n, 2] pairs of threads."""
        known = tids[np.isin(tids, self._tids).all(1)]
        return self.scene.among(self.graph.task_vertex[self._tids.searchsorted(known)].T)


@dataclass(frozen=True)
class Solved:
    scene: Scene
    truth: Bools
    reported: Bools
    """What the database's own views show: lock waits and parallel workers."""


def solved_scenes(scenario: Scenario) -> Iterator[Solved]:
    """Each second of a scenario under `rules`."""
    simulator, controller, observer = Simulator(scenario), Controller(), Watching()
    while not simulator.finished:
        simulator.tick(controller.react if simulator.time_s else None)
        snapshot, tasks = simulator.snapshot, simulator.snapshot.tasks
        signals = controller.sense(snapshot)
        observer.observe(signals)
        workers = (tasks.leader >= 0).nonzero()[0]
        reported = tasks.tid[np.r_[snapshot.blocks, np.c_[tasks.leader[workers], workers]]]
        truth = np.concatenate(list(simulator.true_edges().values()))
        yield Solved(observer.scene, observer.pairs_of(truth), observer.pairs_of(reported))
        simulator.apply(controller.decide(signals, Rules().allocate(signals)).plan)
