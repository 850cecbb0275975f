"""HDRL with a part taken away (Table 2), or with other reward weights (the frontier)."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.paper.detectors import detector
from bench.paper.flat import divided_by_shares
from bench.paper.scenes import WAITERS, Watching
from dbsched_control.allocation import Allocation
from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Model, Observation
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals


@dataclass(frozen=True)
class Variant:
    changes: dict[str, Any] = field(default_factory=dict)
    """To the configuration of fine-tuning."""
    seed: int = 1
    imitates: bool = True
    fine_tunes: bool = True
    graph: bool = True
    detector: str | None = None
    """Without the graph, a node learns only how many others this says depend on it."""
    meta_controller: bool = True
    by_class: bool = True
    """If not, one sub-controller serves every class."""
    learned_order: bool = True
    """If not, statements run in the order of `rules`, and with its lift."""

    def new_policy(self, model: Model | None = None) -> Hdrl:
        return _Lacking(self, model)


class _Lacking(Hdrl):
    def __init__(self, variant: Variant, model: Model | None) -> None:
        self._variant, self._watching = variant, Watching()
        super().__init__(model, self._watching if variant.detector else None)

    def observe(self, signals: Signals) -> Observation:
        seen = super().observe(signals)
        if not self._variant.graph:
            seen = self._without_graph(seen)
        if not self._variant.meta_controller:
            seen = replace(seen, move_mask=np.arange(len(seen.move_mask)) == 0)
        return seen

    def wanted(self, signals: Signals, answer: Answer) -> Allocation:
        wanted = super().wanted(signals, answer)
        if not self._variant.meta_controller:
            wanted = divided_by_shares(wanted, signals, answer)
        if not self._variant.learned_order:
            wanted = replace(wanted, rankings=Rules().allocate(signals).rankings)
        return wanted

    def _without_graph(self, seen: Observation) -> Observation:
        nodes, loops = seen.nodes.copy(), seen.edge_index[0] == seen.edge_index[1]
        nodes[:, WAITERS] = 0
        if self._variant.detector:
            scene = self._watching.scene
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


HDRL, AGAIN, FLAT = "HDRL", "HDRL, from another seed", "Flat RL"
ABLATIONS = {
    HDRL: Variant(),
    "No imitation": Variant(imitates=False),
    "Imitation only": Variant(fine_tunes=False),
    "No learned order": Variant(learned_order=False),
    AGAIN: Variant(seed=2),
    "No hierarchy": Variant({"ppo_epochs": 0}, meta_controller=False),
    FLAT: Variant(
        {"ppo_epochs": 0, "maml_updates": 0, "curiosity": 0},
        graph=False,
        meta_controller=False,
        by_class=False,
    ),
    "No GNN: correlation": Variant(graph=False, detector="Correlation"),
    "No GNN: rule": Variant(graph=False, detector="Rule"),
    "No GNN: linear regression": Variant(graph=False, detector="Linear regression"),
    "No GNN: decision tree": Variant(graph=False, detector="Decision tree"),
    "No meta-learning": Variant({"maml_updates": 0}),
    "No curiosity": Variant({"curiosity": 0}),
}
FRONTIER = {
    "0.4, 0.3, 0.2, 0.1": _weighted(0.4, 0.3, 0.2, 0.1),
    "0.1, 0.7, 0.1, 0.1": _weighted(0.1, 0.7, 0.1, 0.1),
}
"""By the weights of SLO, utilisation, fairness and stability. The first is the paper's choice."""
