"""Someone else's write wins: systemd's, the kubelet's or a person's."""

import pytest

from dbsched_agent.actuators.drift import HOLD_OFF_S, RESIZE_S
from dbsched_agent.actuators.report import Writer
from dbsched_control.plan import PriorityLevel
from tests.actuators.test_cgroups import pair
from tests.actuators.worlds import NORMAL, plan


def writers(world, wanted, ticks=4):
    return [each.writer for _ in range(ticks) for each in world.tick(wanted).outside_writes]


def test_a_reset_is_counted_and_the_setting_applied_again(world):
    etl = world.node.add_pod("etl", 1, 2)
    capped = plan(caps=[(etl, 1.5)])
    world.tick(capped)
    etl.main.cgroup.set_limit(2)
    report = world.tick(capped)
    assert [(each.writer, each.found) for each in report.outside_writes] == [
        (Writer.RESET, "200000 100000")
    ]
    assert [(each.old, each.new) for each in report.changes] == [("200000 100000", "149999 100000")]
    assert not world.actuator.held_off(world.now_s)


@pytest.mark.parametrize("change", [{"caps": 0.1}, {"raises": 0.5}], ids=["cap", "raise"])
def test_a_reload_that_rounds_a_limit_up_is_no_persons_write(world, change):
    orders, etl, base = pair(world)
    odd = world.node.add_pod("odd", 0.1, 0.255)
    ((kind, cores),) = change.items()
    wanted = plan([(orders, base + 20), (etl, base - 20)], **{kind: [(odd, cores)]})
    world.tick(wanted)
    enforced = odd.main.cgroup.quota_us(), orders.cgroup.weight(), etl.cgroup.weight()
    for _ in range(2):
        world.reload_systemd()
        assert odd.main.cgroup.quota_us() == 26_000
        assert set(writers(world, wanted, ticks=1)) == {Writer.RESET}
        assert (odd.main.cgroup.quota_us(), orders.cgroup.weight(), etl.cgroup.weight()) == enforced
        assert not writers(world, wanted)
    world.actuator.restore()
    assert odd.main.cgroup.quota_us() == 26_000
    assert (orders.cgroup.weight(), etl.cgroup.weight()) == (base, base)


def test_a_reload_after_a_cap_has_ended_is_no_persons_write(world):
    odd = world.node.add_pod("odd", 0.1, 0.255)
    world.tick(plan(caps=[(odd, 0.1)]))
    world.tick(plan())
    world.reload_systemd()
    assert Writer.PERSON not in writers(world, plan(), ticks=10)
    world.tick(plan(caps=[(odd, 0.1)]))
    assert odd.main.cgroup.quota_us() == 9999


def test_an_emergency_increase_is_never_undone(world):
    etl = world.node.add_pod("etl", 1, 2)
    capped = plan(caps=[(etl, 1.5)])
    world.tick(capped)
    etl.cgroup.set_limit(4)
    etl.main.cgroup.set_limit(4)
    assert writers(world, capped) == [Writer.PERSON]
    assert etl.main.cgroup.quota_us() == 400_000
    world.actuator.restore()
    assert etl.main.cgroup.quota_us() == 400_000


def test_a_write_while_the_agent_is_dead_is_kept(world):
    _, etl, base = pair(world)
    world.tick(plan([(etl, base - 20)]))
    etl.cgroup.set_weight(base + 7)
    world.crash()
    assert [each.writer for each in world.actuator.restore().outside_writes] == [Writer.PERSON]
    assert etl.cgroup.weight() == base + 7


def test_a_pod_that_a_person_touched_is_left_alone_and_later_resumed_from_their_value(world):
    orders, etl, base = pair(world)
    tid = world.spawn(etl)
    wanted = plan(
        [(orders, base + 20), (etl, base - 20)], [(etl, 0.5)], levels=[(tid, PriorityLevel.IDLE)]
    )
    world.tick(wanted)
    etl.cgroup.set_weight(base + 7)
    world.tick(wanted)
    assert world.actuator.held_off(world.now_s) == {etl.uid}
    assert (orders.cgroup.weight(), etl.cgroup.weight()) == (base, base + 7)
    assert (etl.main.cgroup.quota_us(), world.kernel.priority(tid)) == (None, NORMAL)
    assert writers(world, wanted) == [Writer.PERSON]

    world.now_s += HOLD_OFF_S
    world.tick(wanted)
    assert etl.cgroup.weight() == base - 20
    assert world.kernel.priority(tid) != NORMAL
    world.actuator.restore()
    assert etl.cgroup.weight() == base + 7


def test_a_write_just_before_ours_is_not_overwritten(world):
    orders, etl, base = pair(world)
    world.sense()
    etl.cgroup.set_weight(base + 7)
    assert not world.apply(plan([(orders, base + 20), (etl, base - 20)])).changes


def test_a_resize_gives_a_new_baseline_and_no_hold_off(world):
    _, etl, base = pair(world)
    lowered = plan([(etl, base - 20)])
    world.tick(lowered)
    etl.resize(2, None)
    resized = etl.cgroup.weight()
    assert writers(world, lowered) == [Writer.RESIZE]
    assert etl.cgroup.weight() == base - 20
    world.actuator.restore()
    assert etl.cgroup.weight() == resized


def test_a_resize_that_is_written_before_it_is_announced_is_not_blamed_on_a_person(world):
    etl = world.node.add_pod("etl", 1, 2)
    capped, stale = plan(caps=[(etl, 0.5)]), world.manifests()
    world.tick(capped)
    etl.resize(1, 3)
    current, world.manifests = world.manifests, lambda: stale
    assert writers(world, capped, ticks=1) == []
    world.manifests = current
    assert writers(world, capped) == [Writer.RESIZE]
    assert not world.actuator.held_off(world.now_s)


def test_a_resize_to_the_very_values_that_we_wrote_is_kept_with_the_agent_dead(world):
    half = world.node.add_pod("half", 0.5).cgroup.weight()
    etl = world.node.add_pod("etl", 1, 2)
    world.tick(plan([(etl, half)], caps=[(etl, 1)]))
    etl.resize(0.5, 1)
    world.crash()
    world.actuator.restore()
    assert (etl.cgroup.weight(), etl.main.cgroup.quota_us()) == (half, 100_000)


def test_a_write_to_a_containers_weight_is_not_taken_for_a_resize(world):
    _, etl, base = pair(world)
    world.tick(plan([(etl, base // 2)]))
    etl.main.cgroup.set_weight(7 * base)
    world.actuator.restore()
    assert etl.cgroup.weight() == base


def test_during_a_resize_caps_are_lifted_and_weights_stand_still(world):
    _, etl, base = pair(world)
    world.tick(plan([(etl, base - 20)], caps=[(etl, 1.5)]))
    manifests = world.manifests()
    manifests[1]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    world.manifests = lambda: manifests
    moved = plan([(etl, base - 10)], caps=[(etl, 1.5)])
    world.tick(moved)
    assert (etl.cgroup.weight(), etl.main.cgroup.quota_us()) == (base - 20, None)
    world.now_s += RESIZE_S
    world.tick(moved)
    assert etl.cgroup.weight() == base - 10
