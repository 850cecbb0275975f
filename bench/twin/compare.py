"""Schedulers beside `rules` on the same scenarios: by family, over seeds, with 95% intervals."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np

from bench.intervals import Samples, change, interval
from bench.twin.foresight import Foresight
from dbsched_control.model.onnx import load
from dbsched_training.twin.evaluation import evaluate
from dbsched_training.twin.families import Split, families
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario


def _player(name: str, foresight: Foresight) -> Callable[[Scenario], Outcomes]:
    match name:
        case "foresight":
            return foresight.play
        case "rules" | "kernel":
            return partial(run, scheduler=name)
    return partial(run, scheduler=load(name))


def _rates(play: Callable[[Scenario], Outcomes], seeds: range, split: Split) -> dict[str, Samples]:
    rates: dict[str, list[float]] = {}
    for seed in seeds:
        result = evaluate(play, families(split), seed)
        for name, score in {**result.families, "all": result.overall}.items():
            rates.setdefault(name, []).append(score.weighted_violation_rate)
    return {name: np.array(each) for name, each in rates.items()}


def _cell(ours: Samples, theirs: Samples) -> str:
    cell = f"{ours.mean():.3%} ± {interval(ours):.3%}"
    return cell if ours is theirs else "{} ({:+.1%} ± {:.1%})".format(cell, *change(ours, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="hdrl, kernel, foresight or a bundle file")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--split", choices=get_args(Split), default="test")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    foresight = Foresight()
    players = {name: _player(name, foresight) for name in ("rules", *(options.models or ["hdrl"]))}
    columns = {
        name: _rates(play, range(options.seeds), options.split) for name, play in players.items()
    }
    print("| Family |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for family, rules in columns["rules"].items():
        cells = (_cell(column[family], rules) for column in columns.values())
        print(f"| {family} |", " | ".join(cells), "|")
    gains = foresight.gains
    for kind in sorted(gains, key=gains.__getitem__, reverse=True)[:5]:
        print(f"Foresight won {gains[kind] / sum(gains.values()):.0%} of its gain by: {kind}")


if __name__ == "__main__":
    main()
