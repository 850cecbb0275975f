"""The paper's scenarios, and what a scheduler does in them."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.intervals import Samples
from dbsched_api.classes import VIOLATION_WEIGHTS, WorkClass
from dbsched_control.policies import Policy
from dbsched_training.twin.families import read_family
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.run import ticks
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

STEADY, SHIFT, TANGLED = (
    read_family(Path(__file__).with_name("scenarios") / f"{name}.yaml")
    for name in ("steady", "shift", "tangled")
)
DAY_S = 24 * 240
"""An hour passes in four minutes, which is long beside any queue's memory."""
_OLTP_WEIGHT = VIOLATION_WEIGHTS[WorkClass.OLTP] / sum(VIOLATION_WEIGHTS.values())

Scores = dict[str, list[float]]
"""Each figure, seed by seed."""


class Trace(NamedTuple):
    outcomes: Outcomes
    late: Samples
    """[seconds, classes]: parts of the weighted violation rate."""


class Scheduler(NamedTuple):
    """With no policy, the kernel alone."""

    new_policy: Callable[[], Policy] | None

    def play(self, scenario: Scenario) -> Trace:
        simulator = Simulator(scenario)
        policy = self.new_policy() if self.new_policy else None
        late = np.array([tally.late for tally in ticks(simulator, policy)])
        return Trace(simulator.outcomes(), late)

    def scores(self, seeds: int) -> Scores:
        return steady_scores([self.play(STEADY.draw(seed)).outcomes for seed in range(seeds)])

    def adaptation(self, seeds: int) -> Scores:
        shifts = [self.play(SHIFT.draw(seed)).late[:, 0] / _OLTP_WEIGHT for seed in range(seeds)]
        return {"adaptation_s": list(map(recovery_s, shifts))}


def recovery_s(late_by_second: Samples) -> float:
    """The load shifts after each third. This is the longer wait from a shift until OLTP is 99% on
    time for three seconds, or until the next shift."""
    bounds = [round(third * len(late_by_second) / 3) for third in (1, 2, 3)]
    return max(
        next((at for at in range(start, end) if late_by_second[at : at + 3].mean() <= 0.01), end)
        - start
        for start, end in pairwise(bounds)
    )


def steady_scores(runs: list[Outcomes]) -> Scores:
    return {
        "p99_ms": [1000 * run.classes[WorkClass.OLTP].p99_s for run in runs],
        "violations": [100 * run.weighted_violation_rate for run in runs],
        "utilisation": [100 * run.utilisation for run in runs],
        "fairness": [run.fairness for run in runs],
    }


def day() -> Scenario:
    """`SHIFT`'s mixes, with the peak from 9 to 17."""
    fields: dict[str, Any] = SHIFT.draw(0).model_dump() | {"duration_s": DAY_S}
    for workload in (each for pod in fields["pods"] for each in pod["workloads"]):
        night, peak, _ = workload["pattern"]["levels"]
        levels = [peak if 9 <= hour < 17 else night for hour in range(24)]
        workload["pattern"] |= {"period_s": DAY_S, "levels": levels}
    return Scenario.model_validate(fields)
