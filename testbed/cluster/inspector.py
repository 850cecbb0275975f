"""Reads pods' cgroups and processes through a pod on each node, so it works on any cluster."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from testbed.cluster import images
from testbed.cluster.kube import Kube, eventually

NAMESPACE = "dbsched-inspector"


class Process(NamedTuple):
    pid: int
    title: str
    policy: int
    """0 is the kernel's default."""
    nice: int


@dataclass(frozen=True)
class KernelView:
    settings: dict[str, str]
    """The CPU settings of the pod's cgroup and its containers', by relative path."""
    processes: list[Process]

    @property
    def weight(self) -> int:
        return int(self.settings.get("cpu.weight") or self.settings["cpu.shares"])

    @property
    def reprioritised(self) -> list[Process]:
        return [process for process in self.processes if process.policy or process.nice]

    @property
    def demoted(self) -> list[Process]:
        return [process for process in self.processes if process.policy or process.nice > 0]


class Inspector:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._pods: dict[str, str] = {}
        kube.apply(_NAMESPACE, _DAEMON_SET)

    def view(self, pod: dict[str, Any]) -> KernelView:
        (view,) = self.views(pod)
        return view

    def views(self, *pods: dict[str, Any]) -> list[KernelView]:
        """Of pods that share a node, at nearly the same moment."""
        probe = Path(__file__).with_name("probe.py").read_text()
        uids = [pod["metadata"]["uid"] for pod in pods]
        found = json.loads(self.run(pods[0]["spec"]["nodeName"], "python3", "-c", probe, *uids))
        return [KernelView(f["settings"], [Process(*p) for p in f["processes"]]) for f in found]

    def signal(self, pod: dict[str, Any], title: str, name: str) -> None:
        """Send a signal, such as `KILL`, to the pod's processes whose title contains `title`."""
        pids = [str(process.pid) for process in self.view(pod).processes if title in process.title]
        self.run(pod["spec"]["nodeName"], "sh", "-c", f"kill -s {name} {' '.join(pids)}")

    def run(self, node: str, *command: str) -> str:
        """As root among the node's processes."""
        if node not in self._pods:
            self._pods[node] = eventually(lambda: self._pod_on(node), f"an inspector on {node}")
        return self._kube.kubectl("exec", "-n", NAMESPACE, self._pods[node], "--", *command)

    def _pod_on(self, node: str) -> str:
        running = f"--field-selector=spec.nodeName={node},status.phase=Running"
        return self._kube.kubectl("get", "pods", "-n", NAMESPACE, running, "-o", "name").strip()


_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}},
}
_POD = {
    "hostPID": True,
    "terminationGracePeriodSeconds": 1,
    "tolerations": [{"operator": "Exists"}],
    "containers": [
        {
            "name": "inspector",
            "image": images.DBSCHED,
            "command": ["sleep", "infinity"],
            "resources": {"requests": {"cpu": "300m"}},  # So that it answers on a full node.
            "securityContext": {"privileged": True, "runAsUser": 0},
            "volumeMounts": [{"name": "cgroup", "mountPath": "/host/cgroup", "readOnly": True}],
        }
    ],
    "volumes": [{"name": "cgroup", "hostPath": {"path": "/sys/fs/cgroup"}}],
}
_DAEMON_SET = {
    "apiVersion": "apps/v1",
    "kind": "DaemonSet",
    "metadata": {"name": "inspector", "namespace": NAMESPACE},
    "spec": {
        "selector": {"matchLabels": {"app": "inspector"}},
        "template": {"metadata": {"labels": {"app": "inspector"}}, "spec": _POD},
    },
}
