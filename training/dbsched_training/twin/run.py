"""Run a scenario from start to end under one scheduler."""

from collections.abc import Iterator
from typing import Literal

from dbsched_control.controller import Controller
from dbsched_control.model.observation import Model
from dbsched_control.policies import Policy
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_control.tuning import Tuning
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.reward import Tally
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

Scheduler = Literal["kernel", "rules"] | Model


def run(scenario: Scenario, scheduler: Scheduler, tuning: Tuning | None = None) -> Outcomes:
    """Play a scenario under the kernel alone, under `rules`, or under `hdrl` with a model."""
    simulator = Simulator(scenario)
    policy: Policy = Rules() if isinstance(scheduler, str) else Hdrl(scheduler)
    for _ in ticks(simulator, None if scheduler == "kernel" else policy, tuning):
        pass
    return simulator.outcomes()


def ticks(
    simulator: Simulator, policy: Policy | None, tuning: Tuning | None = None
) -> Iterator[Tally]:
    """Each second, up to the scenario's end. With no policy, the kernel is alone."""
    controller = Controller(tuning)
    yield simulator.tick()
    while not simulator.finished:
        if policy:
            simulator.apply(controller.tick(simulator.snapshot, policy).plan)
        yield simulator.tick(controller.react if policy else None)
