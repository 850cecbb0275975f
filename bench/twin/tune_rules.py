"""Searches the constants of `rules`, from those that it has.

The yardstick for a model is the best `rules` that we can make. The ranges hold only what is safe on
a real node: the classes stay in order, and protection rises within seconds and fades over many.
"""

import argparse

import numpy as np

from bench.intervals import Samples
from bench.twin.evolution import evolve
from dbsched_control.policies.guard import MOST_SAFE_LIFT
from dbsched_control.tuning import Tuning
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario

STEPS = (1.0, 30.0)
"""Each class's priority over that of the next."""
RANGES = {
    "protect_above": (0.15, 0.8),
    "relax_below": (0.03, 0.15),
    "protect_per_s": (0.1, 1.0),
    "relax_per_s": (0.003, 0.05),
    "blind_wait_ratio": (0.2, 2.0),
    "sighted_wait_ratio": (0.5, 8.0),
    "fairness": (0.05, 1.0),
    # The score would have caps later still, but a lasting breach must be answered.
    "cap_above": (0.6, 1.5),
    "squeeze_per_s": (0.02, 0.5),
    "release_per_s": (0.01, 0.2),
    "lift": (1, MOST_SAFE_LIFT),
}
PUSH = 0.5
"""In the logarithm of each constant."""


def tuning_of(logs: Samples) -> Tuning:
    values = np.exp(logs).clip(*np.transpose([STEPS] * 3 + list(RANGES.values())))
    oltp, vector, olap = (_rounded(values[rank:3].prod()) for rank in range(3))
    named = dict(zip(RANGES, map(_rounded, values[3:]), strict=True))
    return Tuning((oltp, vector, olap, 1.0), lift=round(named.pop("lift")), **named)


def _play(logs: Samples, scenario: Scenario) -> float:
    return run(scenario, "rules", tuning_of(logs)).weighted_violation_rate


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=20)
    generations, tuning = parser.parse_args().generations, Tuning()
    steps = np.divide(tuning.priority[:-1], tuning.priority[1:])
    start = np.log([*steps, *(getattr(tuning, name) for name in RANGES)])
    for logs in evolve(_play, start, np.full(len(start), PUSH), generations):
        print(tuning_of(logs), flush=True)


if __name__ == "__main__":
    main()
