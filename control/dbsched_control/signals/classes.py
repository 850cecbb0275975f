"""Which classes are in trouble, and how badly."""

import math
from dataclasses import dataclass

from dbsched_control.signals.floors import FLOOR_MARGIN, Floors
from dbsched_control.signals.groups import LATENCY_BOUND, RANKS, SLIGHT_CORES, Group, GroupStats
from dbsched_control.tuning import Tuning

QUIET_AFTER_S = 60.0
RUNAWAY_SHARE = 0.55
"""A tenant runs away if it has this much of the CPU, and a queue that would fill all of it."""


@dataclass(frozen=True, slots=True)
class ClassSignals:
    protection: tuple[float, ...] = (0.0,) * len(RANKS)
    """By rank: from 0, the kubelet's shares, to 1, the class's full priority. It rises fast and
    falls slowly, and so settles near the smallest shift that meets the SLO."""
    slo_ratio: tuple[float, ...] = (0.0,) * len(RANKS)
    """By rank: the worst among the groups that are held up."""
    breached: frozenset[int] = frozenset()
    """The latency-bound classes that are over an SLO while they are held up."""
    newly_breached: bool = False
    overloaded: bool = False
    """Latency-bound work alone fills the node."""
    runaways: frozenset[int] = frozenset()
    """The serials of groups that have run away from the other tenants of their class, for as long
    as their queues last."""
    contended_at_s: float = -math.inf
    quiet: bool = True
    """No work to speak of has had to wait lately."""


def class_signals(
    stats: GroupStats, floors: Floors, last: ClassSignals, tuning: Tuning
) -> ClassSignals:
    # That other pods compete among themselves is no reason to change anything.
    held_up = [group for group in stats.groups if group.held_up and not group.pod.other]
    heeded = [group for group in held_up if not group.pod.unfavoured]
    worst = [max((g.slo_ratio for g in heeded if g.rank == rank), default=0.0) for rank in RANKS]
    breached = frozenset(group.rank for group in held_up if group.in_breach)

    def protection(rank: int) -> float:
        level = last.protection[rank]
        if rank in breached:
            level = 1.0
        elif worst[rank] > tuning.protect_above:
            level += tuning.protect_per_s * stats.elapsed_s
        elif worst[rank] < tuning.relax_below:
            level -= tuning.relax_per_s * stats.elapsed_s
        return min(max(level, 0.0), 1.0)

    now_s = stats.snapshot.time_s
    contended = breached or any(g.demand_cores > SLIGHT_CORES or g.blocked for g in held_up)
    contended_at_s = now_s if contended else last.contended_at_s
    return ClassSignals(
        protection=tuple(map(protection, RANKS)),
        slo_ratio=tuple(worst),
        breached=breached,
        newly_breached=bool(breached - last.breached),
        overloaded=_overloaded(stats, floors),
        runaways=frozenset(g.serial for g in stats.groups if _runs_away(g, stats, last.runaways)),
        contended_at_s=contended_at_s,
        quiet=now_s - contended_at_s > QUIET_AFTER_S,
    )


def _overloaded(stats: GroupStats, floors: Floors) -> bool:
    urgent = [group for group in stats.groups if group.urgent]
    usage, wait = sum(g.usage_cores for g in urgent), sum(g.wait_cores for g in urgent)
    reserved = sum(floors.reserved[rank] for rank in RANKS if not LATENCY_BOUND[rank])
    within_reach = (0.95 - FLOOR_MARGIN * reserved) * stats.capacity_cores
    return usage > within_reach and wait > max(usage, 0.5)


def _runs_away(group: Group, stats: GroupStats, known: frozenset[int]) -> bool:
    if not group.urgent or group.wait_cores < stats.capacity_cores:
        return False
    if group.serial in known:
        return True
    return group.usage_cores > RUNAWAY_SHARE * stats.capacity_cores and any(
        other.live and other.rank == group.rank and other.pod is not group.pod
        for other in stats.groups
    )
