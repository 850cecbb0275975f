"""Thread settings: a priority level, and under a CPU limit the CPUs that demoted threads get."""

import zlib
from collections.abc import Mapping

import numpy as np

from dbsched_control.constraints.priorities import Priorities
from dbsched_control.plan import PriorityLevel, Reason, Setting, ThreadSetting
from dbsched_control.signals import Signals
from dbsched_control.signals.containers import NO_RANK
from dbsched_control.snapshot import Snapshot

Cpus = tuple[int, ...]
_REASONS = (Reason.YIELD, Reason.FLOOR, Reason.INHERITANCE)


def thread_settings(
    snapshot: Snapshot, priorities: Priorities, confined_to: Mapping[str, Cpus]
) -> dict[int, ThreadSetting]:
    """By tid, for all threads that are not to be left as they are."""
    tasks, rows, settings = snapshot.tasks, priorities.rows, {}
    reasons = np.where(priorities.inherited, 2, priorities.boosted)
    levels = priorities.by_thread.values[rows]
    columns = tasks.tid[rows], levels, tasks.container[rows], priorities.confinable, reasons
    for tid, level, index, confinable, reason in zip(*(c.tolist() for c in columns), strict=True):
        cpus = confined_to.get(snapshot.containers[index].id) if confinable else None
        if level or cpus or reason:
            settings[tid] = ThreadSetting(PriorityLevel(level), cpus, _REASONS[reason])
    return settings


def confinement(
    signals: Signals, raised: Mapping[str, Setting], cpusets: Mapping[str, Cpus]
) -> tuple[dict[str, Cpus], set[str]]:
    """No priority protects a shared quota, but threads on n CPUs can burn only n of it.

    Returns those CPUs by container id, and the uids of throttled pods where this cannot help.
    """
    confined_to, cramped = {}, set()
    for container_id, (groups, waiting_rank, at_risk) in signals.contention.items():
        top, container = groups[0], groups[0].container
        limit = raised[container_id].value if container_id in raised else container.limit_cores
        if not limit:
            continue
        spare = int(limit - sum(g.smooth_cores for g in groups if g.rank <= waiting_rank))
        if top.throttled and top.latency_bound and (spare < 1 or waiting_rank == NO_RANK):
            cramped.add(top.pod.uid)
        # With no whole CPU to spare, one is still better than all: the quota lasts longer.
        allowed, cpus = max(spare, 1), cpusets.get(container_id, container.cpus)
        if at_risk and waiting_rank != NO_RANK and allowed < len(cpus):
            # Each container starts at a CPU of its own, so that they do not all crowd the first.
            first = zlib.crc32(container_id.encode()) % len(cpus)
            confined_to[container_id] = tuple(sorted((cpus + cpus)[first : first + allowed]))
    return confined_to, cramped
