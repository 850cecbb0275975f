from dataclasses import replace

import numpy as np
import pytest

from dbsched_api.classes import CLASSES
from dbsched_control.controller import Controller
from dbsched_control.model.graph import MAX_VERTICES, NEIGHBOURS, build_graph
from dbsched_control.model.observation import (
    EDGE_FEATURES,
    GROUP_FEATURES,
    NODE_FEATURES,
    STATE_FEATURES,
)
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.snapshot import DemotionLimit
from tests.control.builders import OLAP, OLTP, Task, Workload, snapshot

INSTANCE = Workload(
    "db",
    OLTP,
    [
        Task(1, OLTP),
        Task(2, OLTP, blocked_by=(3,)),
        Task(3, OLAP, 0.05, parent=1),
        Task(4, OLAP, 0.9, 0.1, leader=3),
    ],
    p99_over_slo=0.5,
)


def observe(state):
    return Hdrl().observe(Controller().sense(state))


def graph_of(state, last=None):
    return build_graph(Controller().sense(state).stats, last)


def edge(graph, source_tid, target_tid):
    source, target = graph.keys.searchsorted([source_tid, target_tid])
    [row] = ((graph.edge_index[0] == source) & (graph.edge_index[1] == target)).nonzero()[0]
    return dict(zip(EDGE_FEATURES, graph.edges[row], strict=True))


def feature(observation, node, name):
    return observation.nodes[node, NODE_FEATURES.index(name)]


@pytest.mark.parametrize("state", [snapshot(), snapshot(INSTANCE)], ids=["empty", "instance"])
def test_features_match_their_names(state):
    observation = observe(state)
    assert observation.state.shape == (len(STATE_FEATURES),)
    assert observation.groups.shape == (len(observation.group_rank), len(GROUP_FEATURES))
    assert observation.nodes.shape == (len(observation.node_rank), len(NODE_FEATURES))
    assert observation.edges.shape == (observation.edge_index.shape[1], len(EDGE_FEATURES))


def test_locks_parallel_workers_and_the_run_queue_each_give_edges():
    graph = graph_of(snapshot(INSTANCE))
    assert edge(graph, 2, 3)["contention"] == edge(graph, 2, 3)["workflow"] == 1
    assert edge(graph, 3, 2)["workflow"] == 0
    assert edge(graph, 4, 3)["workflow"] == 1
    assert 0 < edge(graph, 3, 4)["contention"] < edge(graph, 4, 4)["contention"] < 1


def test_an_edge_that_lasts_gains_persistence():
    graph = None
    for _ in range(30):
        graph = graph_of(snapshot(INSTANCE), graph)
    tasks = [*INSTANCE.tasks, Task(5, OLTP, blocked_by=(3,))]
    graph = graph_of(snapshot(replace(INSTANCE, tasks=tasks)), graph)
    assert edge(graph, 2, 3)["persistence"] > 0.9
    assert edge(graph, 5, 3)["persistence"] == pytest.approx(0.1)


def test_what_was_not_measured_is_masked():
    state = snapshot(INSTANCE)
    assert feature(observe(state), 0, "io_known") == 0
    measured = replace(state, tasks=replace(state.tasks, io_bytes_per_s=np.zeros(4, np.float32)))
    assert feature(observe(measured), 0, "io_known") == 1


def test_slower_averages_remember_longer():
    controller, policy = Controller(), Hdrl()
    for second in range(20):
        tasks = [Task(1, OLTP, 1.0 if second == 0 else 0.0)]
        observation = policy.observe(
            controller.sense(snapshot(Workload("db", OLTP, tasks), time_s=second))
        )
    averages = [feature(observation, 0, f"usage_{decay}") for decay in (0.9, 0.99, 0.999)]
    assert feature(observation, 0, "usage") == 0 < averages[0] < averages[1] < averages[2]


def test_ten_thousand_tasks_become_a_small_graph_in_which_a_blocker_stays_itself():
    def task(tid):
        work_class, demotion_limit = CLASSES[tid % 4], DemotionLimit(tid % 3)
        blockers = (7,) if 100 < tid < 200 else ()
        return Task(
            tid, work_class, 0.3 * (tid % 10 == 0), 0.02, demotion_limit, blocked_by=blockers
        )

    pods = [
        Workload(f"pod{index}", OLTP, [task(200 * index + n + 1) for n in range(200)])
        for index in range(50)
    ]
    graph = graph_of(snapshot(*pods, cores=512))
    assert 7 in graph.keys
    assert len(graph.keys) <= MAX_VERTICES
    assert np.bincount(graph.edge_index[1]).max() == NEIGHBOURS + 1
    assert (graph.edge_index[0] == graph.edge_index[1]).sum() == len(graph.keys)
