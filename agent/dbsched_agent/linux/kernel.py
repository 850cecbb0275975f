"""Every call by which the agent changes the node, and those by which it checks a thread first."""

import os
import time
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from dbsched_agent.linux import cgroupfs, procfs, sched_attr

FORK_S = 0.05
CGROUP_ROOT = "/sys/fs/cgroup"
ROOT_INODE = 1
_POSSIBLE_CPUS = "/sys/devices/system/cpu/possible"

Identity = tuple[int, int]
"""A cgroup's device and inode, which tell it from a later one of the same name."""
Value = tuple[int, ...]
"""A thread's priority, as (policy, nice), its affinity, or its slice in nanoseconds."""
ANY_CPU: Value = ()
"""The affinity of a thread that follows its cpuset wherever that goes."""


class Birth(NamedTuple):
    start_ticks: int
    pid: int
    parent_pid: int


class NotVisible(OSError):
    """The thing may well exist, but not in this process's view of the node."""


class Kernel:
    """A call about a thread that has ended raises one of `procfs.GONE`."""

    def write(self, path: str, text: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)

    def set_policy(self, tid: int, policy: int) -> None:
        os.sched_setscheduler(tid, policy, os.sched_param(0))

    def set_nice(self, tid: int, nice: int) -> None:
        os.setpriority(os.PRIO_PROCESS, tid, nice)

    def set_affinity(self, tid: int, cpus: Value) -> None:
        # Linux remembers the mask that was asked for. With anything less than every possible CPU,
        # a thread would not follow its cpuset when that grows.
        os.sched_setaffinity(tid, cpus or self._possible_cpus)

    def set_slice(self, tid: int, slice_ns: int) -> None:
        sched_attr.set_attributes(tid, None, os.getpriority(os.PRIO_PROCESS, tid), slice_ns)

    def set_attributes(self, tid: int, policy: int, nice: int, slice_ns: int) -> None:
        sched_attr.set_attributes(tid, policy, nice, slice_ns)

    def attributes(self, tid: int) -> Value:
        """Its priority and its slice, in one call."""
        return sched_attr.attributes(tid)

    def slice(self, tid: int) -> Value:
        return (sched_attr.slice_ns(tid),)

    def policy(self, tid: int) -> int:
        return os.sched_getscheduler(tid)

    def priority(self, tid: int) -> Value:
        return os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid)

    def affinity(self, tid: int) -> Value:
        return tuple(sorted(os.sched_getaffinity(tid)))

    def start_ticks(self, tid: int) -> int:
        return procfs.stat(tid).start_ticks

    def birth(self, tid: int) -> Birth:
        stat = procfs.stat(tid)
        return Birth(stat.start_ticks, procfs.ids(tid)[0], stat.parent_pid)

    def now_ticks(self) -> int:
        return procfs.now_ticks()

    def await_forks(self) -> None:
        """A child copies its parent's settings a while before it shows in a list of threads."""
        time.sleep(FORK_S)

    def identity(self, path: str) -> Identity:
        """Of the cgroup that has this file."""
        stat = os.stat(os.path.dirname(path))
        return stat.st_dev, stat.st_ino

    def exists(self, path: str, identity: Identity) -> bool:
        """Whether that very cgroup is still there. Raises `NotVisible` if we cannot tell."""
        above = path
        while not os.path.isdir(os.path.dirname(above)):
            above = os.path.dirname(above)
        found = self.identity(above)
        if above == path and found == identity:
            return True
        # A container is shown its own cgroup in the place of the whole hierarchy.
        only_a_part = found[1] != ROOT_INODE and os.path.ismount(os.path.dirname(above))
        if found[0] != identity[0] or only_a_part:
            raise NotVisible(f"the cgroup hierarchy that holds {path} is not mounted there")
        return False

    def other_mount(self, path: str, identity: Identity) -> str | None:
        """The start of a path that stands for what this process has at `CGROUP_ROOT`."""
        parts = path.split("/")
        for depth in range(1, len(parts) - 1):
            with suppress(OSError):
                if os.stat(f"{CGROUP_ROOT}/{parts[depth]}").st_dev == identity[0]:
                    return "/".join(parts[:depth])
        return None

    @cached_property
    def boot_id(self) -> str:
        return procfs.read("/proc/sys/kernel/random/boot_id").decode().strip()

    @cached_property
    def pid_namespace(self) -> int:
        return os.stat("/proc/self/ns/pid").st_ino

    @cached_property
    def may_lift(self) -> bool:
        """Demoting a thread needs no privilege, but undoing it does. Find out on our own."""
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        try:
            os.setpriority(os.PRIO_PROCESS, 0, min(nice, 0) - 1)
        except PermissionError:
            return False
        os.setpriority(os.PRIO_PROCESS, 0, nice)
        return True

    @cached_property
    def _possible_cpus(self) -> Value:
        return cgroupfs.parse_cpus(cgroupfs.read_setting(_POSSIBLE_CPUS))
