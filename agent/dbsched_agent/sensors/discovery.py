"""Finds the cgroups of pods by walking the tree and matching ids. No path comes from a template."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from dbsched_agent.linux import cgroupfs
from dbsched_agent.pods import ContainerInfo, PodInfo
from dbsched_agent.targets import ContainerFiles, PodTarget
from dbsched_api.schedule_status import Problem

# `podUID` with the cgroupfs driver, `kubepods-burstable-podU_ID.slice` with systemd's. A suffix
# after a colon marks a container that its runtime has put outside the pod's own cgroup.
_POD = re.compile(r"(?:pod|.*-pod(?=.*\.slice))(?P<uid>[^.:]+)(?:\.slice)?(?P<stray>:.*)?")
_SANDBOXES = re.compile("kata|gvisor|runsc")


class Unmanageable(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(reason=reason, message=message)


class Tree:
    """One hierarchy, and where its pods were when it was last walked."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.may_walk = True
        self.strays: set[str] = set()
        self._pods: dict[str, list[str]] = {}

    def find(self, pod: PodInfo) -> tuple[str | None, dict[str, str]]:
        """The pod's folder, and by id those of its containers that are there."""
        found = self._look_up(pod)
        if not found[1] and self.may_walk:
            self._walk()
            return self._look_up(pod)
        return found

    def _look_up(self, pod: PodInfo) -> tuple[str | None, dict[str, str]]:
        # Nodes that share a kernel, as kind's do, can each have a static pod of the same hash.
        candidates = [
            (folder, _containers(folder, pod.containers))
            for folder in self._pods.get(_key(pod.cgroup_uid), ())
            if os.path.isdir(folder)
        ]
        return max(candidates, key=lambda each: len(each[1])) if candidates else (None, {})

    def _walk(self) -> None:
        self.may_walk, self._pods, self.strays = False, {}, set()
        for folder in cgroupfs.subtree(self.top):
            if match := _POD.fullmatch(os.path.basename(folder)):
                if match["stray"]:
                    self.strays.add(_key(match["uid"]))
                else:
                    self._pods.setdefault(_key(match["uid"]), []).append(folder)


class Discovery:
    """The cgroups below one root. Raises `Unmanageable` if they have no CPU controller."""

    def __init__(self, root: Path) -> None:
        self.version, tops = _mounts(root.resolve())
        trees = {top: Tree(top) for top in tops.values()}
        self._trees = {controller: trees[top] for controller, top in tops.items()}

    @property
    def has_cpuset(self) -> bool:
        tree = self._trees.get("cpuset")
        return bool(tree and _existing(tree.top, self.version.effective_cpus))

    def allow_walk(self) -> None:
        """A walk costs milliseconds, so all the pods that are missed in one tick share one."""
        for tree in self._trees.values():
            tree.may_walk = True

    def locate(self, pod: PodInfo) -> PodTarget:
        """Raises `Unmanageable`. A container whose cgroup is not there is left out."""
        version = self.version
        folder, containers = self._trees["cpu"].find(pod)
        self._check(pod, folder, containers)
        accounts, cpusets = self._folders("cpuacct", pod), self._folders("cpuset", pod)
        if not containers.keys() & accounts.keys():
            raise Unmanageable("CgroupNotFound", "its containers have no cgroup under cpuacct")
        found = []
        for info in pod.containers:
            if info.id not in containers or info.id not in accounts:
                continue
            cpuset = _existing(cpusets.get(info.id), cgroupfs.CPUSET)
            effective_cpus = _existing(cpusets.get(info.id), version.effective_cpus)
            quotas = (
                _existing(each, version.quota) for each in _levels(containers[info.id], version)
            )
            found.append(
                ContainerFiles(
                    info,
                    usage=f"{accounts[info.id]}/{version.usage}",
                    thread_list=f"{containers[info.id]}/{version.threads}",
                    quotas=tuple(filter(None, quotas)),
                    cpuset=cpuset,
                    effective_cpus=effective_cpus or cpuset or cgroupfs.ONLINE_CPUS,
                )
            )
        weight, quota = f"{folder}/{version.weight}", f"{folder}/{version.quota}"
        return PodTarget(pod, version, weight, quota, tuple(found))

    def counters_of(self, pod: PodInfo) -> tuple[str, str] | None:
        """The file with a whole pod's usage, and its folder under the cpu controller."""
        account, folder = (self._trees[each].find(pod)[0] for each in ("cpuacct", "cpu"))
        return (f"{account}/{self.version.usage}", folder) if account and folder else None

    def memory_folder(self, pod: PodInfo, container_id: str) -> str | None:
        return self._folders("memory", pod).get(container_id)

    def _folders(self, controller: str, pod: PodInfo) -> dict[str, str]:
        tree = self._trees.get(controller)
        return tree.find(pod)[1] if tree else {}

    def _check(self, pod: PodInfo, folder: str | None, containers: dict[str, str]) -> None:
        tree = self._trees["cpu"]
        if pod.runtime_class:
            lists = (f"{each}/{self.version.threads}" for each in containers.values())
            hidden = containers and not any(cgroupfs.list_threads(each).strip() for each in lists)
            if _SANDBOXES.search(pod.runtime_class) or hidden:
                raise Unmanageable(
                    "SandboxedRuntime",
                    f"the runtime class {pod.runtime_class!r} hides its processes from the node",
                )
        if not containers and _key(pod.cgroup_uid) in tree.strays:
            raise Unmanageable(
                "CgroupDriverMismatch",
                "its containers are outside its cgroup; "
                "give the kubelet and the container runtime the same cgroup driver",
            )
        if folder is None:
            raise Unmanageable(
                "CgroupNotFound",
                f"no cgroup under {tree.top} is named after it; is that the host's hierarchy?",
            )
        if not containers:
            raise Unmanageable("CgroupNotFound", f"none of its containers is in {folder}")
        if not _existing(folder, self.version.weight):
            raise Unmanageable("NoCpuController", f"the cpu controller is off for {folder}")


def _mounts(root: Path) -> tuple[cgroupfs.Version, dict[str, str]]:
    """The version, and the top folder for each controller."""
    # A hybrid host has a v2 hierarchy too, but with no CPU controller in it.
    offered = _existing(str(root), "cgroup.controllers")
    if offered and b"cpu" in cgroupfs.read(offered).split():
        return cgroupfs.V2, dict.fromkeys(("cpu", "cpuacct", "cpuset", "memory"), str(root))
    # A root inside the cpu hierarchy narrows the search there; the others are mounted beside it.
    inside = (root / cgroupfs.V1.weight).exists()
    for base in root.parents if inside else [root]:
        tops = {
            controller: os.path.realpath(mount)
            for mount in base.glob("*/")
            for controller in mount.name.split(",")
            if controller in ("cpu", "cpuacct", "cpuset", "memory")
        }
        if inside and "cpu" in tops:
            tops |= {name: str(root) for name, top in tops.items() if top == tops["cpu"]}
        if {"cpu", "cpuacct"} <= tops.keys():
            return cgroupfs.V1, tops
    raise Unmanageable(
        "NoCpuController",
        f"{root} holds neither cgroup v2 with the cpu controller nor v1 with cpu and cpuacct; "
        "mount the host's /sys/fs/cgroup there",
    )


def _containers(pod_folder: str, containers: Iterable[ContainerInfo]) -> dict[str, str]:
    """`ID`, `crio-ID`, `cri-containerd-ID.scope` and their like, but not CRI-O's monitor."""
    names = {
        os.path.basename(folder).removesuffix(".scope"): folder
        for folder in cgroupfs.children(pod_folder)
    }
    return {
        container.id: folder
        for container in containers
        for name, folder in names.items()
        if f"-{name}".endswith(f"-{container.id}") and not name.startswith(cgroupfs.CONMON)
    }


def _levels(folder: str, version: cgroupfs.Version) -> list[str]:
    """crun keeps processes in a subgroup, whose name can be set, and may put the limit there."""
    below = [each for each in cgroupfs.children(folder) if not each.endswith("/crun-exec")]
    if len(below) == 1 and not cgroupfs.read(f"{folder}/{version.threads}").strip():
        return [folder, below[0]]
    return [folder]


def _existing(folder: str | None, name: str) -> str | None:
    return path if folder and os.path.exists(path := f"{folder}/{name}") else None


def _key(uid: str) -> str:
    return uid.replace("_", "-")
