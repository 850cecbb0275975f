"""Run a scenario from start to end under one scheduler."""

from collections.abc import Callable
from typing import Literal

from dbsched_control.controller import Controller
from dbsched_control.observation import Model
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

Scheduler = Literal["kernel", "rules"] | Model


def run(
    scenario: Scenario, scheduler: Scheduler, new_controller: Callable[[], Controller] = Controller
) -> Outcomes:
    """Play a scenario under the kernel alone, under `rules`, or under a model and the guard."""
    simulator = Simulator(scenario)
    controller = new_controller()
    model = None if isinstance(scheduler, str) else scheduler
    simulator.tick()
    while not simulator.finished:
        if scheduler != "kernel":
            simulator.apply(controller.tick(simulator.snapshot, model).plan)
        simulator.tick(controller.react)
    return simulator.outcomes()
