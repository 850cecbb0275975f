"""The node as a whole: its CPUs, how busy they are, and which are next to which memory."""

import os
import platform
import re
from pathlib import Path

from dbsched_agent.linux import cgroupfs, procfs, sched_attr

NUMA_NODES = Path("/sys/devices/system/node")
HOME_SHARE = 0.6
"""A NUMA node is a container's home when it has this share of its memory."""
ALL = -1
"""Stands for the sum of all CPUs."""
LINE_BYTES = 256

Ticks = tuple[int, int]
"""All of a CPU's since boot, and the idle ones."""


class Machine:
    def __init__(self, numa_nodes: Path = NUMA_NODES) -> None:
        self.cpus = cgroupfs.parse_cpus(cgroupfs.read_setting(cgroupfs.ONLINE_CPUS))
        self.memory_bytes = os.sysconf("SC_PHYS_PAGES") * procfs.PAGE_BYTES
        self.busy_cores = 0.0
        self.idle_by_cpu: dict[int, float] = {}
        self.has_schedstat = os.path.exists(procfs.schedstat_path(os.getpid()))
        self.has_slices = sched_attr.slice_ns(1) > 0
        release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        self.bounds_slices = self.has_slices and release >= (6, 17)
        """Whether a thread keeps its CPU for no longer than the shortest slice that waits."""
        self.numa_cpus = {
            int(path.parent.name.removeprefix("node")): cgroupfs.parse_cpus(path.read_text())
            for path in numa_nodes.glob("node[0-9]*/cpulist")
        }
        self._ticks: dict[int, Ticks] = {}

    def measure(self) -> None:
        before, ticks = self._ticks, _cpu_ticks(len(self.cpus))
        if ticks[ALL] > before.get(ALL, (0, 0)):
            busy = {cpu: _busy_share(before.get(cpu, (0, 0)), now) for cpu, now in ticks.items()}
            self.busy_cores = len(self.cpus) * busy.pop(ALL)
            self.idle_by_cpu = {cpu: 1 - share for cpu, share in busy.items()}
            self._ticks = ticks

    def busy_share(self) -> float:
        return _busy_share(self._ticks.get(ALL, (0, 0)), _cpu_ticks(0)[ALL])

    def home_cpus(self, memory_folder: str) -> tuple[int, ...] | None:
        """The CPUs next to most of a cgroup's memory; None if it is spread out, or unknown."""
        try:
            stat = cgroupfs.read(f"{memory_folder}/memory.numa_stat")
        except OSError:
            return None
        amounts = cgroupfs.memory_by_numa_node(stat)
        for node, amount in amounts.items():
            if amount > HOME_SHARE * sum(amounts.values()):
                return self.numa_cpus.get(node) or None
        return None


def _cpu_ticks(cpus: int) -> dict[int, Ticks]:
    """The sum, and the first so many CPUs."""
    found = {}
    for line in procfs.read("/proc/stat", LINE_BYTES * (1 + cpus)).splitlines()[: 1 + cpus]:
        name, *words = line.split()
        if name.startswith(b"cpu"):
            ticks = [int(word) for word in words[:8]]
            found[int(name[3:] or ALL)] = sum(ticks), ticks[3] + ticks[4]
    return found


def _busy_share(before: Ticks, now: Ticks) -> float:
    idle_share = (now[1] - before[1]) / max(now[0] - before[0], 1)
    return min(max(1 - idle_share, 0.0), 1.0)
