"""Measures the managed pods once a tick, and makes snapshots of them as often as asked."""

import math
import platform
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os.path import dirname
from pathlib import Path

from dbsched_agent.engines.report import EngineReport
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.linux.machine import Machine
from dbsched_agent.linux.threads import PodThreads
from dbsched_agent.pods import STATUS_LAG_S, PodInfo
from dbsched_agent.registry import ManagedPod
from dbsched_agent.sensors.assembly import Frame, Place
from dbsched_agent.sensors.counters import PodCounters
from dbsched_agent.sensors.discovery import Discovery, Unmanageable
from dbsched_agent.sensors.meters import ContainerMeter, PodMeter
from dbsched_agent.sensors.other_pods import OtherPods
from dbsched_agent.sensors.sampler import sample
from dbsched_agent.sensors.thread_tracker import ThreadTracker
from dbsched_agent.targets import InForce, Targets
from dbsched_api.database import Engine
from dbsched_api.schedule_status import Problem
from dbsched_control.snapshot import Container, Pod, Snapshot, Visibility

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
        self._descriptors = Descriptors()
        self.counters = PodCounters(self._discovery, self._descriptors)
        self.other_pods = OtherPods(PodCounters(self._discovery, self._descriptors))
        self._machine = machine or Machine()
        self._tracker = ThreadTracker()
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
            "slices": "yes" if machine.has_slices else "no",
            "cpus": str(len(machine.cpus)),
            "numaNodes": str(len(machine.numa_cpus)),
            "kernel": platform.release(),
        }

    def threads(self, pod_uid: str) -> PodThreads:
        """One object for as long as the pod is passed to `measure`."""
        return self._watch(pod_uid).threads

    def measure(
        self,
        pods: Sequence[PodInfo],
        now_s: float,
        in_force: InForce | None = None,
        opaque: Collection[str] = (),
    ) -> None:
        """Take this tick's readings. A pod that is not among `pods` is forgotten.

        Of those whose uids are in `opaque`, only the cgroups are read, and no thread.
        """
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
        for uid, meter in meters.items():
            for container in meter.containers:
                container.lists_threads = uid not in opaque
        tracker = self._tracker
        tracker.follow(container for meter in meters.values() for container in meter.containers)
        tracker.list_due(now_s)
        tracker.identify(now_s)
        sample(tracker, in_force.tids, now_s)
        tracker.detail(now_s)

    def busy_share(self) -> float:
        """How much of the node has been in use since `measure`. It costs one read."""
        return self._machine.busy_share()

    def find_wanted_threads(self) -> bool:
        """Look now, and not at the next tick, for threads that engines miss. False if none do."""
        tracker = self._tracker
        wanted = [each for each in tracker.containers.values() if each.meter.threads.wanted]
        tracker.relist(wanted, self._now_s)
        for container in wanted:
            tracker.identify(self._now_s, container)
        return bool(wanted)

    def snapshot(
        self,
        managed: Sequence[ManagedPod],
        reports: Mapping[str, EngineReport],
        hands_off: Collection[str] = (),
    ) -> Snapshot:
        """The last measurements, under these entries and with what their engines say.

        A container joins once it has been measured twice. A pod without a report is blind.
        """
        pods: list[Pod] = []
        containers: list[Container] = []
        places, labels = [], []
        for pod in managed:
            watch, report = self._watches.get(pod.info.uid), reports.get(pod.info.uid)
            meter = watch.meter if watch else None
            count = len(containers)
            for each in meter.containers if meter else ():
                if meter and each.usage_cores is not None:
                    containers.append(self._container(pod, meter, each, len(pods)))
                    memory_bytes = each.files.info.memory_limit_bytes or self._machine.memory_bytes
                    slot = self._tracker.containers[each].slot
                    places.append(Place(slot, pod.entry.work_class.rank, memory_bytes))
            if meter and len(containers) > count:
                pods.append(self._pod(pod, meter, report, pod.info.uid in hands_off))
                labels += [report.labels] if report else []
        tasks, blocks = self._frame(places).tasks(self._tracker.table, labels)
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
        self._tracker.descriptors.close()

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
            self._set_aside(watch, info, Problem(reason="CgroupUnreadable", message=message))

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
        watch.threads.cgroups = {c.info.name: dirname(c.thread_list) for c in files.containers}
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
        limit, raise_limit = container.limit_cores, pod.entry.raise_limit
        ratio = raise_limit.ceiling.fraction if raise_limit else None
        return Container(
            id=container.files.info.id,
            pod=index,
            usage_cores=container.usage_cores or 0.0,
            cpus=container.cpus,
            limit_cores=limit,
            throttled_share=container.throttled_share,
            ceiling_cores=limit * ratio if limit and ratio and meter.target.raisable else None,
            home_cpus=self._home(pod.info, container) if pod.entry.numa_locality else None,
        )

    def _home(self, info: PodInfo, container: ContainerMeter) -> tuple[int, ...] | None:
        if container.exclusive or not container.files.cpuset or len(self._machine.numa_cpus) < 2:
            return None
        if self._discovery and self._now_s - container.home[0] >= HOME_EVERY_S:
            folder = self._discovery.memory_folder(info, container.files.info.id)
            container.home = (self._now_s, self._machine.home_cpus(folder) if folder else None)
        return container.home[1]

    def _frame(self, places: list[Place]) -> Frame:
        table = self._tracker.table
        for frame in self._frames:
            if frame.version == table.version and frame.places == places:
                return frame
        frame = Frame(table, places, len(self._tracker.slots))
        self._frames = [frame, *self._frames][:FRAMES]
        return frame

    def _pod(
        self, pod: ManagedPod, meter: PodMeter, report: EngineReport | None, hands_off: bool
    ) -> Pod:
        return Pod(
            uid=pod.info.uid,
            work_class=pod.entry.work_class,
            qos_class=meter.qos_class,
            baseline_weight=meter.baseline_weight,
            visibility=report.labels.visibility if report else Visibility.BLIND,
            slo_s=pod.slo_s,
            latency=report.latency if report else {},
            floor=pod.entry.floor.fraction,
            synchronous_replica=report.instance.synchronous_replica if report else False,
            runs_failover_agent=report.instance.runs_failover_agent if report else False,
            terminating=pod.info.terminating,
            hands_off=hands_off or pod.excused is not None,
            weight_is_request=pod.info.weight_is_request,
            statements=report.statements if report else None,
            short_slices=pod.entry.short_slices and self._machine.has_slices,
            long_slices=pod.entry.short_slices
            and self._machine.bounds_slices
            and pod.entry.engine is not Engine.MYSQL,  # Nothing shows who holds InnoDB's latches.
            monitor_tid=report.monitor_tid if report else None,
            entry=pod.entry.name,
            team=pod.entry.team,
            other=pod.entry.takes_other_pods,
            request_cores=pod.request_cores,
        )
