"""One real cgroup, made below the caller's own, on v1 or v2.

The rig shares no code with the agent, so that it can check what the agent reads and writes.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from testbed.janitor import remove_cgroup
from testbed.tools import Unavailable

CGROUP_ROOT = Path("/sys/fs/cgroup")
PERIOD_US = 100_000


class CgroupsUnavailable(Unavailable):
    """This process may not make cgroups with a CPU controller."""


@dataclass(frozen=True)
class Cgroup:
    """The folders that stand for one cgroup: one a controller on v1, a single one on v2."""

    folders: Mapping[str, Path]
    """By controller: cpu, cpuacct and, where there is one, cpuset."""
    v2: bool
    threaded: bool = False
    """Below a v2 cgroup that has processes of its own, only threaded cgroups can have weights."""

    @classmethod
    def own(cls) -> Self:
        """The caller's cgroup. Raises `CgroupsUnavailable` unless it may have children."""
        if not CGROUP_ROOT.is_dir():
            raise CgroupsUnavailable("this system has no cgroups")
        lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
        paths = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
        v2 = (CGROUP_ROOT / "cgroup.controllers").exists()
        folders: dict[str, Path]
        if v2:
            own = CGROUP_ROOT / paths[""]
            offered = (own / "cgroup.controllers").read_text().split()
            folders = {name: own for name in ("cpu", "cpuset") if name in offered}
            folders["cpuacct"] = own
        else:
            names = [name for name in ("cpu", "cpuacct", "cpuset") if name in paths]
            mounts = {name: (CGROUP_ROOT / name).resolve() for name in names}
            # A container without a cgroup namespace has its own cgroup mounted as the root.
            folders = {
                name: mount / paths[name] if (mount / paths[name]).is_dir() else mount
                for name, mount in mounts.items()
            }
        if not {"cpu", "cpuacct"} <= folders.keys():
            raise CgroupsUnavailable(
                "this process's cgroup has no CPU controller; "
                "run it under `systemd-run --scope --property Delegate=yes`"
            )
        if os.geteuid() != 0 or not all(os.access(path, os.W_OK) for path in folders.values()):
            raise CgroupsUnavailable(f"making cgroups needs root and a writable {CGROUP_ROOT}")
        return cls(folders, v2, threaded=v2 and (folders["cpu"] / "cgroup.type").exists())

    @property
    def path(self) -> Path:
        """The folder that holds its weight and quota."""
        return self.folders["cpu"]

    @property
    def paths(self) -> list[Path]:
        return sorted(set(self.folders.values()))

    def child(self, name: str) -> Self:
        """Name a cgroup below this one, without making it."""
        folders = {controller: path / name for controller, path in self.folders.items()}
        return replace(self, folders=folders)

    def make(self) -> Self:
        for path in self.paths:
            path.mkdir()
        if self.v2:
            if self.threaded:
                (self.path / "cgroup.type").write_text("threaded")
            wanted = " ".join(f"+{name}" for name in self.folders if name != "cpuacct")
            (self.path.parent / "cgroup.subtree_control").write_text(wanted)
        elif cpuset := self.folders.get("cpuset"):
            for name in ("cpuset.cpus", "cpuset.mems"):
                (cpuset / name).write_text((cpuset.parent / name).read_text())
        return self

    def remove(self) -> None:
        """Kill whatever runs in it or below it, and remove it."""
        for path in self.paths:
            remove_cgroup(path)

    def write(self, file: Path, text: str) -> None:
        file.write_text(text)

    @property
    def weight_file(self) -> Path:
        return self.path / ("cpu.weight" if self.v2 else "cpu.shares")

    @property
    def quota_file(self) -> Path:
        return self.path / ("cpu.max" if self.v2 else "cpu.cfs_quota_us")

    def weight(self) -> int:
        return int(self.weight_file.read_text())

    def set_weight(self, weight: int) -> None:
        self.write(self.weight_file, str(weight))

    def set_request(self, cores: float) -> None:
        """Set the weight that the kubelet derives from a CPU request."""
        shares = max(2, round(cores * 1000) * 1024 // 1000)
        self.set_weight(1 + (shares - 2) * 9999 // 262142 if self.v2 else shares)

    def quota_us(self) -> int | None:
        quota = self.quota_file.read_text().split()[0]
        return None if quota in ("max", "-1") else int(quota)

    def set_limit(self, cores: float | None) -> None:
        unlimited = "max" if self.v2 else "-1"
        self.write(self.quota_file, unlimited if cores is None else str(round(cores * PERIOD_US)))

    def usage_s(self) -> float:
        """The CPU time of everything that has run in it or below it."""
        if self.v2:
            return int((self.path / "cpu.stat").read_text().split()[1]) / 1e6
        return int((self.folders["cpuacct"] / "cpuacct.usage").read_text()) / 1e9

    def tids(self) -> list[int]:
        text = (self.path / ("cgroup.threads" if self.v2 else "tasks")).read_text()
        return sorted(map(int, text.split()))

    def add(self, pid: int) -> None:
        """Move a running process, with all its threads, into it."""
        for path in self.paths:
            (path / "cgroup.procs").write_text(str(pid))
