"""Caps: only on a pod that competes for the victim's CPUs, as one pod, and while they help."""

from dataclasses import replace

import pytest

from dbsched_control.controller import Controller
from dbsched_control.snapshot import QosClass
from tests.control.builders import (
    BACKGROUND,
    OLTP,
    Task,
    Workload,
    busy,
    snapshot,
    steady,
    strained_database,
)

ETL = busy("etl", BACKGROUND, 2)


def victim(p99_over_slo=2, wait=1.0, **changes):
    tasks = [Task(1, OLTP, 0.5, wait)]
    return strained_database(
        qos_class=QosClass.GUARANTEED, p99_over_slo=p99_over_slo, tasks=tasks, **changes
    )


def capped_seconds(state_of, seconds):
    """`state_of(capped, second)` plays the node."""
    controller, capped = Controller(), []
    for second in range(seconds):
        state = state_of(capped[-1:] == [second - 1], second)
        if controller.tick(replace(state, time_s=second)).plan.quotas:
            capped.append(second)
    return capped


@pytest.mark.parametrize(("etl_cpus", "capped"), [((2, 3), False), ((1, 2, 3), True)])
def test_only_a_pod_on_the_victims_cpus_is_capped(etl_cpus, capped):
    database = victim(container={"cpus": (0, 1)})
    state = snapshot(database, replace(ETL, container={"cpus": etl_cpus}))
    assert bool(steady(Controller(), state, 30).plan.quotas) is capped


def test_a_database_on_cpus_of_its_own_takes_no_weight_from_pods_elsewhere():
    database = strained_database(p99_over_slo=2, container={"cpus": (0, 1)})
    state = snapshot(database, replace(ETL, container={"cpus": (2, 3)}))
    assert not steady(Controller(), state, 30).plan.weights


def test_idle_cpus_that_another_pod_has_to_itself_do_not_hide_an_overload():
    shared = {"cpus": (0, 1)}
    tenants = [
        Workload(name, OLTP, [Task(tid, OLTP, 0.98, 4.0)], container=shared)
        for tid, name in enumerate("ab")
    ]
    state = snapshot(*tenants, cores=8)
    state = replace(state, idle_by_cpu={0: 0.02, 1: 0.02} | dict.fromkeys(range(2, 8), 1.0))
    assert Controller().sense(state).classes.overloaded


def as_one_pod(*containers):
    """The victim, and a rival pod with these containers."""
    state = snapshot(victim(), *containers)
    joined = [replace(each, pod=min(each.pod, 1)) for each in state.containers]
    return replace(state, pods=state.pods[:2], containers=tuple(joined))


@pytest.mark.parametrize("seconds", [3, 30])
@pytest.mark.parametrize("count", [3, 8])
def test_a_pod_gets_the_same_cap_however_many_containers_it_has(count, seconds):
    def cap_cores(count):
        parts = [
            Workload(f"etl-{n}", BACKGROUND, [Task(2 + n, BACKGROUND, 3 / count, 2 / count)])
            for n in range(count)
        ]
        quotas = steady(Controller(), as_one_pod(*parts), seconds).plan.quotas
        assert len(quotas) == count
        return sum(quota.value for quota in quotas.values())

    assert cap_cores(count) == pytest.approx(cap_cores(1), abs=0.02)


def test_a_light_sidecar_of_a_capped_pod_is_left_alone():
    sidecar = Workload("proxy", BACKGROUND, [Task(3, BACKGROUND, 0.01)])
    assert set(steady(Controller(), as_one_pod(ETL, sidecar), 30).plan.quotas) == {"etl"}


def test_a_cap_that_makes_no_difference_goes_and_is_tried_ever_more_seldom():
    capped = capped_seconds(lambda *_: snapshot(victim(), ETL), 1400)
    starts = [second for second in capped if second - 1 not in capped]
    assert starts == pytest.approx([0, 365, 1030], abs=5)
    assert len(capped) == pytest.approx(3 * 65, abs=5)


def test_a_futile_cap_rests_even_if_its_victim_is_briefly_gone():
    def node(_, second):
        return snapshot(ETL) if second == 100 else snapshot(victim(), ETL)

    assert max(capped_seconds(node, 300)) < 70


def test_a_cap_that_helps_stays_though_the_slo_is_still_missed():
    def node(capped, _):
        return snapshot(victim(1.5, 0.3) if capped else victim(4, 1.0), ETL)

    assert capped_seconds(node, 400) == list(range(400))


def test_a_cap_comes_back_at_once_if_lifting_it_made_things_worse():
    """The load grows just as the cap begins, which hides its effect."""

    def node(capped, second):
        return snapshot(victim(2, 1.0) if capped or not second else victim(6, 3.0), ETL)

    assert len(capped_seconds(node, 400)) > 395
