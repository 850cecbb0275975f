"""Weights, quotas and thread priorities do in the twin what the kernel documents."""

import pytest

from dbsched_api.classes import WorkClass
from dbsched_control.plan import ATTRIBUTES, Plan, PriorityLevel, Reason, Setting, ThreadSetting
from dbsched_training.twin.run import run
from tests.twin.builders import busy, cores_by_pod, demote, held, node, pod, snapshots, work

pytestmark = pytest.mark.slow
OLTP, OLAP = WorkClass.OLTP, WorkClass.OLAP


def setting(value):
    return Setting(value, Reason.SHARE)


@pytest.mark.parametrize("cores", [1, 2, 8])
def test_pods_share_by_weight_however_many_threads_they_have(cores):
    heavy = pod("heavy", busy(sessions_per_core=2), request=0.3)
    light = pod("light", busy(sessions_per_core=6), request=0.1)
    used = cores_by_pod(held(node(heavy, light, cores=cores, duration_s=12)))
    assert used == pytest.approx({"heavy": 0.75 * cores, "light": 0.25 * cores}, rel=0.05)


def test_a_weight_ranks_siblings_and_takes_nothing_from_another_tier():
    scenario = node(pod("a", busy()), pod("b", busy()), pod("g", busy(), tier="Guaranteed"))
    plan = Plan(weights={"a": setting(9000), "b": setting(1000)})
    used = cores_by_pod(held(scenario, lambda _: plan))
    assert used == pytest.approx({"a": 0.6, "b": 0.2 / 3, "g": 1 / 3}, rel=0.02)


def test_what_a_heavy_pod_leaves_goes_to_the_lightest():
    scenario = node(pod("db", work(), request=1), pod("job", busy(), tier="BestEffort"))
    outcomes = held(scenario)
    assert outcomes.utilisation == pytest.approx(1)
    assert cores_by_pod(outcomes)["job"] == pytest.approx(0.7, rel=0.02)


def test_a_limit_holds_on_an_idle_node_and_shows_as_throttling():
    scenario = node(pod("job", busy(), limit=0.375), cores=4)
    assert cores_by_pod(held(scenario))["job"] == pytest.approx(1.5, rel=0.01)
    assert list(snapshots(scenario))[-1].containers[0].throttled_share == 1


def test_a_spent_quota_stalls_work_until_the_next_period():
    load = work("oltp", 0.05, 0.05, regular=True)
    served = held(node(pod("db", load, limit=0.2))).classes[OLTP]
    assert 0.11 < served.p50_s < 0.25  # 50 ms of work need three periods' 20 ms.


def test_a_cap_in_a_plan_is_a_quota():
    plan = Plan(quotas={"job": setting(0.25)})
    used = cores_by_pod(held(node(pod("job", busy()), cores=2), lambda _: plan))
    assert used["job"] == pytest.approx(0.25, rel=0.02)


@pytest.mark.parametrize("level", list(PriorityLevel))
def test_threads_share_by_the_weight_of_their_level(level):
    scenario = node(pod("db", busy("oltp"), busy("olap"), slow_statements="Ignore"))
    weight = ATTRIBUTES[level].weight
    used_cores = held(scenario, demote(OLAP, level)).classes[OLAP].usage_cores
    assert used_cores == pytest.approx(weight / (weight + 1024), rel=0.03)


def test_a_waking_thread_takes_the_cpu_from_an_idle_one_at_once():
    scenario = node(pod("db", work(load=0.05, regular=True), busy("olap", 4)))
    assert held(scenario).classes[OLTP].p50_s > 0.004
    demoted = held(scenario, demote(OLAP, PriorityLevel.IDLE)).classes[OLTP]
    assert demoted.p50_s == pytest.approx(0.002, rel=0.01)


def test_no_priority_protects_a_shared_quota_but_affinity_does():
    db = pod("db", work(load=0.05), busy("olap", 2), limit=0.375)
    scenario = node(db, cores=4)
    assert held(scenario, demote(OLAP, PriorityLevel.IDLE)).classes[OLTP].p99_s > 0.05
    confined = held(scenario, demote(OLAP, PriorityLevel.IDLE, (3,)))
    assert confined.classes[OLTP].p99_s < 0.01
    assert confined.classes[OLAP].usage_cores == pytest.approx(1, abs=0.05)


def test_demoting_a_lock_holder_harms_until_rules_lend_to_it():
    holder = work("olap", 0.02, 0.02, 1, regular=True, lock_share=1)
    db = pod("db", work(lock_share=0.2), holder, busy("olap", 24), slo_s={"oltp": 0.05})
    scenario = node(db, duration_s=60)
    careless = held(scenario, demote(OLAP, PriorityLevel.IDLE)).weighted_violation_rate
    assert careless > 0.2
    assert run(scenario, "rules").weighted_violation_rate < careless / 3


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (Plan(weights={"stranger": setting(100)}), "not a managed pod"),
        (Plan(weights={"db": setting(1)}), "not within 2 to 262144"),
        (Plan(quotas={"db": setting(0.001)}), "under 1 ms"),
        (Plan(threads={0: ThreadSetting(PriorityLevel.IDLE, (5,), Reason.YIELD)}), "affinity"),
    ],
)
def test_what_the_kernel_would_refuse_is_refused(plan, cause):
    scenario = node(pod("db", work()), pod("stranger", busy(), managed=False))
    with pytest.raises(ValueError, match=cause):
        held(scenario, lambda _: plan)
