"""Thread settings: a priority level, a slice, and under a CPU limit the CPUs for those demoted."""

import zlib
from collections.abc import Mapping

import numpy as np

from dbsched_control.constraints.priorities import Placement, Priorities
from dbsched_control.plan import PriorityLevel, Reason, Setting, ThreadSetting
from dbsched_control.signals import Signals
from dbsched_control.signals.containers import NO_RANK
from dbsched_control.snapshot import Bools, Container, DemotionLimit, Snapshot

Cpus = tuple[int, ...]
_REASONS = (Reason.YIELD, Reason.ORDER, Reason.FLOOR, Reason.INHERITANCE)
_SLICE_ONLY = ThreadSetting(PriorityLevel.NORMAL, None, Reason.WAKE_UP, short_slice=True)
_MONITOR = ThreadSetting(PriorityLevel.HIGHEST, None, Reason.MONITORING)


def thread_settings(
    snapshot: Snapshot, priorities: Priorities, confined_to: Mapping[str, Cpus], sliced: Bools
) -> dict[int, ThreadSetting]:
    """By tid, for all threads that are not to be left as they are."""
    long_slices = priorities.long_slices
    by_row = settings_by_row(snapshot, priorities.tasks, confined_to, sliced, long_slices)
    return dict(zip(priorities.tids[list(by_row)].tolist(), by_row.values(), strict=True))


def monitor_settings(snapshot: Snapshot, signals: Signals) -> dict[int, ThreadSetting]:
    """Lock chains are most needed just when hundreds of sessions would crowd ours out."""
    crowded = {each.groups[0].pod.uid for each in signals.contention.values() if each.crowded}
    pods = [pod for pod in snapshot.pods if pod.uid in crowded and pod.may_change]
    tids = [pod.monitor_tid for pod in pods if pod.monitor_tid is not None]
    rows = snapshot.tasks.rows(tids).tolist()
    return {tid: _MONITOR for tid, row in zip(tids, rows, strict=True) if row >= 0}


def settings_by_row(
    snapshot: Snapshot,
    placed: Placement,
    confined_to: Mapping[str, Cpus],
    sliced: Bools,
    long_slices: Bools,
) -> dict[int, ThreadSetting]:
    settings = dict.fromkeys(sliced.nonzero()[0].tolist(), _SLICE_ONLY)
    reasons = np.maximum(np.maximum(3 * placed.inherited, 2 * placed.boosted), placed.ordered)
    rows = (placed.level | placed.confinable | (reasons > 1)).nonzero()[0]
    ordered_below = placed.ordered & (placed.level < PriorityLevel.NORMAL)
    long = long_slices[placed.container] & (ordered_below | (placed.level == PriorityLevel.IDLE))
    may_idle = (placed.demotion_limit == DemotionLimit.READER) & (placed.level < 0)
    columns = placed.level, placed.container, reasons, sliced, long, may_idle
    values = (each[rows].tolist() for each in columns)
    for row, level, index, reason, *flags in zip(rows.tolist(), *values, strict=True):
        container = snapshot.containers[index]
        cpus = confined_to.get(container.id) if placed.confinable[row] else None
        if level or cpus or reason > 1:
            settings[row] = ThreadSetting(PriorityLevel(level), cpus, _REASONS[reason], *flags)
    return settings


def confinement(
    signals: Signals, raised: Mapping[str, Setting], cpusets: Mapping[str, Cpus]
) -> tuple[dict[str, Cpus], set[str]]:
    """No priority protects a shared quota, but threads on n CPUs can burn only n of it.

    Returns those CPUs by container id, and the uids of throttled pods where this cannot help.
    """
    confined_to, cramped = {}, set()
    for container_id, (groups, waiting_rank, at_risk, *_) in signals.contention.items():
        top, container = groups[0], groups[0].container
        limit = limit_of(container, raised)
        if not limit:
            continue
        spare = int(limit - sum(g.smooth_cores for g in groups if g.rank <= waiting_rank))
        if top.throttled and top.latency_bound and (spare < 1 or waiting_rank == NO_RANK):
            cramped.add(top.pod.uid)
        # With no whole CPU to spare, one is still better than all: the quota lasts longer.
        allowed, cpus = max(spare, 1), cpusets.get(container_id, container.cpus)
        if at_risk and waiting_rank != NO_RANK and allowed < len(cpus):
            confined_to[container_id] = first_cpus(container_id, cpus, allowed)
    return confined_to, cramped


def limit_of(container: Container, quotas: Mapping[str, Setting]) -> float | None:
    return quotas[container.id].value if container.id in quotas else container.limit_cores


def first_cpus(container_id: str, cpus: Cpus, count: int) -> Cpus:
    """Each container starts at a CPU of its own, so that they do not all crowd the first."""
    first = zlib.crc32(container_id.encode()) % len(cpus)
    return tuple(sorted((cpus + cpus)[first : first + count]))
