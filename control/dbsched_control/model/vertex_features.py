"""The features of the graph's vertices, in the order of `NODE_FEATURES`."""

import numpy as np

from dbsched_control.model.graph import Graph
from dbsched_control.model.observation import NODE_FEATURES
from dbsched_control.plan import PriorityLevel
from dbsched_control.signals.groups import RANKS, GroupStats
from dbsched_control.snapshot import Activity, DemotionLimit, Floats, Ints, align

DECAYS = np.repeat(np.array([0.9, 0.99, 0.999], np.float32), 2)

_RATES = slice(0, NODE_FEATURES.index("wakeups"))
_GAUGES = slice(_RATES.stop, NODE_FEATURES.index("wakeups_known"))
_GAUGE_UNITS = np.array([10.0, 0.1, 0.01, 1e6], np.float32)
"""What counts as little: wake-ups a second, a statement's seconds, memory share, bytes a second."""
_ACTIVITY = np.array(
    [
        [
            activity is not Activity.UNKNOWN,
            activity is Activity.ACTIVE,
            activity is Activity.IO_WAIT,
            activity is Activity.LOCK_WAIT,
            activity >= Activity.LWLOCK_WAIT,
        ]
        for activity in Activity
    ],
    np.float32,
)
_DEMOTION_LIMIT = np.eye(len(DemotionLimit), dtype=np.float32)[:, DemotionLimit.WRITER :]
_CLASS = np.eye(len(RANKS), dtype=np.float32)


class VertexFeatures:
    """Keeps moving averages by task, so that they survive a task's move between vertices."""

    def __init__(self) -> None:
        self._tids: Ints = np.empty(0, np.int64)
        self._averages: Floats = np.empty((0, len(DECAYS)), np.float32)

    def build(self, stats: GroupStats, graph: Graph, levels: Ints) -> Floats:
        snapshot, tasks = stats.snapshot, stats.snapshot.tasks
        if not len(tasks):
            return np.empty((0, len(NODE_FEATURES)), np.float32)
        # A row for each feature: numpy is several times faster along the long side.
        rates = np.fmax(np.array([tasks.usage_cores, tasks.wait_cores]), 0)
        now = np.concatenate([rates] * 3)
        averages = align(self._tids, self._averages, tasks.tid, now.T).T
        averages = now + (averages - now) * DECAYS[:, None] ** stats.elapsed_s
        # An idle task's would otherwise stay subnormal for ever, and arithmetic on those is slow.
        averages *= averages > 1e-20
        self._tids, self._averages = tasks.tid, averages.T
        gauges = np.array(
            [tasks.wakeups_per_s, tasks.statement_s, tasks.memory_share, tasks.io_bytes_per_s]
        )
        known = ~np.isnan(gauges)
        activity = _ACTIVITY.T.take(tasks.activity, axis=1)
        by_task = np.concatenate([rates, averages, np.fmax(gauges, 0), known, activity])

        # Rates add up over a super-vertex's tasks; the rest is averaged over those that have it.
        members = np.bincount(graph.task_vertex)
        order = graph.task_vertex.astype(np.int16).argsort(kind="stable")
        starts = members.cumsum() - members
        summed = np.add.reduceat(by_task.take(order, axis=1), starts, axis=1).T
        flags = summed[:, _GAUGES.stop :]
        means = summed[:, _GAUGES] / np.maximum(flags[:, : len(_GAUGE_UNITS)], 1)
        first = graph.first_task
        waiters = np.bincount(graph.task_vertex[snapshot.blocks[:, 1]], minlength=len(members))
        slo_s = np.array([group.slo_s or np.inf for group in stats.groups])
        own = [
            np.log1p(10 * means[:, 1] / slo_s[stats.task_group[first]]) / 3,
            levels[first] / -PriorityLevel.IDLE,
            np.log1p(waiters) / 2,
            np.log(members) / 5,
        ]
        features: Floats = np.concatenate(
            [
                np.log1p(10 * summed[:, _RATES]) / 3,
                np.log1p(means / _GAUGE_UNITS) / 5,
                flags / members[:, None],
                _DEMOTION_LIMIT[tasks.demotion_limit[first]],
                _CLASS[tasks.rank[first]],
                np.array(own).T,
            ],
            axis=1,
            dtype=np.float32,
        )
        return np.minimum(features, 4, out=features)
