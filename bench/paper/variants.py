"""HDRL with a part taken away (Table 2), or with other reward weights (the frontier)."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.paper.detectors import detector
from bench.paper.scenes import WAITERS, Watching
from dbsched_control.allocation import Allocation
from dbsched_control.model.observation import Observation
from dbsched_control.model.observer import Observer
from dbsched_control.signals import Signals


@dataclass(frozen=True)
class Variant:
    changes: dict[str, Any] = field(default_factory=dict)
    """To the training's configuration."""
    graph: bool = True
    detector: str | None = None
    """Without the graph, a node learns only how many others this says depend on it."""
    meta_controller: bool = True
    by_class: bool = True
    """If not, one sub-controller serves every class."""

    def new_observer(self) -> Observer:
        return Observer() if self.graph and self.meta_controller else _Lacking(self)


class _Lacking(Watching):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self._variant = variant

    def observe(
        self, signals: Signals, rules: Allocation, move: int = 0, meta_due: bool = True
    ) -> Observation:
        seen, variant = super().observe(signals, rules, move, meta_due), self._variant
        if not variant.graph:
            seen = self._without_graph(seen)
        if not variant.meta_controller:
            seen = replace(seen, move_mask=np.arange(len(seen.move_mask)) == 0)
        if not variant.by_class:
            seen = replace(seen, group_rank=0 * seen.group_rank, node_rank=0 * seen.node_rank)
        return seen

    def _without_graph(self, seen: Observation) -> Observation:
        scene, loops = self.scene, seen.edge_index[0] == seen.edge_index[1]
        nodes = scene.nodes.copy()
        if self._variant.detector:
            awaited = scene.pairs[1, detector(self._variant.detector)(scene)]
            nodes[:, WAITERS] = np.log1p(np.bincount(awaited, minlength=len(nodes))) / 2
        return replace(
            seen,
            nodes=nodes,
            edge_index=seen.edge_index[:, loops],
            edges=seen.edges[loops],
            candidates=seen.candidates[:, :0],
        )


def _weighted(slo: float, utilisation: float, fairness: float, stability: float) -> Variant:
    weights = {"slo": slo, "utilisation": utilisation, "fairness": fairness, "stability": stability}
    return Variant({"reward": weights})


HDRL, FLAT = "HDRL", "Flat RL"
ABLATIONS = {
    HDRL: Variant(),
    "No GNN: correlation": Variant(graph=False, detector="Correlation"),
    "No GNN: rule": Variant(graph=False, detector="Rule"),
    "No GNN: linear regression": Variant(graph=False, detector="Linear regression"),
    "No GNN: decision tree": Variant(graph=False, detector="Decision tree"),
    "No meta-learning": Variant({"maml_updates": 0}),
    "No curiosity": Variant({"curiosity": 0}),
    "No hierarchy": Variant({"ppo_epochs": 0}, meta_controller=False),
    FLAT: Variant(
        {"ppo_epochs": 0, "maml_updates": 0, "curiosity": 0},
        graph=False,
        meta_controller=False,
        by_class=False,
    ),
}
FRONTIER = {
    "0.7, 0.1, 0.1, 0.1": _weighted(0.7, 0.1, 0.1, 0.1),
    "0.4, 0.3, 0.2, 0.1": _weighted(0.4, 0.3, 0.2, 0.1),
    "0.1, 0.7, 0.1, 0.1": _weighted(0.1, 0.7, 0.1, 0.1),
}
"""By the weights of SLO, utilisation, fairness and stability. The second is the paper's choice."""
