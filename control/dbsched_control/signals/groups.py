"""Tasks summed into groups: one class of work in one container."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.signals.attribution import attribute, sum_by_class
from dbsched_control.snapshot import Activity, Container, Ints, Latency, Pod, Snapshot
from dbsched_control.tuning import Tuning

RANKS = range(len(CLASSES))
LATENCY_BOUND = tuple(work_class.latency_bound for work_class in CLASSES)

STALE_AFTER_S = 30.0
"""An older latency figure is unknown."""
TRACE_CORES = 0.005
"""Less CPU than this is housekeeping, not work."""
NOTICEABLE_CORES = 0.02
SLIGHT_CORES = 0.05
WAITING_RATIO = 0.1
"""Work waits for CPU if its run-queue wait is over this share of its run time."""
IDLE_NODE = 0.25
"""On a node less busy than this, a slight wait is the cost of waking up and nobody's fault."""
THROTTLED_SHARE = 0.05
LIVE_FOR_S = 30.0
SMOOTHING = 0.6
HEADROOM = 2.0
"""Work needs this many times the share that it uses, to wait little."""


@dataclass(slots=True)
class Group:
    """One class of work in one container, as of this tick."""

    serial: int
    """The same for as long as the group exists."""
    rank: int
    pod: Pod
    container: Container
    usage_cores: float
    smooth_cores: float
    usage_rate: float
    wait_cores: float
    blocked: int
    """How many of its tasks wait for a lock."""
    oldest_s: float
    """The age of its oldest running statement."""
    live_until_s: float
    slo_s: float | None
    latency: Latency | None
    live: bool = False
    """Whether it has done any work lately."""
    waits_for_cpu: bool = False
    held_up: bool = False
    """By anything that we can influence: the CPU, a quota or a lock."""
    slo_ratio: float = 0.0
    """How near it is to breaching its SLO, where 1 is a breach."""
    shares_weight: bool = False
    """Whether more urgent work is live in its container, whose weight it then shares."""
    entitlement: float = 0.0
    """Its share of the managed CPU under the kubelet's weights."""

    @property
    def latency_bound(self) -> bool:
        return LATENCY_BOUND[self.rank]

    @property
    def urgent(self) -> bool:
        """Whether it is latency-bound in the eyes of other owners too."""
        return LATENCY_BOUND[self.rank] and not self.pod.unfavoured

    @property
    def demand_cores(self) -> float:
        return self.usage_cores + self.wait_cores

    @property
    def wait_ratio(self) -> float:
        return self.wait_cores / (self.usage_cores + TRACE_CORES)

    @property
    def has_deadline(self) -> bool:
        """Whether it has an SLO that only needs enough CPU, and a weight of its own to get it."""
        return bool(self.slo_s) and not (self.latency_bound or self.shares_weight)

    @property
    def throttled(self) -> bool:
        return self.container.throttled_share > THROTTLED_SHARE

    @property
    def in_breach(self) -> bool:
        """Whether it is urgent, and over its SLO while it is held up."""
        return self.urgent and self.held_up and (self.p99_over_slo or 0.0) > 1

    def room_cores(self, snapshot: Snapshot) -> float:
        """What it has, and what is idle within its container's reach."""
        container = self.container
        below_limit = (container.limit_cores or math.inf) - container.usage_cores
        spare_cores = max(min(snapshot.idle_cores(container.cpus), below_limit), 0.0)
        return max(self.usage_cores + spare_cores, SLIGHT_CORES)

    @property
    def p99_over_slo(self) -> float | None:
        return self.latency.p99_s / self.slo_s if self.latency and self.slo_s else None


@dataclass(frozen=True, slots=True)
class GroupStats:
    """The groups of one snapshot, in the order of their containers and then of urgency."""

    snapshot: Snapshot
    elapsed_s: float
    groups: list[Group]
    task_group: Ints
    """For each task, an index into `groups`."""
    usage_cores: list[float]
    """By class, like the next three."""
    smooth_cores: list[float]
    wait_cores: list[float]
    entitlements: list[float]
    capacity_cores: float
    """What the managed pods use, and what is idle on the CPUs where they may run."""

    @property
    def managed_cores(self) -> float:
        return sum(self.usage_cores)


def elapsed_s(snapshot: Snapshot, last: Snapshot | None) -> float:
    return min(max(snapshot.time_s - last.time_s, 1e-3), 5.0) if last else 1.0


def group_stats(snapshot: Snapshot, last: GroupStats | None, tuning: Tuning) -> GroupStats:
    """Sum the tasks into groups, and compare with the tick before."""
    since_s = elapsed_s(snapshot, last.snapshot if last else None)
    groups, task_group = _split(snapshot, last.groups if last else [], since_s)
    _entitle(groups)
    usage, smooth, wait, entitlements = ([0.0] * len(RANKS) for _ in range(4))
    for group in groups:
        group.slo_ratio = _slo_ratio(group, tuning)
        usage[group.rank] += group.usage_cores
        smooth[group.rank] += group.smooth_cores
        wait[group.rank] += group.wait_cores
        entitlements[group.rank] += group.entitlement
    cpus = set[int]().union(*{container.cpus for container in snapshot.containers})
    capacity = sum(usage) + snapshot.idle_cores(cpus)
    by_class = usage, smooth, wait, entitlements
    return GroupStats(snapshot, since_s, groups, task_group, *by_class, capacity)


def _split(snapshot: Snapshot, old: list[Group], elapsed_s: float) -> tuple[list[Group], Ints]:
    tasks, now_s = snapshot.tasks, snapshot.time_s
    cell, cells = tasks.container * len(RANKS) + tasks.rank, len(snapshot.containers) * len(RANKS)
    members, timed, usage, wait = (each.ravel().tolist() for each in attribute(snapshot))
    blocked = sum_by_class(snapshot, tasks.activity == Activity.LOCK_WAIT).ravel().tolist()
    oldest = np.zeros(cells, np.float32)
    np.maximum.at(oldest, cell, np.fmax(tasks.statement_s, 0))

    before = {(group.container.id, group.rank): group for group in old}
    taken = {group.serial for group in old}
    serials = (serial for serial in count() if serial not in taken)
    keep = SMOOTHING**elapsed_s
    node_full = snapshot.busy_cores > 0.9 * snapshot.cores
    least_wait_cores = SLIGHT_CORES if snapshot.busy_cores < IDLE_NODE * snapshot.cores else 0.0
    groups: list[Group] = []
    group_of_cell = np.zeros(cells, np.int64)
    for index, container in enumerate(snapshot.containers):
        pod, first = snapshot.pods[container.pod], index * len(RANKS)
        own_rank, urgent_is_live = pod.work_class.rank, False
        for rank, at in enumerate(range(first, first + len(RANKS))):
            if not members[at] and rank != own_rank:
                continue
            used = usage[at]
            was, latency = before.get((container.id, rank)), pod.latency.get(CLASSES[rank])
            group = Group(
                serial=was.serial if was else next(serials),
                rank=rank,
                pod=pod,
                container=container,
                usage_cores=used,
                smooth_cores=keep * was.smooth_cores + (1 - keep) * used if was else used,
                usage_rate=(used - was.usage_cores) / elapsed_s if was else 0.0,
                wait_cores=wait[at],
                blocked=int(blocked[at]),
                oldest_s=float(oldest[at]),
                live_until_s=was.live_until_s if was else now_s,
                slo_s=pod.slo_s.get(CLASSES[rank]),
                latency=latency if latency and latency.age_s <= STALE_AFTER_S else None,
                shares_weight=urgent_is_live,
            )
            if group.demand_cores > TRACE_CORES or group.blocked:
                group.live_until_s = now_s + LIVE_FOR_S
                waited = group.wait_ratio > WAITING_RATIO and group.wait_cores > least_wait_cores
                # A kernel without schedstat shows no wait, but on a full node there is one.
                group.waits_for_cpu = waited if timed[at] else node_full
                group.held_up = group.waits_for_cpu or group.throttled or group.blocked > 0
            group.live = group.live_until_s > now_s
            urgent_is_live |= group.live
            group_of_cell[at] = len(groups)
            groups.append(group)
    return groups, group_of_cell[cell]


def _slo_ratio(group: Group, tuning: Tuning) -> float:
    """Unknown latency is not zero latency: such a group is judged by its run-queue wait."""
    measured = group.p99_over_slo
    if measured is None:
        return group.wait_ratio / tuning.blind_wait_ratio
    if group.latency_bound:
        return max(measured, group.wait_ratio / tuning.sighted_wait_ratio)
    # A long query shows in a percentile only when it is over, and then it is too late.
    return max(measured, group.oldest_s / group.slo_s if group.slo_s else 0.0)


def _entitle(groups: list[Group]) -> None:
    """Split each pod's baseline weight evenly between its own class and the others at work."""
    claimants: dict[str, list[Group]] = {}
    for group in groups:
        if group.live or group.rank == group.pod.work_class.rank:
            claimants.setdefault(group.pod.uid, []).append(group)
    total = sum(members[0].pod.baseline_weight for members in claimants.values())
    for members in claimants.values():
        for group in members:
            group.entitlement = group.pod.baseline_weight / total / len(members)
