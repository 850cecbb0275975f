"""What every node runs: containerd, the kubelet and kube-proxy, and the files that set them up."""

import json
import secrets
from pathlib import Path
from typing import Literal

from testbed import tools
from testbed.cluster import network
from testbed.cluster.control_plane import SERVICE_RANGE, ControlPlane
from testbed.cluster.images import PAUSE
from testbed.cluster.kube import run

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
RUNTIME_SOCKET = "/run/containerd/containerd.sock"


def commands(plane: ControlPlane, number: int) -> list[list[str]]:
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


def write_etc(
    etc: Path, plane: ControlPlane, number: int, cgroup_driver: Literal["cgroupfs", "systemd"]
) -> None:
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(plane.authority.certificate)}},
        "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
        "cgroupDriver": cgroup_driver,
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
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ SystemdCgroup = {json.dumps(cgroup_driver == "systemd")} }}
    """
    files = {
        "cni/net.d/10-rig.conflist": json.dumps(cni),
        "containerd.toml": containerd,
        "group": "root:x:0:\nmessagebus:x:100:\n",
        "hostname": f"node{number}",
        "hosts": f"127.0.0.1 localhost node{number}\n",
        "kubelet.json": json.dumps(kubelet),
        "machine-id": secrets.token_hex(16),
        "os-release": Path("/etc/os-release").read_text(),
        "passwd": "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n",
        "protocols": Path("/etc/protocols").read_text(),
        "resolv.conf": "",
    }
    for path, text in files.items():
        (etc / path).parent.mkdir(parents=True, exist_ok=True)
        (etc / path).write_text(text)
    run("cp", "-a", "/etc/alternatives", "/etc/ld.so.cache", etc)
