"""Schedulers beside `rules` on the same scenarios: by family, over seeds, with 95% intervals."""

import argparse
import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np

from bench.intervals import Samples, change, geometric_change, interval
from bench.twin import foresight
from dbsched_control.model.onnx import load
from dbsched_training.teacher import Teacher
from dbsched_training.twin.evaluation import evaluate
from dbsched_training.twin.families import Split, families
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario

UNCONTENDED = "uncontended"


def _player(name: str) -> Callable[[Scenario], Outcomes]:
    match name:
        case "foresight":
            return foresight.play
        case "teacher":
            return partial(run, scheduler=Teacher())
        case "rules" | "kernel":
            return partial(run, scheduler=name)
    return partial(run, scheduler=load(name))


def rates(name: str, split: Split, seed: int) -> dict[str, float]:
    """The weighted violation rate of each family."""
    scores = evaluate(_player(name), families(split), seed).families
    return {family: score.weighted_violation_rate for family, score in scores.items()}


def _cell(ours: Samples, theirs: Samples) -> str:
    cell = f"{ours.mean():.2%}"
    return (
        "{} ({:+.0%} ± {:.0%})".format(cell, *change(ours, theirs)) if ours is not theirs else cell
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="hdrl, teacher, kernel, foresight or a bundle")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--split", choices=get_args(Split), default="test")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    names, tables = ["rules", *(options.models or ["hdrl"])], []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in names:
            by_seed = pool.map(partial(rates, name, options.split), range(options.seeds), 1)
            tables.append({key: np.array([each[key] for each in by_seed]) for key in by_seed[0]})
    print("| Family |", " | ".join(names), "|\n|---" + "|---" * len(names) + "|")
    for family, rules in tables[0].items():
        print(f"| `{family}` |", " | ".join(_cell(each[family], rules) for each in tables), "|")
    means = [np.mean(list(table.values()), axis=0) for table in tables]
    print(
        "| Mean |", " | ".join(f"{each.mean():.2%} ± {interval(each):.2%}" for each in means), "|"
    )
    contended = [np.array([t[key] for key in t if key != UNCONTENDED]) for t in tables]
    for at, name in enumerate(names):
        for other in range(at):
            mean, low, high = geometric_change(contended[at], contended[other])
            print(
                f"{name} against {names[other]}, by the geometric mean of the contended families: "
                f"{mean:+.1%} ({low:+.1%} to {high:+.1%})"
            )


if __name__ == "__main__":
    main()
