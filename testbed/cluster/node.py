"""A node: containerd, the kubelet and kube-proxy, in namespaces and cgroups of their own.

Nodes share the host's kernel and CPUs, and each reports the whole host as its capacity.
"""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from testbed import tools
from testbed.cluster import daemons, network
from testbed.cluster.control_plane import ControlPlane
from testbed.cluster.kube import eventually, run
from testbed.janitor import Janitor


class Node:
    def __init__(
        self, janitor: Janitor, plane: ControlPlane, lan: network.Network, number: int
    ) -> None:
        self.name = f"node{number}"
        folder = plane.scratch / self.name
        daemons.write_etc(folder / "etc", plane, number, "cgroupfs")
        self.cgroup_name = f"{plane.scratch.name}-{self.name}"
        """Below the caller's own."""
        self.enter = lan.attach(number).enter
        """Goes before a command that is to run in its network."""
        boot = {
            "name": self.name,
            "shared": [str(tools.cache_dir()), str(plane.authority.folder)],
            "cgroups": _make_cgroups(janitor, self.cgroup_name),
            "runtime_socket": daemons.RUNTIME_SOCKET,
            "daemons": {
                str(plane.logs / f"{self.name}-{Path(command[0]).name}"): command
                for command in daemons.commands(plane, number)
            },
        }
        (folder / "boot.json").write_text(json.dumps(boot))
        self._log = plane.logs / self.name
        self._process = janitor.spawn(
            [
                *self.enter,
                *("unshare", "--pid", "--fork", "--kill-child", "--mount", "--uts", "--ipc"),
                *(sys.executable, "-P", Path(__file__).with_name("boot.py"), folder),
            ],
            self._log,
            env={"PATH": "/usr/sbin:/usr/bin"},
        )

    def load(self, archive: Path) -> None:
        """Import an image archive into the node's runtime."""
        ctr = ("nsenter", "--target", str(eventually(self._booted, self.name)), "--mount", "ctr")
        eventually(lambda: run(*ctr, "version"), f"containerd on {self.name}")
        with archive.open("rb") as image:
            command = [*ctr, "--namespace=k8s.io", "images", "import", "-"]
            subprocess.run(command, stdin=image, stdout=subprocess.DEVNULL, check=True)

    @property
    def image_store(self) -> Path:
        """Its runtime's folder, as the host sees it."""
        return Path(f"/proc/{self._booted()}/root/var/lib/containerd")

    def _booted(self) -> int | None:
        """The node's process 1, once its runtime's socket shows that it has its own root."""
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.name} did not boot:\n{self._log.read_text()}")
        for init in psutil.Process(self._process.pid).children():
            hostname = Path(f"/proc/{init.pid}/root/etc/hostname")
            if hostname.exists() and hostname.read_text() == self.name:
                return init.pid
        return None


def _make_cgroups(janitor: Janitor, name: str) -> dict[str, str]:
    """A child of the caller's own cgroup in each hierarchy, by the hierarchy's mount point."""
    top = Path("/sys/fs/cgroup")
    is_v2 = (top / "cgroup.controllers").exists()
    made = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount_point = top if is_v2 else top / (controllers.removeprefix("name=") or "unified")
        parent = mount_point / path.lstrip("/")
        if is_v2 and "cpu" not in (parent / "cgroup.subtree_control").read_text().split():
            raise tools.Unavailable(
                f"{parent} does not hand its children the CPU controller; "
                "use --cluster-kubeconfig with a cluster such as kind"
            )
        if parent.is_dir():
            cgroup = janitor.cgroup(parent / name)
            if "cpuset" in controllers.split(","):  # Empty on v1, and no process may join.
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / file).write_text((parent / file).read_text())
            made[str(mount_point)] = str(cgroup)
    return made
