"""A node: containerd, the kubelet and kube-proxy, in namespaces and cgroups of their own.

Nodes share the host's kernel and CPUs, and each reports the whole host as its capacity.
"""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import psutil

from testbed import tools
from testbed.cluster import network
from testbed.cluster.control_plane import SERVICE_RANGE, ControlPlane
from testbed.cluster.images import PAUSE
from testbed.cluster.kube import eventually, run
from testbed.janitor import Janitor

PACKAGES = (
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "netbase",
    "nftables",
    "procps",
    "runc",
)
_RUNTIME_SOCKET = "/run/containerd/containerd.sock"


class Node:
    def __init__(
        self, janitor: Janitor, plane: ControlPlane, lan: network.Network, number: int
    ) -> None:
        self.name = f"node{number}"
        folder = plane.scratch / self.name
        for path, text in _etc(plane, number).items():
            (folder / "etc" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "etc" / path).write_text(text)
        boot = {
            "name": self.name,
            "shared": [str(tools.cache_dir()), str(plane.authority.folder)],
            "cgroups": _make_cgroups(janitor, f"{plane.scratch.name}-{self.name}"),
            "runtime_socket": _RUNTIME_SOCKET,
            "daemons": {
                str(plane.logs / f"{self.name}-{Path(command[0]).name}"): command
                for command in _daemons(plane, number)
            },
        }
        (folder / "boot.json").write_text(json.dumps(boot))
        self._log = plane.logs / self.name
        self._process = janitor.spawn(
            [
                *lan.attach(number).enter,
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


def _daemons(plane: ControlPlane, number: int) -> list[list[str]]:
    as_node = plane.component_kubeconfig(f"system:node:node{number}", ["system:nodes"])
    return [
        ["containerd", "--config=/etc/containerd.toml"],
        [
            str(tools.program("kubelet")),
            "--config=/etc/kubelet.json",
            f"--kubeconfig={as_node}",
            f"--node-ip={network.node_address(number)}",
        ],
        [
            str(tools.program("kube-proxy")),
            f"--kubeconfig={plane.component_kubeconfig('system:kube-proxy')}",
            "--proxy-mode=nftables",
            f"--cluster-cidr={network.POD_RANGE}",
            # Zero leaves the host's own settings alone.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ],
    ]


def _etc(plane: ControlPlane, number: int) -> dict[str, str]:
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(plane.authority.certificate)}},
        "containerRuntimeEndpoint": f"unix://{_RUNTIME_SOCKET}",
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [network.GATEWAY],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/volume-plugins",
        # A collected image could not be pulled again, and the host's free space is not our affair.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    }
    ranges = (network.POD_RANGE, network.NODE_RANGE, SERVICE_RANGE)
    addresses = {
        "type": "host-local",
        "subnet": network.pod_range(number),
        "routes": [{"dst": reachable} for reachable in ranges],
    }
    cni = {"cniVersion": "0.4.0", "name": "rig", "plugins": [{"type": "ptp", "ipam": addresses}]}
    containerd = f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE}"
        restrict_oom_score_adj = true  # Lowering one needs a capability that sandboxes withhold.
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }}
    """
    return {
        "cni/net.d/10-rig.conflist": json.dumps(cni),
        "containerd.toml": containerd,
        "group": "root:x:0:\n",
        "hostname": f"node{number}",
        "hosts": f"127.0.0.1 localhost node{number}\n",
        "kubelet.json": json.dumps(kubelet),
        "machine-id": secrets.token_hex(16),
        "os-release": Path("/etc/os-release").read_text(),
        "passwd": "root:x:0:0::/root:/bin/sh\n",
        "protocols": Path("/etc/protocols").read_text(),
        "resolv.conf": "",
    }
