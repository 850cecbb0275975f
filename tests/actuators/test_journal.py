"""Whatever befalls the agent or its disk, the first values come back."""

import errno
import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbsched_agent.actuators import journal
from dbsched_agent.actuators.actuator import JOURNAL_RETRY_S, Actuator, restore
from dbsched_agent.actuators.journal import JournalBusy, JournalError
from dbsched_agent.actuators.records import remounted
from dbsched_control.plan import PriorityLevel
from tests.actuators.fake import CPUS, refuse
from tests.actuators.test_cgroups import pair
from tests.actuators.worlds import NORMAL, FakeWorld, plan


class Crash(BaseException):
    pass


def some(values):
    """A value, or none, for each of three pods or threads."""
    return st.lists(st.none() | values, min_size=3, max_size=3)


PLANS = st.lists(
    st.fixed_dictionaries(
        {
            "weights": some(st.sampled_from([1, 10, 30, 60, 500, 1500, 9000])),
            "caps": some(st.sampled_from([0.001, 0.5, 3.0])),
            "raises": some(st.sampled_from([1.0, 2.5, 4.0])),
            "cpusets": some(st.sampled_from([(0,), (1, 2)])),
            "levels": some(st.sampled_from(PriorityLevel)),
            "confined": some(st.sampled_from([(0,), (0, 1)])),
        }
    ),
    min_size=1,
    max_size=3,
)


class Trial:
    """Three pods with a thread each, and a watch kept before every write of any kind."""

    def __init__(self, world):
        self.world = world
        self.pods = [world.node.add_pod(f"db{limit}", 1, limit) for limit in (None, 1.5, 2)]
        self.tids = [world.spawn(pod) for pod in self.pods]
        self.before = world.settings()
        self.budget = self.weight()

    def weight(self):
        return sum(pod.cgroup.weight() for pod in self.pods)

    def plan(self, parts):
        subjects = {"levels": self.tids, "confined": self.tids}
        pairs = {
            name: zip(subjects.get(name, self.pods), parts[name], strict=True) for name in parts
        }
        return plan(**{n: [each for each in pairs[n] if each[1] is not None] for n in pairs})

    @contextmanager
    def failing(self, after_writes, fail_change, fail_journal, torn_share=0.5):
        """From some write on, let changes or writes to the journal fail, the latter half-way."""
        writes, pwrite = itertools.count(), os.pwrite

        def before_change():
            assert self.weight() <= self.budget
            if next(writes) >= after_writes:
                fail_change()

        def write_journal(descriptor, content, offset):
            if next(writes) < after_writes:
                return pwrite(descriptor, content, offset)
            pwrite(descriptor, content[: int(len(content.rstrip(b"\0")) * torn_share)], offset)
            return fail_journal()

        with (
            mock.patch.object(self.world.kernel, "before_change", before_change),
            mock.patch("os.pwrite", write_journal),
        ):
            yield
        assert self.weight() <= self.budget

    def assert_restored(self):
        after = self.world.settings()
        assert after == dict.fromkeys(after, (NORMAL, CPUS)) | self.before


@contextmanager
def trial(v2):
    # In memory, since a disk's file system flushes each small file that is rewritten.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        closing(FakeWorld(Path(folder), v2)) as world,
    ):
        yield Trial(world)


def crash():
    raise Crash


@pytest.mark.slow
@settings(max_examples=50)
@given(st.booleans(), PLANS, st.integers(0, 45), st.integers(0, 20), st.floats(0, 1))
def test_a_crash_at_any_write_and_another_while_restoring_lose_nothing(
    v2, plans, first_crash, second_crash, torn_share
):
    crash_twice(v2, plans, first_crash, second_crash, torn_share)


@pytest.mark.slow
def test_a_crash_at_each_write_of_every_kind_of_change_loses_nothing():
    there = {
        "weights": [1500, 500, 60],
        "caps": [0.5, None, None],
        "raises": [None, 2.5, None],
        "cpusets": [None, None, (1, 2)],
        "levels": [PriorityLevel.IDLE, PriorityLevel.NICE_10, PriorityLevel.RAISED],
        "confined": [(0,), (0, 1), None],
    }
    and_back = {name: values[::-1] for name, values in there.items()}
    crashes = 0
    while crash_twice(False, [there, and_back], crashes, crashes % 13, 0.7):
        crashes += 1
    assert crashes > 30


def crash_twice(v2, plans, first_crash, second_crash, torn_share):
    """False if the plans were through before the first crash."""
    with trial(v2) as run:
        world, crashed = run.world, True
        with run.failing(first_crash, crash, crash, torn_share), suppress(Crash):
            for parts in plans:
                world.tick(run.plan(parts))
            crashed = False
        for tid, kind in zip(run.tids, ("child", "thread", "child"), strict=True):
            world.fork(world.fork(tid, kind), "child")
        world.crash()
        with run.failing(second_crash, crash, crash, torn_share), suppress(Crash):
            world.actuator.restore()
        world.crash()
        assert not world.actuator.restore().refusals
        run.assert_restored()
        assert world.journal_records() == 0
    return crashed


@pytest.mark.slow
@settings(max_examples=25)
@given(st.booleans(), PLANS, st.integers(0, 45), st.booleans())
def test_a_disk_that_fills_at_any_write_loses_nothing(v2, plans, full_after, crashes):
    with trial(v2) as run:
        world = run.world
        with run.failing(full_after, lambda: None, lambda: refuse(errno.ENOSPC)):
            for parts in plans:
                if world.tick(run.plan(parts)).journal_fault:
                    run.assert_restored()
            if crashes:
                world.crash()
            assert not world.actuator.restore().refusals
        run.assert_restored()


@pytest.mark.slow
@settings(max_examples=25)
@given(st.booleans(), PLANS, PLANS, st.integers(0, 45), some(st.just(True)), st.booleans())
def test_what_a_person_writes_after_any_write_of_ours_outlasts_the_restore(
    v2, plans, later_plans, crash_after, touched, takes_over
):
    with trial(v2) as run:
        world = run.world
        with run.failing(crash_after, crash, crash), suppress(Crash):
            for parts in plans:
                world.tick(run.plan(parts))
        for pod, tid in itertools.compress(zip(run.pods, run.tids, strict=True), touched):
            pod.cgroup.set_weight(777)
            world.kernel.set_nice(tid, 7)
            run.before[pod.cgroup.path] = (777, run.before[pod.cgroup.path][1])
            run.before[tid] = ((os.SCHED_OTHER, 7), CPUS)
        world.crash()
        for parts in later_plans if takes_over else ():
            world.tick(run.plan(parts))
        assert not world.actuator.restore().refusals
        run.assert_restored()


def test_changes_resume_once_the_journal_can_be_written_again(fake):
    _, etl, base = pair(fake)
    lowered = plan([(etl, base - 20)])
    with mock.patch("os.posix_fallocate", side_effect=lambda *_: refuse(errno.ENOSPC)):
        assert "No space left" in fake.tick(lowered).journal_fault
    assert etl.cgroup.weight() == base
    fake.now_s += JOURNAL_RETRY_S
    assert fake.tick(lowered).journal_fault is None
    assert etl.cgroup.weight() == base - 20


def test_a_journal_at_its_limit_stops_all_changes(fake, monkeypatch):
    orders, etl, base = pair(fake)
    monkeypatch.setattr(journal, "MAX_BYTES", 600)
    report = fake.tick(plan([(orders, base + 20), (etl, base - 20)]))
    assert "larger than its limit" in report.journal_fault
    assert not report.changes


def test_an_agent_that_takes_over_does_not_take_our_values_for_baselines(world):
    _, etl, base = pair(world)
    world.tick(plan([(etl, base - 20)]))
    world.crash()
    world.tick(plan([(etl, base - 10)]))
    world.actuator.restore()
    assert etl.cgroup.weight() == base


@pytest.mark.parametrize("copy", journal.JOURNAL_COPIES)
@pytest.mark.parametrize("size", [0, 40, 500, None])
def test_one_copy_may_be_cut_short_or_lost(fake, copy, size):
    orders, etl, base = pair(fake)
    before = fake.settings()
    fake.tick(plan([(orders, base + 20), (etl, base - 20)]))
    path = fake.state_dir / copy
    path.unlink() if size is None else os.truncate(path, size)
    fake.crash()
    assert fake.actuator.restore().journal_fault is None
    assert fake.settings() == before


def test_two_copies_cut_short_are_pieced_together_and_reported(fake):
    orders, etl, base = pair(fake)
    before = fake.settings()
    fake.tick(plan([(orders, base + 20), (etl, base - 20)]))
    for path in fake.state_dir.iterdir():
        path.write_bytes(path.read_bytes().rstrip(b"\0")[:-30])
    fake.crash()
    assert "damaged" in fake.actuator.restore().journal_fault
    assert fake.settings() == before


def test_the_journal_of_an_earlier_boot_is_not_believed(fake):
    _, etl, base = pair(fake)
    fake.tick(plan([(etl, base - 20)]))
    fake.kernel.boot_id = "the next boot"
    fake.crash()
    report = fake.actuator.restore()
    assert (report.changes, report.journal_fault) == ([], None)


def test_a_journal_of_another_version_is_refused_and_kept(fake, monkeypatch):
    _, etl, base = pair(fake)
    with monkeypatch.context() as newer:
        newer.setattr(journal, "VERSION", 3)
        fake.tick(plan([(etl, base - 20)]))
    with pytest.raises(JournalError, match="it has version 3"):
        fake.crash()
    assert fake.journal_records() == 1


def test_one_process_at_a_time_has_the_journal(tmp_path):
    with closing(Actuator(tmp_path)), pytest.raises(JournalBusy):
        restore(tmp_path)
    assert restore(tmp_path).journal_fault is None


def test_restoring_imports_nothing_but_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import dbsched_agent.actuators.actuator;"
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - before})"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert imported - sys.stdlib_module_names == {"dbsched_agent", "dbsched_api", "dbsched_control"}


@pytest.mark.slow
def test_the_state_folder_alone_restores_a_real_node_beside_a_frozen_agent(real):
    _, etl, base = pair(real)
    tid = real.spawn(etl)
    before = real.settings()
    real.tick(plan([(etl, base - 20)], levels=[(tid, PriorityLevel.IDLE)]))
    records = real.journal_records()
    assert len(restore(real.state_dir, force=True).changes) == 2
    assert real.settings() == before
    assert real.journal_records() == records


def move_mount(world, old, new):
    """Stop the actuator, and leave its journal as one with another mount would have."""
    world.actuator.close()
    with closing(journal.Journal(world.state_dir, world.kernel.boot_id)) as kept:
        for section in (kept.files, kept.containers, kept.threads):
            for key, record in list(section.records.items()):
                section.drop(key)
                section.put(remounted(record, old, new))
        kept.save()


@pytest.mark.slow
def test_the_real_host_restores_what_an_agent_wrote_through_its_pods_mount(real):
    orders, etl, base = pair(real)
    tid = real.spawn(etl)
    lowered = [(orders, base - 20), (etl, base - 20)]
    real.tick(
        plan(lowered, levels=[(tid, PriorityLevel.IDLE)], confined=[(tid, real.cpus(etl)[:1])])
    )
    child = real.fork(tid, "child")
    real.node.remove_pod(orders)
    move_mount(real, "/sys/fs/cgroup", "/host/cgroup")
    assert not restore(real.state_dir).refusals
    settings = real.settings()
    assert (etl.cgroup.weight(), real.journal_records()) == (base, 0)
    assert settings[tid] == settings[child] == (NORMAL, real.cpus(etl))


def test_cgroups_are_not_taken_for_gone_by_a_container_that_sees_only_its_own(fake, tmp_path):
    _, etl, base = pair(fake)
    fake.tick(plan([(etl, base - 20)]))
    kubepods, hidden = fake.node.kubepods.path, tmp_path / "hidden"
    kubepods.rename(hidden)
    with mock.patch("os.path.ismount", return_value=True):
        (refusal,) = fake.actuator.restore().refusals
    assert "not mounted there" in refusal.cause
    hidden.rename(kubepods)
    fake.actuator.restore()
    assert etl.cgroup.weight() == base
