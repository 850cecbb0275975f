"""A simulated node, as the agent meets a real one: read a snapshot, write a plan, wait a second."""

import copy
from collections.abc import Callable
from typing import Literal, Self

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.plan import Plan
from dbsched_control.snapshot import Ints, Snapshot
from dbsched_training.twin.build import build
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.events import advance
from dbsched_training.twin.core.sensors import judge
from dbsched_training.twin.outcomes import Outcomes, measure
from dbsched_training.twin.reward import Tally
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.settings import Settings
from dbsched_training.twin.statements import StatementSensor
from dbsched_training.twin.view import View


class Simulator:
    snapshot: Snapshot
    """As of the end of the last tick; there is none before the first."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.time_s = 0
        self._world = build(scenario)
        self._view, self._settings = View(scenario), Settings(scenario)
        self._sensor = StatementSensor()
        self._managed = self._world.pods["managed"][self._world.streams["pod"]].tolist()
        self._counted = self._counters()
        self._warm = (0, self._world.streams.copy())

    @property
    def finished(self) -> bool:
        return self.time_s >= self.scenario.duration_s

    @property
    def events(self) -> int:
        """How many timers have fired."""
        return int(self._world.node["events"][0])

    def apply(self, plan: Plan) -> None:
        """Put a plan in force. All that it leaves out goes back to its baseline."""
        self._settings.write(self._world, self._sensor, plan)

    def tick(self, react: Callable[[Snapshot], Plan] | None = None) -> Tally:
        """Let a second pass.

        The plan's standing orders answer statements that turn slow and end. While a thread is
        demoted, `react` answers changes in lock waits.
        """
        if self.finished:
            raise RuntimeError(f"{self.scenario.name} ended at {self.time_s} s")
        self.time_s += 1
        stop = core.RUNNING
        while stop != core.AT_END:
            stop = advance(self._world, float(self.time_s), self._settings.take_changed())
            self._settings.follow_orders(self._world, self._sensor, self._sensor.read(self._world))
            if stop == core.ON_WAITS and react:
                self.apply(react(self._view.refresh(self._world, self._sensor, self.snapshot)))
        self.snapshot = self._view.read(self._world, self._sensor, self.time_s)
        if self.time_s == self.scenario.warm_up_s:
            self._warm = (self.time_s, self._world.streams.copy())
        return self._tally()

    def copy(self) -> Self:
        """A node with the same past and the same future, which goes its own way from here."""
        other = copy.copy(self)
        other._world, other._settings = self._world.copy(), self._settings.copy()
        other._sensor = copy.deepcopy(self._sensor)
        return other

    def outcomes(self) -> Outcomes:
        """What has truly happened since the warm-up."""
        if self.time_s <= self.scenario.warm_up_s:
            raise RuntimeError(f"nothing is measured in the first {self.scenario.warm_up_s} s")
        return measure(self.scenario, self._world, *self._warm)

    def true_edges(self) -> dict[Literal["lock", "latch", "worker"], Ints]:
        """Who depends on whom just now, seen or not, as pairs of tids: (waiter, awaited)."""
        world, tasks = self._world, self._world.tasks
        tids = np.arange(len(tasks)) * core.TID_STRIDE + tasks["generation"]
        on_lock, on_lwlock = tasks["state"] == core.ON_LOCK, tasks["state"] == core.ON_LWLOCK
        working = (tasks["leader"] != core.NONE) & (tasks["state"] != core.ABSENT)
        return {
            "lock": np.c_[tids[on_lock], tids[world.holders[tasks["awaited"][on_lock]]]],
            "latch": np.c_[tids[on_lwlock], tids[world.pods["latch"][tasks["pod"][on_lwlock]]]],
            "worker": np.c_[tids[tasks["leader"][working]], tids[working]],
        }

    def _counters(self) -> tuple[list[float], list[float]]:
        return self._world.streams["ran_s"].tolist(), self._world.streams["runnable_s"].tolist()

    def _tally(self) -> Tally:
        late, excess = np.zeros(len(CLASSES)), np.zeros(len(CLASSES))
        judge(self._world, late, excess)
        before, self._counted, cores = self._counted, self._counters(), self.scenario.cores
        served = [
            (ran_s - had_run_s) / min(runnable_s - was_runnable_s, cores)
            for managed, had_run_s, was_runnable_s, ran_s, runnable_s in zip(
                self._managed, *before, *self._counted, strict=True
            )
            if managed and runnable_s > was_runnable_s
        ]
        return Tally(late.tolist(), excess.tolist(), self.snapshot.busy_cores / cores, served)
