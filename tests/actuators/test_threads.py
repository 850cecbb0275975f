"""Threads' priorities and affinities, and those that others inherit from them."""

import os

import pytest

from dbsched_agent.actuators import threads
from dbsched_agent.actuators.report import Knob, Writer
from dbsched_agent.actuators.thread_knobs import THREAD_KNOBS
from dbsched_control.plan import Plan, PriorityLevel, Reason, ThreadSetting
from tests.actuators.worlds import NORMAL, plan

KINDS = ("child", "thread", "orphan")


def confine(world, pod, tid, level=PriorityLevel.IDLE):
    return plan(levels=[(tid, level)], confined=[(tid, world.cpus(pod)[:1])])


def test_a_thread_can_go_to_every_level_and_back(world, tid):
    priorities = {
        PriorityLevel.NICE_10: (os.SCHED_BATCH, 10),
        PriorityLevel.IDLE: (os.SCHED_IDLE, 17),
        PriorityLevel.HIGHEST: (os.SCHED_OTHER, -10),
        PriorityLevel.NICE_19: (os.SCHED_BATCH, 19),
        PriorityLevel.RAISED: (os.SCHED_OTHER, -5),
        PriorityLevel.NORMAL: NORMAL,
    }
    for level, priority in priorities.items():
        assert len(world.tick(plan(levels=[(tid, level)])).changes) == 1
        assert world.kernel.priority(tid) == priority
    world.tick(plan())
    assert world.journal_records() == 0


def test_a_lock_holder_is_lifted_between_ticks(world, pod, tid):
    before = world.settings()
    world.tick(confine(world, pod, tid))
    assert world.kernel.affinity(tid) == world.cpus(pod)[:1]
    report = world.adjust(
        Plan(threads={tid: ThreadSetting(PriorityLevel.NORMAL, None, Reason.INHERITANCE)})
    )
    assert report.changes == [
        (pod.uid, Knob.PRIORITY, str(tid), "idle 17", "other 0", "Lend"),
        (pod.uid, Knob.AFFINITY, str(tid), str(world.cpus(pod)[0]), "any", "Lend"),
    ]
    assert world.settings() == before


def test_a_threads_own_nice_is_its_baseline(world, tid):
    world.kernel.set_nice(tid, 3)
    world.tick(plan(levels=[(tid, PriorityLevel.NICE_10)]))
    assert world.kernel.priority(tid) == (os.SCHED_BATCH, 13)
    world.actuator.restore()
    assert world.kernel.priority(tid) == (os.SCHED_OTHER, 3)


def at_level(tid, level, may_idle):
    return Plan(threads={tid: ThreadSetting(level, None, Reason.YIELD, may_idle=may_idle)})


@pytest.mark.parametrize(
    ("own", "may_idle", "expected"),
    [
        (0, True, ["idle 17", "batch 19", "batch 15", "batch 10", "batch 5", "other -5"]),
        (10, True, ["idle 17", "idle 17", "batch 19", "batch 19", "batch 15", "other 5"]),
        (19, True, ["idle 17", "idle 17", "idle 17", "idle 17", "idle 17", "other 14"]),
        (19, False, ["idle 17", "batch 19", "batch 19", "batch 19", "batch 19", "other 14"]),
    ],
)
def test_levels_count_from_a_threads_own_nice_and_only_a_reader_goes_past_the_scale(
    world, tid, own, may_idle, expected
):
    world.kernel.set_nice(tid, own)
    levels = [each for each in PriorityLevel if each and each <= PriorityLevel.RAISED]
    for level, priority in zip(levels, expected, strict=True):
        assert not world.tick(at_level(tid, level, may_idle)).outside_writes
        assert THREAD_KNOBS[Knob.PRIORITY].format(world.kernel.priority(tid)) == priority
    world.tick(at_level(tid, PriorityLevel.NICE_19, may_idle))
    child = world.fork(tid, "thread")
    world.crash()
    world.actuator.restore()
    assert {world.kernel.priority(each) for each in (tid, child)} == {(os.SCHED_OTHER, own)}


def test_a_pool_thread_that_is_born_idle_and_takes_its_own_nice_is_lifted(world, pod, tid):
    world.sensor.threads(pod.uid).own_nices.add(10)
    world.kernel.set_nice(tid, 10)
    world.tick(demoted := at_level(tid, PriorityLevel.NICE_19, may_idle=True))
    child = world.fork(tid, "thread")
    world.kernel.set_nice(child, 10)
    world.tick(demoted)
    assert world.kernel.priority(child) == (os.SCHED_OTHER, 10)


def test_a_thread_that_someone_made_urgent_is_left_alone(world, tid):
    world.kernel.set_nice(tid, -4)
    (refusal,) = world.tick(plan(levels=[(tid, PriorityLevel.IDLE)])).refusals
    assert refusal.cause == "someone else has set it to other -4"
    assert world.kernel.priority(tid) == (os.SCHED_OTHER, -4)


def test_a_renice_is_kept_and_the_rest_of_the_pod_is_let_go(world, pod, tid):
    neighbour = world.spawn(pod)
    demoted = plan(levels=[(tid, PriorityLevel.IDLE), (neighbour, PriorityLevel.IDLE)])
    world.tick(demoted)
    world.kernel.set_nice(tid, -3)
    assert [each.writer for each in world.tick(demoted).outside_writes] == [Writer.PERSON]
    assert world.kernel.priority(tid) == (os.SCHED_OTHER, -3)
    assert world.kernel.priority(neighbour) == NORMAL


def test_a_database_that_renices_itself_keeps_its_nice_and_no_policy_of_ours(world, pod, tid):
    world.sensor.threads(pod.uid).own_nices.update([0, 2])
    demoted = plan(levels=[(tid, PriorityLevel.NICE_10)])
    world.kernel.set_nice(tid, 2)
    world.tick(demoted)
    child = world.fork(tid, "thread")
    world.kernel.set_nice(child, 0)
    for nice in (0, 2):
        world.kernel.set_nice(tid, nice)
        assert not world.tick(demoted).outside_writes
        assert world.kernel.priority(tid) == (os.SCHED_BATCH, 10 + nice)
        assert world.kernel.priority(child) == NORMAL
    world.kernel.set_nice(tid, 0)
    assert not world.actuator.restore().outside_writes
    assert world.kernel.priority(tid) == NORMAL


@pytest.mark.parametrize(("nice", "writers"), [(2, []), (4, [Writer.PERSON])])
def test_the_journal_alone_tells_a_databases_nice_from_a_persons(world, pod, tid, nice, writers):
    world.sensor.threads(pod.uid).own_nices.update([0, 2])
    world.tick(plan(levels=[(tid, PriorityLevel.NICE_10)]))
    world.kernel.set_nice(tid, nice)
    world.crash()
    assert [each.writer for each in world.actuator.restore().outside_writes] == writers
    assert world.kernel.priority(tid) == (os.SCHED_OTHER, nice)


def test_a_pin_that_replaces_ours_is_kept(world, pod, tid):
    world.tick(confine(world, pod, tid))
    world.kernel.set_affinity(tid, world.cpus(pod)[1:2])
    world.crash()
    assert [each.knob for each in world.actuator.restore().outside_writes] == [Knob.AFFINITY]
    assert (world.kernel.priority(tid), world.kernel.affinity(tid)) == (
        NORMAL,
        world.cpus(pod)[1:2],
    )


def test_a_pinned_thread_is_never_moved_off_its_cpus(world, pod, tid):
    world.kernel.set_affinity(tid, world.cpus(pod)[1:2])
    world.tick(confine(world, pod, tid))
    assert world.kernel.affinity(tid) == world.cpus(pod)[1:2]


def test_a_thread_that_we_confined_follows_its_cpuset_afterwards(world, pod, tid):
    everywhere = world.cpus(pod)
    wanted = confine(world, pod, tid)
    world.tick(wanted)
    world.write(pod.main.cgroup, "cpuset.cpus", str(everywhere[1]))
    assert not world.tick(wanted).outside_writes
    world.actuator.restore()
    world.write(pod.main.cgroup, "cpuset.cpus", ",".join(map(str, everywhere)))
    assert world.kernel.affinity(tid) == everywhere


def test_children_are_lifted_while_their_parent_stays_demoted(world, pod, tid):
    wanted = confine(world, pod, tid)
    world.tick(wanted)
    children = [world.fork(tid, kind) for kind in KINDS]
    assert {world.kernel.priority(each)[0] for each in children} == {os.SCHED_IDLE}
    assert {each.reason for each in world.tick(wanted).changes} == {"Inherited"}
    settings = world.settings()
    assert {settings[each] for each in children} == {(NORMAL, world.cpus(pod))}
    assert settings[tid][0][0] == os.SCHED_IDLE


@pytest.mark.parametrize("level", [PriorityLevel.IDLE, PriorityLevel.NICE_10])
def test_children_born_while_the_agent_was_dead_are_lifted_though_their_parent_is_gone(
    world, pod, tid, level
):
    second = world.spawn(pod)
    cpu = world.cpus(pod)[:1]
    world.tick(plan(levels=[(tid, level), (second, level)], confined=[(tid, cpu), (second, cpu)]))
    world.crash()
    children = [*(world.fork(tid, kind) for kind in KINDS), world.fork(second, "child")]
    world.end(second)
    assert not world.actuator.restore().refusals
    settings = world.settings()
    assert {settings[each] for each in (tid, *children)} == {(NORMAL, world.cpus(pod))}
    assert world.journal_records() == 0


def test_a_child_whose_affinity_a_cpuset_hides_is_freed_too(world, pod, tid):
    everywhere = world.cpus(pod)
    world.tick(confine(world, pod, tid))
    world.write(pod.main.cgroup, "cpuset.cpus", str(everywhere[1]))
    child = world.fork(tid, "child")
    assert not world.actuator.restore().refusals
    world.write(pod.main.cgroup, "cpuset.cpus", ",".join(map(str, everywhere)))
    assert world.settings()[child] == (NORMAL, everywhere)


def test_what_a_child_inherited_is_not_taken_for_its_baseline(world, tid):
    world.tick(plan(levels=[(tid, PriorityLevel.RAISED)]))
    child = world.fork(tid, "thread")
    world.now_s += 10
    world.tick(plan(levels=[(tid, PriorityLevel.RAISED), (child, PriorityLevel.NICE_10)]))
    assert world.kernel.priority(child) == (os.SCHED_BATCH, 10)
    world.actuator.restore()
    assert world.kernel.priority(child) == NORMAL


def test_a_child_keeps_the_nice_that_it_added_itself(world, tid):
    world.tick(plan(levels=[(tid, PriorityLevel.NICE_10)]))
    child = world.fork(tid, "child")
    world.kernel.set_nice(child, 12)
    world.actuator.restore()
    assert world.kernel.priority(child) == (os.SCHED_OTHER, 2)


def test_a_process_that_a_person_started_idle_or_pinned_is_not_swept(world, pod, tid):
    world.tick(confine(world, pod, tid))
    world.crash()
    backup = world.spawn(pod)
    world.kernel.set_policy(backup, os.SCHED_IDLE)
    world.kernel.set_affinity(backup, world.cpus(pod)[:1])
    assert {each.target for each in world.actuator.restore().changes} == {str(tid)}


def test_a_thread_that_ends_leaves_the_journal(world, pod, tid):
    wanted = confine(world, pod, tid)
    world.tick(wanted)
    world.end(tid)
    assert not any(world.tick(wanted).refusals for _ in range(3))
    assert world.journal_records() == 0


def test_another_thread_with_the_same_id_is_not_touched(fake):
    pod = fake.node.add_pod("orders")
    tid = fake.spawn(pod)
    fake.tick(plan(levels=[(tid, PriorityLevel.RAISED)]))
    fake.end(tid)
    stranger = fake.node.add_pod("stranger")
    fake.kernel.start(stranger.main.cgroup.path, tid=tid)
    fake.kernel.set_nice(tid, -5)
    assert not fake.adjust(plan(levels=[(tid, PriorityLevel.IDLE)])).changes
    assert not fake.actuator.restore().changes


def test_nothing_is_demoted_that_could_not_be_lifted(fake):
    tid = fake.spawn(fake.node.add_pod("orders"))
    fake.kernel.may_lift = False
    (refusal,) = fake.tick(plan(levels=[(tid, PriorityLevel.IDLE)])).refusals
    assert "CAP_SYS_NICE" in refusal.cause
    assert fake.kernel.priority(tid) == NORMAL


def test_threads_are_left_in_the_journal_by_a_restore_that_cannot_see_them(fake):
    tid = fake.spawn(fake.node.add_pod("orders"))
    fake.tick(plan(levels=[(tid, PriorityLevel.IDLE)]))
    fake.kernel.pid_namespace = 2
    fake.crash()
    assert "another PID namespace" in fake.actuator.restore().refusals[0].cause
    fake.kernel.pid_namespace = 1
    fake.crash()
    fake.actuator.restore()
    assert fake.kernel.priority(tid) == NORMAL


def test_many_demotions_are_spread_over_calls_but_all_are_lifted_at_once(fake, monkeypatch):
    monkeypatch.setattr(threads, "NEW_PER_APPLY", 4)
    pod = fake.node.add_pod("orders")
    wanted = plan(levels=[(fake.spawn(pod), PriorityLevel.IDLE) for _ in range(10)])
    assert [len(fake.tick(wanted).changes) for _ in range(4)] == [4, 4, 2, 0]
    assert len(fake.tick(plan()).changes) == 10
