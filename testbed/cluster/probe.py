"""Runs on a node: `probe.py POD_UID...` prints what the kernel holds for those pods, as JSON.

It shares no code with the agent, so that it can be a witness against it.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

_SETTINGS = ("cpu.weight", "cpu.shares", "cpu.max", "cpu.cfs_quota_us", "cpu.idle", "cpuset.cpus")


def _cgroups(uid: str) -> list[Path]:
    """The pod's cgroup in each hierarchy that concerns the CPU."""
    top = Path("/host/cgroup")
    roots = [top] if (top / "cgroup.controllers").exists() else [top / "cpu", top / "cpuset"]
    return [
        Path(folder)
        for root in roots
        for folder, _, _ in os.walk(root)
        if os.path.basename(folder).replace("_", "-").removesuffix(".slice").endswith(f"pod{uid}")
    ]


def _describe(uid: str) -> dict[str, object]:
    settings = {}
    pids: set[int] = set()
    for cgroup in _cgroups(uid):
        for folder, _, files in os.walk(cgroup):
            with contextlib.suppress(OSError):  # A container may end at any moment.
                for name in set(files).intersection(_SETTINGS):
                    file = Path(folder, name)
                    settings[str(file.relative_to(cgroup))] = file.read_text().strip()
                pids.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
    processes = []
    for pid in sorted(pids):
        with contextlib.suppress(OSError):
            title = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
            nice = os.getpriority(os.PRIO_PROCESS, pid)
            processes.append((pid, title, os.sched_getscheduler(pid), nice))
    return {"settings": settings, "processes": processes}


if __name__ == "__main__":
    print(json.dumps([_describe(uid) for uid in sys.argv[1:]]))
