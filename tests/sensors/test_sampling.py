"""The staggered reading of threads, on a /proc whose counters the test moves."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

from dbsched_agent.engines.report import EngineReport, Labels
from dbsched_agent.linux import procfs
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.pods import ContainerInfo, PodInfo
from dbsched_agent.sensors import sampler
from dbsched_agent.sensors import thread_tracker as roster
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.targets import InForce
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Activity, DemotionLimit, Visibility
from tests.actuators.fake import STAT, make_cgroup
from tests.sensors.pods import managed


@dataclass
class Task:
    name: str = "postgres"
    start_ticks: int = 1
    runnable: bool = False
    run_s: float = 0.0
    wait_s: float = 0.0
    slices: int = 0


class Host:
    """Pods of the given sizes. Pod `n` has the tids from `10_000 * (n + 1)`."""

    def __init__(self, root, monkeypatch, sizes):
        self.tasks, self.reads, self.now_s = {}, Counter(), 0.0
        make_cgroup(root, v2=True)
        self.pods, self.folders, self.usage_s = [], [], [0.0] * len(sizes)
        for index, size in enumerate(sizes):
            uid = f"uid{index}"
            self.pods.append(PodInfo(uid, "shop", uid, uid, (ContainerInfo("db", f"id{index}"),)))
            pod = make_cgroup(root / f"kubepods/pod{uid}", v2=True)
            self.folders.append(make_cgroup(pod / f"id{index}", v2=True))
            self.tasks |= {10_000 * (index + 1) + each: Task() for each in range(size)}
        read = Descriptors.read
        monkeypatch.setattr(
            Descriptors,
            "read",
            lambda self_, path, keep=True: (
                self.schedstat(path) if path.startswith("/proc/") else read(self_, path, keep)
            ),
        )
        monkeypatch.setattr(procfs, "stat", self.stat)
        monkeypatch.setattr(procfs, "ids", lambda tid: (tid, tid % 10_000 + 1))
        monkeypatch.setattr(procfs, "title", lambda tid: self.tasks[tid].name)
        monkeypatch.setattr(procfs, "io_bytes", lambda tid: int(self.tasks[tid].run_s * 1000))
        monkeypatch.setattr(procfs, "now_ticks", lambda: 10**9)
        self.sensor = Sensor(root)

    def task(self, tid, kind):
        self.reads[kind] += 1
        if tid not in self.tasks:
            raise ProcessLookupError(tid)
        return self.tasks[tid]

    def schedstat(self, path):
        task = self.task(int(path.split("/")[2]), "schedstat")
        return b"%d %d %d\n" % (task.run_s * 1e9, task.wait_s * 1e9, task.slices)

    def stat(self, tid, read=None):
        task = self.task(tid, "stat")
        return procfs.Stat(task.name, task.runnable, tid // 10_000 * 10_000, task.start_ticks, 4096)

    def run(self, tid, run_s, wait_s=0.0, slices=50):
        task = self.tasks[tid]
        task.run_s, task.wait_s = task.run_s + run_s, task.wait_s + wait_s
        task.slices += slices
        self.usage_s[tid // 10_000 - 1] += run_s

    def tick(self, changed=(), views=None):
        for index, folder in enumerate(self.folders):
            tids = (f"{tid}\n" for tid in self.tasks if tid // 10_000 == index + 1)
            (folder / "cgroup.threads").write_text("".join(tids))
            (folder / "cpu.stat").write_text(f"usage_usec {int(self.usage_s[index] * 1e6)}\n{STAT}")
        self.now_s += 1
        self.reads.clear()
        self.sensor.measure(self.pods, self.now_s, InForce(tids=changed))
        return self.snapshot(views)

    def snapshot(self, views=None, work_class=WorkClass.OLTP, pods=slice(None)):
        selected = [managed(pod, work_class) for pod in self.pods[pods]]
        return self.sensor.snapshot(selected, views or {})


@pytest.fixture
def host(tmp_path, monkeypatch, request):
    host = Host(tmp_path, monkeypatch, getattr(request, "param", [3, 2]))
    with closing(host.sensor):
        yield host


def column(snapshot, name, tid):
    return getattr(snapshot.tasks, name)[snapshot.tasks.tid.tolist().index(tid)]


def view(rows, blocks=()):
    """Rows of (tid, class, activity, leader)."""
    tid, work_class, activity, leader = zip(*rows, strict=True)
    labels = Labels(
        tid=np.array(tid),
        rank=np.array([each.rank for each in work_class]),
        demotion_limit=np.full(len(tid), DemotionLimit.READER),
        activity=np.array(activity),
        statement_s=np.ones(len(tid), np.float32),
        leader=np.array(leader),
        blocks=np.array(blocks, np.int64).reshape(-1, 2),
        visibility=Visibility.LOCKS,
    )
    return EngineReport(labels)


def test_rates_cover_the_time_since_the_last_tick(host):
    assert host.tick().pods == ()
    host.run(10_001, 0.25, wait_s=0.5)
    snapshot = host.tick()
    rates = ("usage_cores", "wait_cores", "wakeups_per_s", "io_bytes_per_s")
    assert [column(snapshot, name, 10_001) for name in rates] == [0.25, 0.5, 50, 250]
    assert [each.usage_cores for each in snapshot.containers] == [0.25, 0]
    assert [column(host.tick(), name, 10_001) for name in rates] == [0, 0, 0, 0]


def test_a_starved_thread_is_seen_to_wait_and_its_wait_is_counted_once(host):
    host.tick()
    host.tasks[10_001].runnable = True
    for _ in range(3):
        snapshot = host.tick(changed=[10_001, 10_002])
        assert [column(snapshot, "wait_cores", tid) for tid in (10_001, 10_002)] == [1, 0]
    host.run(10_001, 0.5, wait_s=3.25)
    assert column(host.tick(changed=[10_001]), "wait_cores", 10_001) == 0.25


@pytest.mark.parametrize("host", [[1000] * 3], indirect=True)
def test_among_thousands_a_tick_reads_few_yet_finds_a_thread_that_turns_busy(host):
    for _ in range(30):
        for index in range(3):
            host.run(10_000 * (index + 1), 0.001)
        snapshot = host.tick()
        assert host.reads["stat"] <= roster.IDENTIFIED_PER_TICK + roster.DETAILED_PER_TICK
        assert host.reads["schedstat"] <= sampler.QUIET_PER_TICK
    assert not np.isnan(snapshot.tasks.usage_cores).any()
    assert len(host.sensor.threads("uid1").by_tid) == 1000

    host.run(20_234, 0.9)
    assert column(host.tick(), "usage_cores", 20_234) > 0
    host.run(20_234, 0.9)
    assert column(host.tick(), "usage_cores", 20_234) == pytest.approx(0.9)
    assert host.reads["schedstat"] <= sampler.QUIET_PER_TICK + 1


def test_a_container_that_has_not_run_costs_no_reads_of_its_threads(host):
    for _ in range(3):
        host.tick()
    assert not host.reads


def test_an_engine_hears_of_threads_that_come_go_and_are_renamed(host):
    threads = host.sensor.threads("uid0")
    host.tick()
    revision = threads.revision
    host.run(10_001, 0.01)
    host.tasks[10_001].name, host.tasks[10_007] = "vacuum", host.tasks.pop(10_002)
    host.tick()
    assert threads.changed_since(revision) == {10_001, 10_002, 10_007}
    assert threads.by_ns_tid("db", 2).title == "vacuum"
    assert threads.by_ns_tid("db", 3) is None
    assert threads.changed_since(revision - 10**6) is None


def test_a_thread_that_takes_over_an_id_is_identified_afresh(host):
    host.run(10_001, 0.5)
    host.tick()
    host.tasks[10_001] = Task("stranger", start_ticks=2)
    host.run(10_001, 0.1)
    assert np.isnan(column(host.tick(), "usage_cores", 10_001))
    host.tick()
    assert host.sensor.threads("uid0").by_tid[10_001].start_ticks == 2


def test_an_engines_labels_land_on_their_rows_and_the_rest_have_their_entrys_class(host):
    host.tick()
    rows = [
        (20_001, WorkClass.OLAP, Activity.ACTIVE, 20_000),
        (20_999, WorkClass.OLAP, Activity.ACTIVE, -1),
        (20_000, WorkClass.VECTOR, Activity.LOCK_WAIT, -1),
    ]
    snapshot = host.tick(views={"uid1": view(rows, [(20_000, 20_001), (20_000, 20_999)])})
    tasks = snapshot.tasks
    assert [pod.visibility for pod in snapshot.pods] == [Visibility.BLIND, Visibility.LOCKS]
    assert tasks.rank.tolist() == [0, 0, 0, 1, 2]
    assert tasks.demotion_limit.tolist() == [DemotionLimit.FIXED] * 3 + [DemotionLimit.READER] * 2
    assert (tasks.leader.tolist(), snapshot.blocks.tolist()) == ([-1, -1, -1, -1, 3], [[3, 4]])
    assert tasks.parent[[1, 2, 4]].tolist() == [0, 0, 3]


def test_a_second_snapshot_reclasses_the_same_measurements_and_leaves_the_first_alone(host):
    host.tick()
    host.run(20_001, 0.5)
    first = host.tick()
    host.reads.clear()
    second = host.snapshot(work_class=WorkClass.BACKGROUND, pods=slice(1, None))
    assert not host.reads
    assert (second.tasks.rank.tolist(), second.tasks.container.tolist()) == ([3, 3], [0, 0])
    assert second.tasks.usage_cores.tolist() == [0, 0.5]
    host.tick()
    assert (first.tasks.rank.max(), column(first, "usage_cores", 20_001)) == (0, 0.5)


def test_a_new_lock_waiter_can_be_found_between_ticks(host):
    host.tick()
    host.tick()
    host.tasks[10_009] = Task()
    (host.folders[0] / "cgroup.threads").write_text("10000\n10009\n")
    assert host.sensor.threads("uid0").by_ns_tid("db", 10) is None
    assert not host.sensor.find_wanted_threads()
    host.sensor.threads("uid0").request_missing("db", [10])
    assert host.sensor.find_wanted_threads()
    assert host.sensor.threads("uid0").by_ns_tid("db", 10).tid == 10_009
    assert host.snapshot().tasks.tid.tolist() == [10_000, 10_009, 20_000, 20_001]
