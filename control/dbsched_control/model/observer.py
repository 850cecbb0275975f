"""From signals to an `Observation`."""

import numpy as np

from dbsched_control.constraints.priorities import movable
from dbsched_control.model.answer import MOVES
from dbsched_control.model.graph import Graph, build_graph
from dbsched_control.model.observation import Observation
from dbsched_control.model.state_features import StateFeatures, group_features
from dbsched_control.model.vertex_features import VertexFeatures
from dbsched_control.signals import Signals


class Observer:
    """Keeps moving averages, so call it at most once a tick."""

    graph: Graph
    """That of the last observation."""

    def __init__(self) -> None:
        self._vertex_features, self._state_features = VertexFeatures(), StateFeatures()
        self._last_graph: Graph | None = None

    def observe(self, signals: Signals, move: int = 0, meta_due: bool = True) -> Observation:
        stats, snapshot = signals.stats, signals.snapshot
        graph = self.graph = self._last_graph = build_graph(stats, self._last_graph)
        levels = signals.last.levels.of(snapshot.tasks.tid)
        return Observation(
            state=self._state_features.build(signals),
            groups=group_features(signals),
            group_rank=np.array([group.rank for group in stats.groups], np.int64),
            nodes=self._vertex_features.build(stats, graph, levels),
            node_rank=snapshot.tasks.rank[graph.first_task],
            node_group=stats.task_group[graph.first_task],
            node_movable=movable(snapshot, signals)[graph.first_task],
            edge_index=graph.edge_index,
            edges=graph.edges,
            candidates=graph.candidates,
            move_mask=(MOVES[:, np.array(stats.entitlements) == 0] == 1).all(axis=1),
            move=move,
            meta_due=meta_due,
        )
