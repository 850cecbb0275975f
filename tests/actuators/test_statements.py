"""Slices, and threads that change with each statement while the journal stays as it is."""

import os

import pytest

from dbsched_agent.actuators.report import Knob, Writer
from dbsched_agent.actuators.thread_knobs import LONG_SLICE, SHORT_SLICE
from dbsched_agent.targets import Switch
from dbsched_control.plan import Plan, PriorityLevel, Reason, StandingOrder, ThreadSetting
from tests.actuators.worlds import NORMAL

BRIEF = ThreadSetting(PriorityLevel.NORMAL, None, Reason.WAKE_UP, short_slice=True)
SLOW = ThreadSetting(PriorityLevel.IDLE, None, Reason.YIELD, long_slice=True)
IDLE = (os.SCHED_IDLE, 17)


@pytest.fixture
def settings(world, tid):
    """For brief and for slow work, with slices where the kernel has them."""
    if world.kernel.slice(tid) == (0,):
        return None, SLOW._replace(long_slice=False)
    return BRIEF, SLOW


def state(world, tid):
    return world.settings(), world.kernel.slice(tid)


def standing(pod, threads=()):
    return Plan(threads=dict(threads), standing={pod.main.id: StandingOrder({})})


def switch(world, pod, tid, setting):
    order = Switch(pod.uid, pod.main.id, tid, setting)
    return world.actuator.switch([order], world.sensor.targets, world.now_s)


@pytest.fixture
def permitted(world, pod, tid, settings):
    """All settings as they were before the thread was first slow, and then brief again."""
    before = state(world, tid)
    world.tick(standing(pod))
    for setting in reversed(settings):
        switch(world, pod, tid, setting)
    return before


def test_a_setting_that_was_journalled_once_is_repeated_without_the_journal(
    world, pod, tid, settings, permitted
):
    brief, slow = settings
    journal = (world.state_dir / "journal.a").read_bytes()
    for _ in range(3):
        assert Knob.PRIORITY in world.actuator.repeat(tid, slow)
        assert world.kernel.priority(tid) == IDLE
        assert world.tick(standing(pod, {tid: slow})).changes == []
        assert Knob.PRIORITY in world.actuator.repeat(tid, brief)
        assert world.kernel.priority(tid) == NORMAL
    assert (world.state_dir / "journal.a").read_bytes() == journal
    other = slow._replace(level=PriorityLevel.NICE_10, long_slice=False)
    assert world.actuator.repeat(tid, other) is None


@pytest.mark.parametrize("which", [0, 1], ids=["brief", "slow"])
def test_a_crash_is_undone_whichever_it_had(world, tid, settings, permitted, which):
    assert world.actuator.repeat(tid, settings[which]) is not None
    world.crash()
    assert not world.actuator.restore().outside_writes
    assert state(world, tid) == permitted


def test_the_journal_forgets_it_when_its_order_goes(world, tid, permitted):
    assert world.journal_records()
    for _ in range(3):
        world.tick(Plan())
    assert (world.journal_records(), state(world, tid)) == (0, permitted)


def test_a_persons_write_is_not_written_over(world, pod, tid, settings, permitted):
    world.kernel.set_nice(tid, 4)
    assert world.actuator.repeat(tid, settings[1]) is None
    (write,) = switch(world, pod, tid, settings[1]).outside_writes
    assert (write.writer, world.kernel.priority(tid)) == (Writer.PERSON, (os.SCHED_OTHER, 4))


def test_a_fork_of_a_slow_statement_gets_its_baseline(world, pod, tid, settings, permitted):
    default = permitted[1]
    world.actuator.repeat(tid, settings[1])
    child = world.fork(tid, "child")
    world.tick(standing(pod, {tid: settings[1]}))
    assert (world.kernel.priority(child), world.kernel.slice(child)) == (NORMAL, default)


def test_a_slice_changes_under_sched_idle_too(world, tid, settings):
    default = world.kernel.slice(tid)
    plain = SLOW._replace(long_slice=False)
    for setting, expected in (
        (settings[0], SHORT_SLICE),
        (plain, default),
        (settings[1], LONG_SLICE),
        (plain, default),
    ):
        report = world.tick(Plan(threads={tid: setting} if setting else {}))
        assert world.kernel.slice(tid) == (expected if settings[0] else default)
        assert not report.outside_writes
    assert world.kernel.priority(tid) == IDLE


def test_a_thread_that_someone_made_idle_gets_no_slice_and_no_blame(world, tid):
    world.kernel.set_policy(tid, os.SCHED_IDLE)
    for _ in range(3):
        report = world.tick(Plan(threads={tid: BRIEF}))
        assert report.changes == report.outside_writes == report.refusals == []
