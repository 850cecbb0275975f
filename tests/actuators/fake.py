"""A kernel in a temporary folder. It refuses what the real one refuses."""

import errno
import itertools
import math
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from dbsched_agent.linux.cgroupfs import format_cpus, parse_cpus
from dbsched_agent.linux.kernel import Birth, Kernel
from testbed.cgroups import Cgroup, Node

CPUS = (0, 1, 2, 3)
FIRST_TID = 5_000_000  # Above any real one, so that no slip can reach a real process.
STAT = "nr_periods 0\nnr_throttled 0\n"
V1_FILES = {
    "cpu.shares": "1024",
    "cpu.cfs_quota_us": "-1",
    "cpu.cfs_period_us": "100000",
    "cpu.cfs_burst_us": "0",
    "cpu.idle": "0",
    "cpu.stat": STAT,
    "cpuacct.usage": "0",
    "cpuset.cpus": "0-3",
    "cpuset.effective_cpus": "0-3",
    "tasks": "",
}
V2_FILES = {
    "cgroup.controllers": "cpuset cpu memory",
    "cpu.weight": "100",
    "cpu.max": "max 100000",
    "cpu.max.burst": "0",
    "cpu.idle": "0",
    "cpu.stat": f"usage_usec 0\n{STAT}",
    "cpuset.cpus": "",
    "cpuset.cpus.effective": "0-3",
    "cgroup.threads": "",
}


def make_cgroup(folder, v2):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (V2_FILES if v2 else V1_FILES).items():
        (folder / name).write_text(f"{text}\n")
    return folder


def refuse(code):
    raise OSError(code, os.strerror(code))


@dataclass
class FakeThread:
    pid: int
    parent_pid: int
    start_ticks: int
    folder: Path
    policy: int = os.SCHED_OTHER
    nice: int = 0
    mask: tuple = CPUS
    slice_ns: int = 0


class FakeKernel(Kernel):
    boot_id = "boot"
    pid_namespace = 1
    may_lift = True

    def __init__(self, v2):
        self.v2 = v2
        self.threads = {}
        self.inodes = {}
        self.before_change = lambda: None
        self._counter = itertools.count(FIRST_TID)

    def identity(self, path):
        # A real cgroup's inode is never that of an earlier one, but a folder's may be.
        device, _ = super().identity(path)
        return device, self.inodes.setdefault(Path(path).parent, next(self._counter))

    def now_ticks(self):
        return next(self._counter)

    def await_forks(self):
        pass

    def start(self, folder, like=None, as_thread=False, tid=None):
        tid = tid or next(self._counter)
        thread = FakeThread(tid, 1, self.now_ticks(), folder)
        if like:
            parent = self.threads[like]
            lineage = {} if as_thread else {"pid": tid, "parent_pid": parent.pid}
            thread = replace(parent, start_ticks=thread.start_ticks, **lineage)
        self.threads[tid] = thread
        self._list(thread.folder)
        return tid

    def end(self, tid):
        self._list(self.threads.pop(tid).folder)
        for thread in self.threads.values():
            thread.parent_pid = 1 if thread.parent_pid == tid else thread.parent_pid

    def _list(self, folder):
        tids = (f"{tid}\n" for tid, thread in self.threads.items() if thread.folder == folder)
        (folder / ("cgroup.threads" if self.v2 else "tasks")).write_text("".join(tids))

    def _thread(self, tid):
        return self.threads.get(tid) or refuse(errno.ESRCH)

    def priority(self, tid):
        return self._thread(tid).policy, self._thread(tid).nice

    def policy(self, tid):
        return self._thread(tid).policy

    def slice(self, tid):
        return (self._thread(tid).slice_ns or 1_400_000,)

    def attributes(self, tid):
        return self.priority(tid) + self.slice(tid)

    def set_attributes(self, tid, policy, nice, slice_ns):
        self.before_change()
        thread = self._thread(tid)
        thread.policy = policy
        if policy != os.SCHED_IDLE:
            thread.nice, thread.slice_ns = nice, slice_ns

    def set_slice(self, tid, slice_ns):
        self.before_change()
        if self._thread(tid).policy != os.SCHED_IDLE:
            self._thread(tid).slice_ns = slice_ns

    def affinity(self, tid):
        allowed = parse_cpus(self._effective(self._thread(tid).folder).read_text())
        return tuple(cpu for cpu in allowed if cpu in self.threads[tid].mask) or allowed

    def start_ticks(self, tid):
        return self._thread(tid).start_ticks

    def birth(self, tid):
        thread = self._thread(tid)
        return Birth(thread.start_ticks, thread.pid, thread.parent_pid)

    def set_policy(self, tid, policy):
        self.before_change()
        self._thread(tid).policy = policy

    def set_nice(self, tid, nice):
        self.before_change()
        self._thread(tid).nice = min(max(nice, -20), 19)

    def set_affinity(self, tid, cpus):
        self.before_change()
        allowed = parse_cpus(self._effective(self._thread(tid).folder).read_text())
        if not set(cpus or CPUS) & set(allowed):
            refuse(errno.EINVAL)
        self.threads[tid].mask = cpus or CPUS

    def write(self, path, text):
        self.before_change()
        file, folder = Path(path), Path(path).parent
        before = file.read_text().split()
        if file.name in ("cpu.shares", "cpu.weight"):
            in_range = not self.v2 or 1 <= int(text) <= 10_000
            if int((folder / "cpu.idle").read_text()) or not in_range:
                refuse(errno.EINVAL)
        elif file.name == "cpu.idle":
            weight = ("cpu.weight", "0") if self.v2 else ("cpu.shares", "3")
            (folder / weight[0]).write_text(weight[1])
        elif file.name == "cpu.max":
            text = " ".join([*text.split(), before[1]][:2])
            self._check_quota(folder, *text.split())
        elif file.name == "cpu.cfs_quota_us":
            self._check_quota(folder, text, (folder / "cpu.cfs_period_us").read_text())
        elif file.name == "cpu.cfs_period_us":
            self._check_quota(folder, (folder / "cpu.cfs_quota_us").read_text().strip(), text)
        elif file.name == "cpuset.cpus":
            text = self._set_cpuset(folder, parse_cpus(text), had_cpus=bool(before))
        file.write_text(f"{text}\n")

    def _check_quota(self, folder, quota, period):
        if quota == ("max" if self.v2 else "-1"):
            return
        burst = int((folder / ("cpu.max.burst" if self.v2 else "cpu.cfs_burst_us")).read_text())
        if not quota.isdigit() or int(quota) < max(1000, burst):
            refuse(errno.EINVAL)
        if not self.v2:
            above = min(map(_v1_cores, folder.parents))
            below = [_v1_cores(each) for each in folder.glob("*/")]
            least = max((cores for cores in below if cores < math.inf), default=0)
            if not least <= int(quota) / int(period) <= above:
                refuse(errno.EINVAL)

    def _set_cpuset(self, folder, cpus, had_cpus):
        inherited = parse_cpus(self._effective(folder.parent).read_text())
        if not set(cpus) <= set(inherited):
            refuse(errno.ERANGE)
        if had_cpus and not cpus and any(each.folder == folder for each in self.threads.values()):
            refuse(errno.ENOSPC)
        self._effective(folder).write_text(format_cpus(cpus or inherited))
        return format_cpus(cpus)

    def _effective(self, folder):
        return folder / ("cpuset.cpus.effective" if self.v2 else "cpuset.effective_cpus")


def _v1_cores(folder):
    quota, period = folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
    if not quota.exists() or int(quota.read_text()) < 0:
        return math.inf
    return int(quota.read_text()) / int(period.read_text())


@dataclass(frozen=True)
class FakeCgroup(Cgroup):
    kernel: FakeKernel = field(kw_only=True)

    def make(self):
        make_cgroup(self.path, self.v2)
        return self

    def write(self, file, text):
        self.kernel.write(str(file), text)

    def remove(self):
        for tid, thread in list(self.kernel.threads.items()):
            if thread.folder.is_relative_to(self.path):
                self.kernel.end(tid)
        for folder in [each for each in self.kernel.inodes if each.is_relative_to(self.path)]:
            del self.kernel.inodes[folder]
        shutil.rmtree(self.path)


class FakeNode(Node):
    def __init__(self, root, kernel):
        top = root if kernel.v2 else root / "cpu,cpuacct,cpuset"
        folders = dict.fromkeys(("cpu", "cpuacct", "cpuset"), top)
        self.root = FakeCgroup(folders, kernel.v2, kernel=kernel)
        self._make_qos_cgroups(self.root.make())
