"""How often a model gives way to `rules`: on nodes like those that it knows, and on others."""

import argparse
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Observation
from dbsched_control.model.onnx import OnnxModel, load
from dbsched_training.twin.families import Family, families
from dbsched_training.twin.run import run


def _alone(pod: str, **workload: Any) -> Family:
    neighbour = {"like": "batch", "workloads": [{"like": "busy"}]}
    pods = [{"like": pod, "request": 0.5, "workloads": [workload]}, neighbour]
    return Family(pod, {"cores": 4, "duration_s": 60, "pods": pods})


STRANGE = {
    "searches at three times what the node can serve": _alone("milvus", like="searches", load=3),
    "searches that queue for locks": _alone(
        "postgresql", like="searches", load=0.6, lock_share=1, sessions_per_core=12
    ),
}
OVERLOADED = {
    "a hundred runnable reports a core": _alone(
        "clickhouse", like="busy", work_class="olap", sessions_per_core=100
    ),
}
"""Not strange to a model that has trained on overload."""


class _Watched:
    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self.uncertain: list[bool] = []

    def act(self, observation: Observation) -> Answer:
        answer = self._model.act(observation)
        self.uncertain.append(answer.uncertain)
        return answer


def uncertain_share(model: OnnxModel, pool: Sequence[Family], draws: int) -> float:
    watched = _Watched(model)
    for family in pool:
        for seed in range(draws):
            run(family.draw(seed), watched)
    return fmean(watched.uncertain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="hdrl")
    model = load(parser.parse_args().model)
    pools = {"the test families": families("test")}
    pools |= {name: (family,) for name, family in (OVERLOADED | STRANGE).items()}
    print("| Load | Ticks on which the model is uncertain |\n|---|---|")
    for name, pool in pools.items():
        print(f"| {name} | {uncertain_share(model, pool, draws=3):.1%} |")


if __name__ == "__main__":
    main()
