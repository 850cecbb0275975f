"""On a family that no model has seen: 15 updates from a trained start, against 200 from scratch.

Neither imitates the teacher. Each is judged as its last update left it, on the same scenarios,
which none has learned from.
"""

import argparse
from pathlib import Path

import numpy as np

from bench.intervals import interval
from dbsched_api.bundle import WEIGHTS
from dbsched_control.model.onnx import read
from dbsched_training.collectors import Collect, collectors
from dbsched_training.config import ADAPTING, PRESETS, Config
from dbsched_training.networks.hdrl import Weights, weights_from_bytes
from dbsched_training.trainer import RunSpec, Trainer
from dbsched_training.twin.families import read_family

UNSEEN = [read_family(Path(__file__).with_name("search_tenants.yaml"))]
# What is meta-learned is the sub-controllers' start, so only their updates run.
SHARED = {"scenarios": 16, "validation_seeds": 48, "ppo_epochs": 0, "maml_updates": 0}


def _change(config: Config, seed: int, start: Weights | None, collect: Collect) -> float:
    """In the weighted violation rate, from that of `rules`."""
    config = config.changed(SHARED | {"validate_every": config.rounds})
    trainer = Trainer(RunSpec(config, seed, UNSEEN, UNSEEN, start), collect)
    while not trainer.finished:
        trainer.step()
    assert trainer.best is not None
    scores = trainer.best.validation.scores
    return scores["model"] / scores["rules"] - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="hdrl")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    start = weights_from_bytes(read(options.model).members[WEIGHTS])
    adapting, scratch = ADAPTING["default"], PRESETS["default"].changed({"imitation_share": 0})
    arms = {
        "15 updates from the model": (adapting.changed({"rounds": 1, "sac_updates": 15}), start),
        "200 updates from scratch": (scratch.changed({"rounds": 4, "sac_updates": 50}), None),
    }
    with collectors(options.workers) as collect:
        unchanged = _change(adapting.changed({"rounds": 1, "sac_updates": 0}), 0, start, collect)
        print("| Training | Violations against rules |\n|---|---|")
        print(f"| none: the model as it is | {unchanged:+.1%} |", flush=True)
        for name, (config, weights) in arms.items():
            changes = np.array([_change(config, n, weights, collect) for n in range(options.seeds)])
            print(f"| {name} | {changes.mean():+.1%} ± {interval(changes):.1%} |", flush=True)


if __name__ == "__main__":
    main()
