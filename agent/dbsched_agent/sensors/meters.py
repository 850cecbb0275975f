"""What the cgroups of one pod say: its settings without ours, its usage and its throttling."""

import math
import os
from collections.abc import Iterator

from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.linux.threads import PodThreads
from dbsched_agent.sensors.discovery import Unmanageable
from dbsched_agent.targets import ContainerFiles, FileValue, InForce, PodTarget
from dbsched_control.snapshot import QosClass


class ContainerMeter:
    """One running container. It lasts as long as the container does."""

    def __init__(self, files: ContainerFiles, threads: PodThreads) -> None:
        self.files = files
        self.threads = threads
        self.lists_threads = True
        self.usage_cores: float | None = None
        """None until it has been read twice."""
        self.ran_s = -math.inf
        """When its usage was last seen to have grown."""
        self.throttled_share = 0.0
        self.limit_cores: float | None = None
        self.cpus: tuple[int, ...] = ()
        self.exclusive = False
        self.throttle_stats: tuple[str, ...] = ()
        """The `cpu.stat` of each cgroup that has a quota now and holds this container."""
        self.home: tuple[float, tuple[int, ...] | None] = (-math.inf, None)
        """When the CPUs next to its memory were last looked up, and what they were."""
        self._usage: tuple[float, int] | None = None
        self._periods: dict[str, tuple[int, int]] = {}

    def measure(self, descriptors: Descriptors, now_s: float) -> None:
        usage_ns = cgroupfs.usage_ns(descriptors.read(self.files.usage))
        before, self._usage = self._usage, (now_s, usage_ns)
        if before is None or usage_ns != before[1]:
            self.ran_s = now_s
        if before and now_s > before[0]:
            self.usage_cores = max(usage_ns - before[1], 0) / 1e9 / (now_s - before[0])
        self.throttled_share = 0.0
        # Even the least quota lets it run in each period, so one that has not run was not held.
        if self.ran_s == now_s and (self.throttle_stats or self._periods):
            counts = {
                path: cgroupfs.periods(descriptors.read(path)) for path in self.throttle_stats
            }
            for path, (periods, throttled) in counts.items():
                periods_before, throttled_before = self._periods.get(path, (periods, throttled))
                share = (throttled - throttled_before) / max(periods - periods_before, 1)
                self.throttled_share = min(max(self.throttled_share, share), 1.0)
            self._periods = counts


class PodMeter:
    """One pod, for as long as its cgroups stay where they were found."""

    def __init__(
        self, target: PodTarget, containers: list[ContainerMeter], node_cores: int
    ) -> None:
        self.target = target
        self.containers = containers
        self.qos_class = _qos_class(target.weight)
        self.baseline_weight = 0
        self._ours: list[str] = []
        """The paths that held a setting of ours when they were last read."""
        self._node_cores = node_cores
        self.settings = (target.weight, target.quota, *self._container_settings())
        """The paths of all that we might write."""

    def has_moved(self, descriptors: Descriptors, in_force: InForce) -> bool:
        """Whether a file that we have written, or have just put back, has changed."""
        readings = self.target.readings
        for path in (in_force.files.keys() & self.settings).union(self._ours):
            value = cgroupfs.read_setting(path, descriptors.read)
            if in_force.reading(path, value) != readings[path]:
                return True
        return False

    def read_settings(self, descriptors: Descriptors, in_force: InForce) -> None:
        """Raises `OSError` if a cgroup has gone, and `Unmanageable`."""
        target = self.target
        readings = {
            path: in_force.reading(path, cgroupfs.read_setting(path, descriptors.read))
            for path in self.settings
        }
        cpus = [_cpus(each.files, readings, descriptors) for each in self.containers]
        if readings == self.target.readings and cpus == [each.cpus for each in self.containers]:
            return
        # The kernel shows a token weight for an idle group, and refuses to change it.
        if cgroupfs.read_flag(f"{os.path.dirname(target.weight)}/cpu.idle"):
            raise Unmanageable("IdleGroup", "someone else has set cpu.idle on its cgroup")
        self._ours = [path for path, each in readings.items() if each.value != each.baseline]
        self.baseline_weight = int(readings[target.weight].baseline)
        for container, allowed in zip(self.containers, cpus, strict=True):
            self._describe(container, readings, allowed)
        # On v1 the kubelet cannot shrink a pod's quota below that of a container in it, and it
        # does not rewrite a container that is not itself resized.
        limited = cgroupfs.quota_cores(readings[target.quota].baseline) < math.inf
        self.target = target._replace(
            readings=readings,
            threads=self.containers[0].threads.by_tid,
            exclusive={each.files.info.id for each in self.containers if each.exclusive},
            raisable=not (target.version.nests_quotas and limited and target.info.has_sidecars),
            own_nices=self.containers[0].threads.own_nices,
        )

    def release(self, descriptors: Descriptors) -> None:
        for path in self.settings:
            for name in (os.path.basename(path), "cpu.cfs_period_us", "cpu.stat"):
                descriptors.release(f"{os.path.dirname(path)}/{name}")
        for container in self.target.containers:
            descriptors.release(container.usage)
            descriptors.release(container.effective_cpus)

    def _container_settings(self) -> Iterator[str]:
        for container in self.target.containers:
            yield from container.quotas
            if container.cpuset:
                yield container.cpuset

    def _describe(
        self, container: ContainerMeter, readings: dict[str, FileValue], cpus: tuple[int, ...]
    ) -> None:
        levels = (self.target.quota, *container.files.quotas)
        limit = min(cgroupfs.quota_cores(readings[path].baseline) for path in levels)
        container.limit_cores = limit if limit < math.inf else None
        container.throttle_stats = tuple(
            f"{os.path.dirname(path)}/cpu.stat"
            for path in levels
            if cgroupfs.quota_cores(readings[path].value) < math.inf
        )
        container.cpus = cpus
        container.exclusive = (
            self.qos_class is QosClass.GUARANTEED
            and container.files.info.request_cores == len(cpus) < self._node_cores
        )


def _cpus(
    files: ContainerFiles, readings: dict[str, FileValue], descriptors: Descriptors
) -> tuple[int, ...]:
    """Where a container would run without us."""
    if files.cpuset and (cpuset := readings[files.cpuset]).value != cpuset.baseline:
        return cgroupfs.parse_cpus(cpuset.baseline or cgroupfs.inherited_cpus(files.cpuset))
    return cgroupfs.parse_cpus(descriptors.read(files.effective_cpus).decode())


def _qos_class(weight_path: str) -> QosClass:
    parent = weight_path.split("/")[-3].removesuffix(".slice").rpartition("-")[2]
    return {"burstable": QosClass.BURSTABLE, "besteffort": QosClass.BEST_EFFORT}.get(
        parent, QosClass.GUARANTEED
    )
