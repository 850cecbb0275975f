"""Weights, quotas and cpusets: what is written, in what order, and how it is undone."""

import math

import pytest

from dbsched_agent.actuators.audit import summary
from dbsched_agent.actuators.report import Knob
from dbsched_control.plan import PriorityLevel
from tests.actuators.worlds import NORMAL, plan


def pair(world, **options):
    """Two pods of one QoS class, and the weight that each has."""
    pods = [world.node.add_pod(name, 1, **options) for name in ("orders", "etl")]
    return *pods, pods[0].cgroup.weight()


def test_weights_go_on_pods_and_come_off_exactly(world):
    orders, etl, base = pair(world)
    before = world.settings()
    report = world.tick(plan([(orders, base + 20), (etl, base - 20)]))
    assert world.settings() == before | {
        orders.cgroup.path: (base + 20, None),
        etl.cgroup.path: (base - 20, None),
    }
    assert report.changes == [
        (etl.uid, Knob.WEIGHT, str(etl.cgroup.path), str(base), str(base - 20), "Share"),
        (orders.uid, Knob.WEIGHT, str(orders.cgroup.path), str(base), str(base + 20), "Share"),
    ]
    report = world.tick(plan())
    assert [(each.pod_uid, each.reason) for each in report.changes] == [
        (orders.uid, "Restore"),
        (etl.uid, "Restore"),
    ]
    assert world.settings() == before
    assert world.journal_records() == 0


def test_each_knobs_change_reads_plainly(fake):
    _, etl, base = pair(fake)
    tid = fake.spawn(etl)
    threads = {"levels": [(tid, PriorityLevel.IDLE)], "confined": [(tid, (1,))]}
    report = fake.tick(plan([(etl, 10)], [(etl, 0.15)], cpusets=[(etl, (0, 1))], **threads))
    assert set(map(summary, report.changes)) == {
        f"weight: {base} -> 10",
        "quota: unlimited -> 0.15 CPU",
        "cpuset: any CPU -> CPUs 0-1",
        "priority: SCHED_OTHER nice 0 -> SCHED_IDLE",
        "affinity: any CPU -> CPUs 1",
    }


def test_a_raise_is_cut_to_what_lowered_siblings_pay_for(world):
    orders, etl, base = pair(world)
    other_qos_class = world.node.add_pod("cache", 1, 1)
    world.tick(plan([(orders, base + 30), (etl, base - 10), (other_qos_class, base - 20)]))
    assert orders.cgroup.weight() == base + 10


def test_a_raise_ends_when_the_pod_that_paid_for_it_goes(world):
    orders, etl, base = pair(world)
    shifted = plan([(orders, base + 20), (etl, base - 20)])
    world.tick(shifted)
    world.node.remove_pod(etl)
    assert not world.tick(shifted).refusals
    assert orders.cgroup.weight() == base
    assert world.journal_records() == 0


def test_a_weight_is_kept_within_the_kernels_range(world):
    orders, etl, base = pair(world)
    report = world.tick(plan([(orders, math.nan), (etl, -5)]))
    assert (orders.cgroup.weight(), etl.cgroup.weight()) == (base, 1 if world.v2 else 2)
    assert [each.cause for each in report.refusals] == ["nan is not a weight"]


def test_a_tiny_cap_is_raised_to_the_kernels_least_quota(world):
    etl = world.node.add_pod("etl")
    assert not world.tick(plan(caps=[(etl, 0.004)])).refusals
    assert 1000 <= etl.main.cgroup.quota_us() <= 1001


def test_a_cap_that_is_no_amount_of_cpu_is_refused(world):
    etl = world.node.add_pod("etl")
    for cores in (0, -1, math.nan, math.inf):
        (refusal,) = world.tick(plan(caps=[(etl, cores)])).refusals
        assert refusal.cause == f"{cores} is not a number of CPUs"
        assert etl.main.cgroup.quota_us() is None


def test_a_cap_below_the_burst_is_refused_whole(world):
    etl = world.node.add_pod("etl", 1, 2)
    world.write(etl.main.cgroup, "cpu.max.burst" if world.v2 else "cpu.cfs_burst_us", "150000")
    before = world.settings()
    (refusal,) = world.tick(plan(caps=[(etl, 1)])).refusals
    assert "burst of 150000" in refusal.cause
    assert world.settings() == before
    assert world.journal_records() == 0
    with pytest.raises(OSError, match="Invalid argument"):
        etl.main.cgroup.set_limit(1)


def test_a_cap_is_written_once_and_lets_the_next_container_start(world):
    etl = world.node.add_pod("etl", 1, 4)
    capped = plan(caps=[(etl, 0.5)])
    reports = [world.tick(capped) for _ in range(100)]
    assert sum(len(report.changes) for report in reports) == 1
    assert (etl.cgroup.quota_us(), etl.main.cgroup.quota_us()) == (400_000, 49_999)
    etl.restart()
    assert not world.tick(capped).refusals
    assert etl.main.cgroup.quota_us() == 400_000
    assert world.journal_records() == 0


def test_a_cap_never_lets_a_container_past_its_limit(world):
    etl = world.node.add_pod("etl", 0.5, 1)
    assert not world.tick(plan(caps=[(etl, 1.5)])).changes


def test_a_quota_is_set_on_the_period_that_is_there(world):
    etl = world.node.add_pod("etl", 0.5, 1)
    container = etl.main.cgroup
    if world.v2:
        world.write(container, "cpu.max", "10000 10000")
    else:
        with pytest.raises(OSError, match="Invalid argument"):
            world.write(container, "cpu.cfs_period_us", "10000")
        world.write(container, "cpu.cfs_quota_us", "10000")
        world.write(container, "cpu.cfs_period_us", "10000")
    (change,) = world.tick(plan(caps=[(etl, 0.5)])).changes
    assert (change.old, change.new, container.quota_us()) == ("10000 10000", "4999 10000", 4999)
    assert not world.actuator.restore().refusals
    assert container.quota_us() == 10_000


def test_a_limit_is_raised_from_the_outside_in_and_lowered_from_the_inside_out(world):
    orders = world.node.add_pod("orders", 1, 1)
    levels = [str(orders.cgroup.path), str(orders.main.cgroup.path)]
    assert [each.target for each in world.tick(plan(raises=[(orders, 2)])).changes] == levels
    assert orders.cgroup.quota_us() == orders.main.cgroup.quota_us() == 199_999
    assert [each.target for each in world.tick(plan()).changes] == levels[::-1]
    assert orders.cgroup.quota_us() == orders.main.cgroup.quota_us() == 100_000


def test_a_raised_limit_never_blocks_the_resizing_of_a_sidecar(world):
    orders = world.node.add_pod("orders", 1, 1)
    exporter = orders.add_container("exporter", 0.5, 0.5)
    report = world.tick(plan(raises=[(orders, 3)]))
    if world.v2:
        assert (orders.cgroup.quota_us(), orders.main.cgroup.quota_us()) == (349_999, 299_999)
    else:
        assert "sidecar" in report.refusals[0].cause
    orders.resize(0.2, 0.2, exporter)
    world.crash()
    assert not world.actuator.restore().refusals
    assert (orders.cgroup.quota_us(), orders.main.cgroup.quota_us()) == (120_000, 100_000)


def test_a_pinned_container_gets_all_its_cpus_back(world):
    orders, etl, base = pair(world)
    world.spawn(orders)
    before = world.settings()
    world.tick(plan([(etl, base - 20)], cpusets=[(orders, world.cpus(orders)[:1])]))
    assert len(world.cpus(orders)) == 1
    assert not world.actuator.restore().refusals
    assert world.settings() == before
    assert world.journal_records() == 0


def test_cpus_that_the_kubelet_made_exclusive_are_left_alone(fake):
    orders = fake.node.add_pod("orders", 2, 2)
    fake.write(orders.main.cgroup, "cpuset.cpus", "2-3")
    (refusal,) = fake.tick(plan(cpusets=[(orders, (2,))])).refusals
    assert refusal.cause == "the kubelet has given it CPUs of its own"
    assert fake.cpus(orders) == (2, 3)


def test_nothing_of_one_plan_outlasts_the_next(world):
    etl = world.node.add_pod("etl")
    before = world.settings()
    world.tick(plan(cpusets=[(etl, world.cpus(etl)[:1])]))
    world.tick(plan(caps=[(etl, 0.5)]))
    assert world.settings() == before | {etl.main.cgroup.path: (etl.cgroup.weight(), 49_999)}
    world.tick(plan())
    assert world.settings() == before


def test_a_pod_that_is_no_longer_managed_is_restored(world):
    _, etl, base = pair(world)
    lowered = plan([(etl, base - 20)])
    world.tick(lowered)
    world.manifests = list
    world.tick(lowered)
    assert etl.cgroup.weight() == base


def test_a_pod_that_is_not_managed_is_not_written_to_whatever_the_plan_says(world):
    orders, etl, base = pair(world)
    tid = world.spawn(etl)
    world.manifests = lambda: [orders.manifest()]
    before = world.settings()
    weights, cpusets = [(orders, base + 20), (etl, base - 20)], [(etl, world.cpus(etl)[:1])]
    world.tick(
        plan(weights, caps=[(etl, 0.5)], cpusets=cpusets, levels=[(tid, PriorityLevel.IDLE)])
    )
    assert world.settings() == before


def test_a_changed_pod_restarts_resizes_and_ends_with_the_agent_dead(world):
    orders, etl, base = pair(world, limit_cores=2)
    levels = [(world.spawn(etl), PriorityLevel.IDLE)]
    wanted = plan([(etl, base - 20)], caps=[(etl, 1.5)], raises=[(orders, 3)], levels=levels)
    assert len(world.tick(wanted).changes) == 5
    etl.restart()
    assert world.kernel.priority(world.spawn(etl)) == NORMAL
    orders.resize(0.5, 0.5)
    world.node.remove_pod(etl)
    resized = world.settings()
    world.crash()
    report = world.actuator.restore()
    assert (report.changes, report.refusals) == ([], [])
    assert world.settings() == resized
    assert world.journal_records() == 0


def test_someone_elses_idle_group_is_reported_and_the_rest_are_served(world):
    orders, etl, base = pair(world)
    world.write(orders.cgroup, "cpu.idle", "1")
    with pytest.raises(OSError, match="Invalid argument"):
        orders.cgroup.set_weight(base)
    report = world.tick(plan([(orders, base - 20), (etl, base - 20)]))
    assert {uid: each.reason for uid, each in world.sensor.problems.items()} == {
        orders.uid: "IdleGroup"
    }
    assert [each.pod_uid for each in report.changes] == [etl.uid]
    assert world.journal_records() == 1


def test_a_later_cgroup_of_the_same_name_is_not_taken_for_ours(world):
    _, etl, base = pair(world)
    world.tick(plan([(etl, base - 20)]))
    etl.cgroup.remove()
    etl.cgroup.make().set_weight(base - 20)
    world.crash()
    assert not world.actuator.restore().changes
    assert world.journal_records() == 0
