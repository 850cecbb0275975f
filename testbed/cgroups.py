"""Pods without a kubelet: real cgroups in the kubelet's shape, and the JSON that describes them.

    with Node() as node:
        orders = node.add_pod("orders", request_cores=1, labels={"app": "orders"})
        orders.spawn(["postgres", "-D", data], user="postgres")
        node.write_pods(folder / "pods.json")   # for `dbsched agent --pods`

Everything lies below the caller's own cgroup and is gone when the block or the process ends.
"""

import json
import os
import pwd
import secrets
import shlex
import signal
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from testbed.hierarchy import Cgroup, CgroupsUnavailable
from testbed.janitor import Janitor

__all__ = [
    "Cgroup",
    "CgroupsUnavailable",
    "Container",
    "Node",
    "Pod",
    "RealTime",
    "why_unavailable",
]

Argv = Sequence[str | PathLike[str]]
Qos = Literal["Guaranteed", "Burstable", "BestEffort"]


def why_unavailable() -> str | None:
    """The reason why `Node()` would fail here, for a test to skip with; None if it would work."""
    try:
        Cgroup.own()
    except CgroupsUnavailable as error:
        return str(error)
    return None


@dataclass
class Container:
    name: str
    id: str
    cgroup: Cgroup
    request_cores: float
    limit_cores: float | None
    restarts: int = 0
    processes: list[subprocess.Popen[Any]] = field(default_factory=list)

    def command(self, argv: Argv, user: str | None = None, own_pids: bool = False) -> list[str]:
        """Wrap a command so that it runs in this container from its first instruction.

        With `own_pids` it is pid 1 of a new PID namespace, and a child of the process started.
        """
        files = (shlex.quote(str(path / "cgroup.procs")) for path in self.cgroup.paths)
        script = "".join(f"echo 0 > {file} && " for file in files) + 'exec "$@"'
        wrapper = ["unshare", "--pid", "--fork", "--kill-child"] if own_pids else []
        wrapper += ["sh", "-c", script, "sh"]
        if user is not None:
            account = pwd.getpwnam(user)
            ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}"]
            wrapper += ["setpriv", *ids, "--clear-groups"]
        return [*wrapper, *map(str, argv)]

    def spawn(
        self, argv: Argv, user: str | None = None, own_pids: bool = False, **options: Any
    ) -> subprocess.Popen[Any]:
        """Start a process in this container. Further options go to `subprocess.Popen`."""
        process = subprocess.Popen(self.command(argv, user, own_pids), **options)
        self.processes.append(process)
        return process

    def kill_all(self) -> None:
        """As the OOM killer does to a container."""
        for tid in self.cgroup.tids():
            with suppress(ProcessLookupError):
                os.kill(tid, signal.SIGKILL)

    def stop(self) -> None:
        """Kill its processes and remove its cgroup."""
        self.cgroup.remove()
        while self.processes:
            with self.processes.pop() as process:
                process.kill()

    def resources(self) -> dict[str, Any]:
        amounts = {"requests": self.request_cores, "limits": self.limit_cores}
        return {
            kind: {"cpu": f"{round(cores * 1000)}m"} for kind, cores in amounts.items() if cores
        }


class RealTime(Container):
    """A place for clients, which stand for other machines and so must never wait for a CPU.

    They stay in the caller's own cgroup. A pod of huge weight would do as well, but beside it the
    kernel cannot tell the pods' small weights apart.
    """

    PREFIX = ("chrt", "--fifo", "1")

    def __init__(self) -> None:
        super().__init__("clients", "", Cgroup.own(), 0.0, None)

    @classmethod
    def refusal(cls) -> str | None:
        return (
            subprocess.run([*cls.PREFIX, "true"], capture_output=True, text=True).stderr.strip()
            or None
        )

    def command(self, argv: Argv, user: str | None = None, own_pids: bool = False) -> list[str]:
        return [*self.PREFIX, *super().command(argv, user, own_pids)]

    def kill_all(self) -> None:
        while self.processes:
            with self.processes.pop() as process:
                process.kill()

    stop = kill_all


@dataclass
class Pod:
    name: str
    namespace: str
    uid: str
    qos: Qos
    ip: str
    labels: dict[str, str]
    annotations: dict[str, str]
    cgroup: Cgroup
    containers: list[Container] = field(default_factory=list)
    terminating: bool = False

    @property
    def main(self) -> Container:
        return self.containers[0]

    @property
    def request_cores(self) -> float:
        return sum(container.request_cores for container in self.containers)

    def spawn(
        self, argv: Argv, user: str | None = None, own_pids: bool = False, **options: Any
    ) -> subprocess.Popen[Any]:
        """Start a process in its first container."""
        return self.main.spawn(argv, user, own_pids, **options)

    def add_container(
        self, name: str, request_cores: float = 0.0, limit_cores: float | None = None
    ) -> Container:
        container_id = secrets.token_hex(32)
        cgroup = self.cgroup.child(container_id).make()
        self.containers.append(Container(name, container_id, cgroup, 0.0, None))
        self.resize(request_cores, limit_cores, self.containers[-1])
        return self.containers[-1]

    def resize(
        self, request_cores: float, limit_cores: float | None, container: Container | None = None
    ) -> None:
        """Resize in place, in the kubelet's order: the pod grows first and shrinks last."""
        container = container or self.main
        container.request_cores, container.limit_cores = request_cores, limit_cores
        limits = [each.limit_cores or 0.0 for each in self.containers]
        pod_limit = sum(limits) if all(limits) else None
        if pod_limit is None or pod_limit * 100_000 > (self.cgroup.quota_us() or float("inf")):
            self.cgroup.set_limit(pod_limit)
        container.cgroup.set_limit(limit_cores)
        container.cgroup.set_request(request_cores)
        self.cgroup.set_limit(pod_limit)
        self.cgroup.set_request(self.request_cores)

    def restart(self) -> None:
        """Give its first container a new id and a new, empty cgroup, as a restart does."""
        main = self.main
        main.stop()
        main.id, main.restarts = secrets.token_hex(32), main.restarts + 1
        main.cgroup = self.cgroup.child(main.id).make()
        main.cgroup.set_limit(main.limit_cores)
        main.cgroup.set_request(main.request_cores)

    def manifest(self) -> dict[str, Any]:
        """The pod as the API server would return it."""
        metadata = {"name": self.name, "namespace": self.namespace, "uid": self.uid}
        if self.terminating:
            metadata["deletionTimestamp"] = "2000-01-01T00:00:00Z"
        specs = [{"name": each.name, "resources": each.resources()} for each in self.containers]
        statuses = [
            spec
            | {"containerID": f"containerd://{each.id}", "restartCount": each.restarts}
            | {"ready": True, "state": {"running": {}}}
            for spec, each in zip(specs, self.containers, strict=True)
        ]
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"labels": self.labels, "annotations": self.annotations},
            "spec": {"nodeName": "rig", "containers": specs},
            "status": {
                "phase": "Running",
                "qosClass": self.qos,
                "podIP": self.ip,
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": statuses,
            },
        }


class Node:
    """A `kubepods` tree of its own. Raises `CgroupsUnavailable` where none can be made."""

    def __init__(self) -> None:
        self.own = Cgroup.own()
        self._delegation = self.own.path / "cgroup.subtree_control"
        self._delegated = self._delegation.read_text().split() if self.own.v2 else []
        self.root = self.own.child(f"dbsched-rig-{secrets.token_hex(4)}")
        self._exits = ExitStack()
        self._exits.callback(self._release)
        janitor = self._exits.enter_context(Janitor())
        for path in self.root.paths:
            janitor.claim_cgroup(path)
        self._make_qos_cgroups(self.root.make())

    def _make_qos_cgroups(self, root: Cgroup) -> None:
        self.pods: list[Pod] = []
        self.kubepods = root.child("kubepods").make()
        self.qos_cgroups: dict[Qos, Cgroup] = {
            "Guaranteed": self.kubepods,
            "Burstable": self.kubepods.child("burstable").make(),
            "BestEffort": self.kubepods.child("besteffort").make(),
        }
        self._weigh_qos_cgroups()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_pod(
        self,
        name: str,
        request_cores: float = 1.0,
        limit_cores: float | None = None,
        *,
        qos: Qos | None = None,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        container: str = "main",
        ip: str = "127.0.0.1",
        uid: str | None = None,
    ) -> Pod:
        """Make a pod of one container, labelled `app: <name>` unless labels are given.

        Its QoS class follows from its request and limit unless one is given.
        """
        if qos is None and request_cores == limit_cores:
            qos = "Guaranteed"
        qos = qos or ("Burstable" if request_cores or limit_cores else "BestEffort")
        uid = uid or str(uuid.uuid4())
        cgroup = self.qos_cgroups[qos].child(f"pod{uid}").make()
        labels = {"app": name} if labels is None else labels
        pod = Pod(name, namespace, uid, qos, ip, dict(labels), {}, cgroup)
        pod.add_container(container, request_cores, limit_cores)
        self.pods.append(pod)
        self._weigh_qos_cgroups()
        return pod

    def remove_pod(self, pod: Pod) -> None:
        for container in pod.containers:
            container.stop()
        pod.cgroup.remove()
        self.pods.remove(pod)
        self._weigh_qos_cgroups()

    def pod_list(self) -> dict[str, Any]:
        """What `kubectl get pods -o json` would print."""
        return {"apiVersion": "v1", "kind": "List", "items": [pod.manifest() for pod in self.pods]}

    def write_pods(self, path: Path) -> Path:
        """Write `pod_list` in one step, so that an agent never reads half of it."""
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(json.dumps(self.pod_list()))
        return draft.replace(path)

    def close(self) -> None:
        self._exits.close()

    def _release(self) -> None:
        for container in (each for pod in self.pods for each in pod.containers):
            container.stop()
        if self.own.threaded:
            for name in {"cpu", "cpuset"} - set(self._delegated):
                # The kernel refuses while another rig below the same cgroup still needs it.
                with suppress(OSError):
                    self._delegation.write_text(f"-{name}")

    def _weigh_qos_cgroups(self) -> None:
        burstable = sum(pod.request_cores for pod in self.pods if pod.qos == "Burstable")
        self.qos_cgroups["Burstable"].set_request(burstable)
        self.qos_cgroups["BestEffort"].set_request(0)
