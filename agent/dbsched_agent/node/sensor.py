"""Measures the managed pods once a tick, and makes snapshots of them as often as asked."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dbsched_agent.node import cgroupfs
from dbsched_agent.node.assembly import EngineView, Frame, Place
from dbsched_agent.node.descriptors import Descriptors
from dbsched_agent.node.discovery import Discovery, Problem, Unmanageable
from dbsched_agent.node.machine import Machine
from dbsched_agent.node.meters import ContainerMeter, PodMeter
from dbsched_agent.node.pods import STATUS_LAG_S, ManagedPod, PodInfo
from dbsched_agent.node.roster import Roster
from dbsched_agent.node.sampler import sample
from dbsched_agent.node.targets import InForce, Targets
from dbsched_agent.node.threads import PodThreads
from dbsched_control.snapshot import Container, Pod, Sight, Snapshot

SETTINGS_EVERY = 5
"""Ticks between readings of the settings that we have not changed."""
RETRY_AT_MOST_S = 16.0
HOME_EVERY_S = 30.0
FRAMES = 2
"""One for the stable revision and one for a candidate."""


@dataclass(slots=True)
class _Watch:
    threads: PodThreads
    info: PodInfo | None = None
    meter: PodMeter | None = None
    locate_s: float = math.inf
    """When to look for its cgroups again, because some were missing."""
    retry_s: float = 0.5
    ran_at_s: float = -math.inf
    """When it was last known to run."""


class Sensor:
    """Reads, and never writes."""

    def __init__(self, cgroup_root: Path, machine: Machine | None = None) -> None:
        self.problems: dict[str, Problem] = {}
        """By uid, the pods that cannot be managed. They are left out of snapshots."""
        self.ending: set[str] = set()
        """The pods whose cgroups have just gone, and whose status has yet to say why."""
        self.node_problem: Problem | None = None
        self.targets: Targets = {}
        self._discovery: Discovery | None = None
        try:
            self._discovery = Discovery(cgroup_root)
        except Unmanageable as error:
            self.node_problem = error.problem
        self._machine = machine or Machine()
        self._descriptors = Descriptors()
        self._roster = Roster()
        self._watches: dict[str, _Watch] = {}
        self._frames: list[Frame] = []
        self._ticks = 0
        self._now_s = 0.0

    @property
    def capabilities(self) -> dict[str, str]:
        """What this node supports, for people to read."""
        discovery, machine = self._discovery, self._machine
        return {
            "cgroups": discovery.version.name if discovery else "none",
            "cpuset": "yes" if discovery and discovery.has_cpuset else "no",
            "schedstat": "yes" if machine.has_schedstat else "no",
            "cpus": str(len(machine.cpus)),
            "numaNodes": str(len(machine.numa_cpus)),
            "kernel": platform.release(),
        }

    def threads(self, pod_uid: str) -> PodThreads:
        """One object for as long as the pod is passed to `measure`."""
        return self._watch(pod_uid).threads

    def measure(
        self, pods: Sequence[PodInfo], now_s: float, in_force: InForce | None = None
    ) -> None:
        """Take this tick's readings. A pod that is not among `pods` is forgotten."""
        self._ticks, self._now_s, in_force = self._ticks + 1, now_s, in_force or InForce()
        self._machine.measure()
        if self._discovery:
            self._discovery.allow_walk()
        infos = {pod.uid: pod for pod in pods}
        for uid in self._watches.keys() - infos.keys():
            self._unmeter(self._watches.pop(uid))
            self.problems.pop(uid, None)
            self.ending.discard(uid)
        for turn, info in enumerate(infos.values(), self._ticks):
            self._measure_pod(info, in_force, settings_due=turn % SETTINGS_EVERY == 0)
        meters = {uid: watch.meter for uid, watch in self._watches.items() if watch.meter}
        self.targets = {uid: meter.target for uid, meter in meters.items()}
        roster = self._roster
        roster.follow(container for meter in meters.values() for container in meter.containers)
        roster.call(now_s)
        roster.identify(now_s)
        sample(roster, in_force.tids, now_s)
        roster.detail(now_s)

    def busy_share(self) -> float:
        """How much of the node has been in use since `measure`. It costs one read."""
        return self._machine.busy_share()

    def look(self, pod_uid: str) -> None:
        """Find a pod's new threads now, rather than at the next tick."""
        watch = self._watches.get(pod_uid)
        for container in watch.meter.containers if watch and watch.meter else ():
            member = self._roster.members[container]
            self._roster.relist([member], self._now_s)
            self._roster.identify(self._now_s, member)

    def snapshot(self, managed: Sequence[ManagedPod], views: Mapping[str, EngineView]) -> Snapshot:
        """The last measurements under these entries and views.

        A container joins once it has been measured twice. A pod without a view is out of sight.
        """
        pods: list[Pod] = []
        containers: list[Container] = []
        places, labels = [], []
        for pod in managed:
            watch, view = self._watches.get(pod.info.uid), views.get(pod.info.uid)
            meter = watch.meter if watch else None
            count = len(containers)
            for each in meter.containers if meter else ():
                if meter and each.usage_cores is not None:
                    containers.append(self._container(pod, meter, each, len(pods)))
                    memory_bytes = each.files.info.memory_limit_bytes or self._machine.memory_bytes
                    slot = self._roster.members[each].slot
                    places.append(Place(slot, pod.work_class.rank, memory_bytes))
            if meter and len(containers) > count:
                pods.append(_pod(pod, meter, view))
                labels += [view.labels] if view else []
        tasks, blocks = self._frame(places).tasks(self._roster.table, labels)
        return Snapshot(
            time_s=self._now_s,
            cores=len(self._machine.cpus),
            busy_cores=self._machine.busy_cores,
            weight_range=(self._discovery.version if self._discovery else cgroupfs.V2).weight_range,
            pods=tuple(pods),
            containers=tuple(containers),
            tasks=tasks,
            blocks=blocks,
            idle_by_cpu=self._machine.idle_by_cpu,
        )

    def close(self) -> None:
        self._descriptors.close()
        self._roster.descriptors.close()

    def _watch(self, uid: str) -> _Watch:
        if uid not in self._watches:
            self._watches[uid] = _Watch(PodThreads())
        return self._watches[uid]

    def _measure_pod(self, info: PodInfo, in_force: InForce, settings_due: bool) -> None:
        watch = self._watch(info.uid)
        if watch.info is None and info.finite:
            # A short Job can be over by the time that we hear it has started.
            watch.ran_at_s = self._now_s
        if info is not watch.info and info != watch.info:
            watch.locate_s, watch.retry_s = -math.inf, 0.5
        watch.info = info
        located = self._now_s >= watch.locate_s
        try:
            if located:
                self._locate(watch, info)
            if meter := watch.meter:
                if located or settings_due or meter.has_moved(self._descriptors, in_force):
                    meter.read_settings(self._descriptors, in_force)
                for container in meter.containers:
                    container.measure(self._descriptors, self._now_s)
                watch.ran_at_s = self._now_s
        except Unmanageable as error:
            self._set_aside(watch, info, error.problem)
        except (OSError, ValueError, IndexError) as error:
            if not located:
                # Most likely one container has ended, which must not take the others with it.
                watch.locate_s = -math.inf
                return self._measure_pod(info, in_force, settings_due)
            message = f"its cgroup could not be read: {error}"
            self._set_aside(watch, info, Problem("CgroupUnreadable", message))

    def _locate(self, watch: _Watch, info: PodInfo) -> None:
        known = {each.files.usage: each for each in watch.meter.containers} if watch.meter else {}
        self._unmeter(watch)
        self.problems.pop(info.uid, None)
        self.ending.discard(info.uid)
        watch.locate_s = math.inf
        if self._discovery is None or not (info.running and info.containers):
            return
        files = self._discovery.locate(info)
        containers = []
        for each in files.containers:
            containers.append(known.get(each.usage) or ContainerMeter(each, watch.threads))
            containers[-1].files = each
        watch.meter = PodMeter(files, containers, len(self._machine.cpus))
        if len(containers) < len(info.containers):
            self._retry_later(watch)

    def _set_aside(self, watch: _Watch, info: PodInfo, problem: Problem) -> None:
        self._unmeter(watch)
        self._retry_later(watch)
        gone = problem.reason in ("CgroupNotFound", "CgroupUnreadable")
        if info.terminating or (gone and self._now_s - watch.ran_at_s < STATUS_LAG_S):
            self.ending.add(info.uid)
        else:
            self.problems[info.uid] = problem

    def _retry_later(self, watch: _Watch) -> None:
        watch.locate_s = self._now_s + watch.retry_s
        watch.retry_s = min(2 * watch.retry_s, RETRY_AT_MOST_S)

    def _unmeter(self, watch: _Watch) -> None:
        if watch.meter:
            watch.meter.release(self._descriptors)
            watch.meter = None

    def _container(
        self, pod: ManagedPod, meter: PodMeter, container: ContainerMeter, index: int
    ) -> Container:
        limit, ratio = container.limit_cores, pod.ceiling_ratio
        return Container(
            id=container.files.info.id,
            pod=index,
            usage_cores=container.usage_cores or 0.0,
            cpus=container.cpus,
            limit_cores=limit,
            throttled_share=container.throttled_share,
            ceiling_cores=limit * ratio if limit and ratio and meter.target.raisable else None,
            home_cpus=self._home(pod.info, container) if pod.numa else None,
        )

    def _home(self, info: PodInfo, container: ContainerMeter) -> tuple[int, ...] | None:
        if container.exclusive or not container.files.cpuset or len(self._machine.numa_cpus) < 2:
            return None
        if self._discovery and self._now_s - container.home[0] >= HOME_EVERY_S:
            folder = self._discovery.memory_folder(info, container.files.info.id)
            container.home = (self._now_s, self._machine.home_cpus(folder) if folder else None)
        return container.home[1]

    def _frame(self, places: list[Place]) -> Frame:
        table = self._roster.table
        for frame in self._frames:
            if frame.version == table.version and frame.places == places:
                return frame
        frame = Frame(table, places, len(self._roster.slots))
        self._frames = [frame, *self._frames][:FRAMES]
        return frame


def _pod(pod: ManagedPod, meter: PodMeter, view: EngineView | None) -> Pod:
    return Pod(
        uid=pod.info.uid,
        work_class=pod.work_class,
        tier=meter.tier,
        baseline_weight=meter.baseline_weight,
        sight=view.labels.sight if view else Sight.BLIND,
        slo_s=pod.slo_s,
        latency=view.latency if view else {},
        floor=pod.floor,
        synchronous_replica=view.synchronous_replica if view else False,
        terminating=pod.info.terminating,
        hands_off=pod.hands_off,
        weight_is_request=pod.info.weight_is_request,
        entry=pod.entry,
    )
