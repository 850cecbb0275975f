"""From signals to an `Observation`."""

import numpy as np

from dbsched_control.allocation import Allocation
from dbsched_control.constraints.budgets import MAX_STEP, ROUNDING
from dbsched_control.constraints.priorities import movable
from dbsched_control.model.graph import Graph, build_graph
from dbsched_control.model.observation import MOVES, Observation
from dbsched_control.model.state_features import StateFeatures, group_features
from dbsched_control.model.vertex_features import VertexFeatures
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import RANKS
from dbsched_control.snapshot import Bools, Floats


class Observer:
    """Keeps moving averages, so call it at most once a tick."""

    graph: Graph
    """That of the last observation."""

    def __init__(self) -> None:
        self._vertex_features, self._state_features = VertexFeatures(), StateFeatures()
        self._last_graph: Graph | None = None

    def observe(
        self, signals: Signals, rules: Allocation, move: int = 0, meta_due: bool = True
    ) -> Observation:
        stats, snapshot = signals.stats, signals.snapshot
        graph = self.graph = self._last_graph = build_graph(stats, self._last_graph)
        budgets, move_mask = _moves(signals, rules)
        levels = signals.last.levels.of(snapshot.tasks.tid)
        return Observation(
            state=self._state_features.build(signals, rules),
            groups=group_features(signals, rules),
            group_rank=np.array([group.rank for group in stats.groups], np.int64),
            nodes=self._vertex_features.build(stats, graph, levels),
            node_rank=snapshot.tasks.rank[graph.first_task],
            node_group=stats.task_group[graph.first_task],
            node_movable=movable(snapshot, signals)[graph.first_task],
            edge_index=graph.edge_index,
            edges=graph.edges,
            candidates=graph.candidates,
            budgets=budgets,
            move_mask=move_mask,
            move=move,
            meta_due=meta_due,
        )


def _moves(signals: Signals, rules: Allocation) -> tuple[Floats, Bools]:
    """The budgets that each move leads to, and which moves the constraints would let stand."""
    last, breached = signals.last.budgets, signals.classes.breached
    base = np.array(rules.budgets, np.float32)
    budgets = base + MOVES
    # Where `rules` itself is further than a step away, a move may not lengthen the way.
    step = max(MAX_STEP, *(abs(a - b) for a, b in zip(rules.budgets, last, strict=True)))
    least = [rules.budgets[r] if r in breached else signals.floors.by_class[r] for r in RANKS]
    fits = (
        (budgets >= np.array(least) - ROUNDING)
        & (np.abs(budgets - np.array(last)) <= step + ROUNDING)
        & ((base > 0) | (MOVES == 0))
    )
    mask: Bools = fits.all(axis=1)
    mask[0] = True
    return budgets, mask
