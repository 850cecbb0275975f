"""Searches the constants of the teacher, from those that it has."""

import argparse

import numpy as np

from bench.intervals import Samples
from bench.twin.evolution import evolve
from dbsched_training.teacher import Constants, Teacher
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario

PUSH = 0.25
WIDER = {"oltp": 0.6, "vector": 0.6, "background": 0.6, "no_slo": 0.6, "shares_weight": 0.6}
WIDER |= {"urgent_queue": 0.4, "slow_queue": 0.4, "cap": 0.5, "squeeze": 0.5}


def _play(constants: Samples, scenario: Scenario) -> float:
    return run(scenario, Teacher(Constants(*constants.tolist()))).weighted_violation_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=30)
    generations = parser.parse_args().generations
    pushes = np.array([WIDER.get(name, PUSH) for name in Constants._fields])
    for constants in evolve(_play, np.array(Constants()), pushes, generations):
        print(Constants(*constants.round(2).tolist()), flush=True)


if __name__ == "__main__":
    main()
