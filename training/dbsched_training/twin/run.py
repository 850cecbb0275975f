"""Run a scenario from start to end under one scheduler."""

from collections.abc import Callable, Iterator
from typing import Literal

from dbsched_control.controller import Controller
from dbsched_control.observation import Model
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.reward import Tally
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

Scheduler = Literal["kernel", "rules"] | Model


def run(
    scenario: Scenario, scheduler: Scheduler, new_controller: Callable[[], Controller] = Controller
) -> Outcomes:
    """Play a scenario under the kernel alone, under `rules`, or under a model and the guard."""
    simulator = Simulator(scenario)
    controller = None if scheduler == "kernel" else new_controller()
    for _ in ticks(simulator, controller, None if isinstance(scheduler, str) else scheduler):
        pass
    return simulator.outcomes()


def ticks(
    simulator: Simulator, controller: Controller | None, model: Model | None
) -> Iterator[Tally]:
    """Each second, up to the scenario's end. With no controller, the kernel is alone."""
    yield simulator.tick()
    while not simulator.finished:
        if controller:
            simulator.apply(controller.tick(simulator.snapshot, model).plan)
        yield simulator.tick(controller.react if controller else None)
