"""A policy is shown what an agent could see, and no more."""

import numpy as np
import pytest

from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Activity, DemotionLimit
from dbsched_training.twin.simulator import Simulator
from tests.twin.builders import busy, held, node, pod, snapshots, work

pytestmark = pytest.mark.slow
OLTP, OLAP = WorkClass.OLTP, WorkClass.OLAP
NO_SENSOR = {"statements": False}


def last(scenario):
    return list(snapshots(scenario))[-1]


def test_an_unmanaged_pod_shows_only_in_the_nodes_total():
    snapshot = last(node(pod("db", work()), pod("stranger", busy(), managed=False)))
    assert [each.uid for each in snapshot.pods] == ["db"]
    assert snapshot.tasks.usage_cores.sum() < 0.5
    assert snapshot.busy_cores == pytest.approx(1)


@pytest.mark.parametrize("statements", [False, True])
def test_the_wait_for_a_session_is_hidden(statements):
    scenario = node(pod("db", work("oltp", 1.5, 0.01, 1)), senses={"statements": statements})
    assert last(scenario).pods[0].latency[OLTP].mean_s == pytest.approx(0.01, rel=0.01)
    assert held(scenario).classes[OLTP].p99_s > 5


def test_without_the_sensor_a_p99_is_a_noisy_estimate():
    scenario = node(pod("db", work(spread=0.8)), duration_s=120, senses=NO_SENSOR)
    seen_s = np.array([each.pods[0].latency[OLTP].p99_s for each in snapshots(scenario)])
    assert np.median(seen_s) == pytest.approx(held(scenario).classes[OLTP].p99_s, rel=0.2)
    assert seen_s.std() > 0.1 * seen_s.mean()


def test_a_query_log_is_seconds_late_and_no_source_gives_nothing():
    pods = [pod(source, work(load=0.1), latency_source=source) for source in ("log", "none")]
    seen = [each.pods for each in snapshots(node(*pods, senses=NO_SENSOR))]
    assert max(log.latency[OLTP].age_s for log, _ in seen if log.latency) > 6
    assert not seen[5][0].latency
    assert not any(none.latency for _, none in seen)


def test_lock_chains_are_reported_truly_and_only_with_sight_of_locks():
    def waits(sight):
        load = busy("oltp", 12, lock_share=1, chain_share=0.8, steps=2)
        simulator = Simulator(node(pod("db", load, hot_rows=4, sight=sight)))
        for _ in range(30):
            simulator.tick()
            seen = simulator.snapshot.tasks.tid[simulator.snapshot.blocks]
            yield seen.tolist(), simulator.true_edges()["lock"].tolist()

    assert all(seen == true for seen, true in waits("locks"))
    assert any({a for a, _ in true} & {b for _, b in true} for _, true in waits("locks"))
    assert all(true and not seen for seen, true in waits("names"))


def test_nothing_in_a_blind_pod_is_classed_or_movable():
    tasks = last(node(pod("db", work(), busy("olap"), sight="blind"))).tasks
    assert set(tasks.rank) == {OLTP.rank}
    assert set(tasks.demotion_limit) == {DemotionLimit.FIXED}
    assert set(tasks.activity) == {Activity.UNKNOWN}


def test_a_statement_classed_by_running_time_passes_for_urgent_at_first():
    report = work("olap", None, 5.0, 1, classed_by="running_time")
    seen = snapshots(node(pod("db", report, work_class="oltp"), duration_s=4, senses=NO_SENSOR))
    ranks = [snapshot.tasks.rank[-1] for snapshot in seen]
    assert (ranks[0], ranks[-1]) == (OLTP.rank, OLAP.rank)


def test_a_replaced_session_has_a_tid_that_was_never_used():
    seen = snapshots(node(pod("db", work(sessions_per_core=1, session_operations=10))))
    assert len({snapshot.tasks.tid[-1] for snapshot in seen}) == 30


def test_what_a_node_cannot_measure_is_unknown_and_not_zero():
    tasks = last(node(pod("db", work()), senses={"wait_cores": False})).tasks
    assert np.isnan(tasks.wait_cores).all()
    assert not np.isnan(tasks.usage_cores).any()
