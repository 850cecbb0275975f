"""Ways to tell which of a scene's pairs are dependencies. Each gives a score for every pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import precision_recall_curve
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor, nn

from bench.paper.play import TANGLED
from bench.paper.scenes import Scene, Solved, solved_scenes
from dbsched_api.bundle import WEIGHTS
from dbsched_control.model.observation import NODE_FEATURES
from dbsched_control.model.onnx import read
from dbsched_control.snapshot import Bools, Floats
from dbsched_training.config import Config
from dbsched_training.networks.attention import AttentionLayer
from dbsched_training.networks.hdrl import Hdrl, weights_from_bytes
from dbsched_training.networks.structure import StructureLearner

LESSONS = range(1000, 1020)
"""Seeds on which no detector is scored."""
_WIDTH, _UPDATES, _BATCH = 32, 800, 16

Scorer = Callable[[Scene], Floats]
Fit = Callable[[Sequence[Solved]], Scorer]


@dataclass(frozen=True)
class Detector:
    score: Scorer
    threshold: float

    def __call__(self, scene: Scene) -> Bools:
        return self.score(scene) >= self.threshold if scene.pairs.size else np.zeros(0, np.bool_)


@cache
def scenes(seed: int) -> list[Solved]:
    return list(solved_scenes(TANGLED.draw(seed)))


@cache
def detector(name: str, seeds: range = LESSONS) -> Detector:
    """Fitted to the lessons, with the threshold that gives the best F1 on them."""
    lessons = [solved for seed in seeds for solved in scenes(seed)]
    score = DETECTORS[name](lessons)
    scores = np.concatenate([score(each.scene) for each in lessons])
    precision, recall, thresholds = precision_recall_curve(_truths(lessons), scores)
    best = (precision * recall / (precision + recall + 1e-9))[:-1].argmax()
    return Detector(score, float(thresholds[best]))


def shipped_networks() -> Hdrl:
    networks = Hdrl(Config()).eval()
    networks.load(weights_from_bytes(read("hdrl").members[WEIGHTS]))
    return networks


def _correlation(scene: Scene) -> Floats:
    """Of the two nodes' recent use of the CPU, whatever its sign."""
    centred = scene.usage - scene.usage.mean(1, keepdims=True)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6)
    scores: Floats = np.abs(unit[scene.pairs].prod(0).sum(1))
    return scores


def _rule(scene: Scene) -> Floats:
    """One that waits for a lock depends on one that is in a statement, most of all a writer's."""
    column = dict(zip(NODE_FEATURES, scene.nodes.T, strict=True))
    waits = np.minimum(column["lock_wait"] + column["lwlock_wait"], 1)
    holds = (column["active"] + column["io_wait"] + waits / 2) * (1 + column["writer"])
    scores: Floats = waits[scene.pairs[0]] * holds[scene.pairs[1]]
    return scores


def _regression(new_model: Callable[[], Any]) -> Fit:
    def features(scene: Scene) -> Floats:
        one, other = scene.nodes[scene.pairs]
        return np.column_stack([one, other, np.abs(one - other), _correlation(scene)])

    def fit(lessons: Sequence[Solved]) -> Scorer:
        rows = np.concatenate([features(each.scene) for each in lessons])
        model = new_model().fit(rows, _truths(lessons))
        return lambda scene: model.predict(features(scene))

    return fit


class _Linker(nn.Module):
    """Our attention layers over all of a container's pairs, and then our structure learner."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(len(NODE_FEATURES), _WIDTH)
        self.layers = nn.ModuleList(AttentionLayer(_WIDTH, 1) for _ in range(2))
        self.judge = StructureLearner(_WIDTH, _WIDTH)

    def forward(self, some: Sequence[Scene]) -> Tensor:
        firsts = np.cumsum([0, *(len(scene.nodes) for scene in some)])
        pairs = torch.tensor(np.hstack([s.pairs + at for s, at in zip(some, firsts, strict=False)]))
        links = torch.tensor(np.concatenate(list(map(_correlation, some))))
        nodes = self.embed(torch.tensor(np.concatenate([scene.nodes for scene in some]))).relu()
        for layer in self.layers:
            nodes = layer(nodes, pairs, links[:, None], 0 * links)
        logits: Tensor = self.judge(nodes, pairs)
        return logits


def _taught_gnn(lessons: Sequence[Solved]) -> Scorer:
    torch.manual_seed(0)
    linker = _Linker()
    optimiser = torch.optim.Adam(linker.parameters(), 3e-3)
    for rows in torch.randint(len(lessons), (_UPDATES, _BATCH)).tolist():
        some = [lessons[row] for row in rows]
        logits, truths = linker([each.scene for each in some]), torch.tensor(_truths(some)).float()
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(logits, truths))
        optimiser.step()
    return lambda scene: linker([scene]).detach().numpy()


def _shipped_gnn(_: Sequence[Solved]) -> Scorer:
    encoder = shipped_networks().encoder.requires_grad_(False)
    return lambda scene: encoder.structure(
        encoder.scale_nodes(torch.tensor(scene.nodes)), torch.tensor(scene.pairs)
    ).numpy()


def _truths(some: Sequence[Solved]) -> Bools:
    return np.concatenate([each.truth for each in some])


DETECTORS: dict[str, Fit] = {
    "GNN, taught the true edges": _taught_gnn,
    "GNN of `hdrl`, taught by reward alone": _shipped_gnn,
    "Correlation": lambda _: _correlation,
    "Rule": lambda _: _rule,
    "Linear regression": _regression(LinearRegression),
    "Decision tree": _regression(
        lambda: DecisionTreeRegressor(max_depth=12, min_samples_leaf=20, random_state=0)
    ),
}
