"""Who is in trouble: the slow-moving judgements that `rules` and the guard act on."""

import math

from dbsched_control.floors import FLOOR_MARGIN, Floors
from dbsched_control.groups import LATENCY_BOUND, RANKS, SLIGHT_CORES, Census, Group
from dbsched_control.tuning import Tuning

QUIET_AFTER_S = 60.0
RUNAWAY_SHARE = 0.55
"""A tenant runs away if it has this much of the CPU, and a queue that would fill all of it."""


def strain(group: Group, tuning: Tuning) -> float:
    """How near a group is to breaching its SLO, where 1 is a breach.

    Unknown latency is not zero latency: such a group is judged by its run-queue wait.
    """
    measured = group.p99_over_slo
    if measured is None:
        return group.wait_ratio / tuning.blind_wait_ratio
    if LATENCY_BOUND[group.rank]:
        return max(measured, group.wait_ratio / tuning.sighted_wait_ratio)
    # A long query shows in a percentile only when it is over, and then it is too late.
    return max(measured, group.oldest_s / group.slo_s if group.slo_s else 0.0)


class Pressure:
    """The state of each class; every list is by rank."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self.protection = [0.0] * len(RANKS)
        """From 0, the kubelet's shares, to 1, the class's full priority. It rises fast and falls
        slowly, and so settles near the smallest shift that meets the SLO."""
        self.floors = Floors()
        self.strain = [0.0] * len(RANKS)
        self.breached: frozenset[int] = frozenset()
        """The latency-bound classes that are over an SLO while they wait."""
        self.overloaded = False
        self.runaways: frozenset[int] = frozenset()
        """The serials of groups that have run away from the other tenants of their class, for as
        long as their queues last."""
        self.quiet = True
        """Whether no work to speak of has had to wait lately."""
        self._contended_at_s = -math.inf

    def update(self, census: Census) -> None:
        self._protect(census)
        self.floors.update(census)
        self.overloaded = self._overloaded(census)
        self.runaways = frozenset(g.serial for g in census.groups if self._runs_away(g, census))
        now_s = census.snapshot.time_s
        if self.breached or any(map(_contends, census.groups)):
            self._contended_at_s = now_s
        self.quiet = now_s - self._contended_at_s > QUIET_AFTER_S

    def _protect(self, census: Census) -> None:
        tuning = self._tuning
        self.strain = [0.0] * len(RANKS)
        breached = set()
        for group in census.groups:
            if group.waits:
                self.strain[group.rank] = max(self.strain[group.rank], strain(group, tuning))
                if LATENCY_BOUND[group.rank] and (group.p99_over_slo or 0.0) > 1:
                    breached.add(group.rank)
        self.breached = frozenset(breached)
        for rank in RANKS:
            level = self.protection[rank]
            if rank in breached:
                level = 1.0
            elif self.strain[rank] > tuning.protect_above:
                level += tuning.protect_per_s * census.elapsed_s
            elif self.strain[rank] < tuning.relax_below:
                level -= tuning.relax_per_s * census.elapsed_s
            self.protection[rank] = min(max(level, 0.0), 1.0)

    def _overloaded(self, census: Census) -> bool:
        usage = sum(census.usage_cores[rank] for rank in RANKS if LATENCY_BOUND[rank])
        wait = sum(census.wait_cores[rank] for rank in RANKS if LATENCY_BOUND[rank])
        reserved = sum(self.floors.reserved[rank] for rank in RANKS if not LATENCY_BOUND[rank])
        within_reach = (0.95 - FLOOR_MARGIN * reserved) * census.capacity_cores
        return usage > within_reach and wait > max(usage, 0.5)

    def _runs_away(self, group: Group, census: Census) -> bool:
        if not LATENCY_BOUND[group.rank] or group.wait_cores < census.capacity_cores:
            return False
        if group.serial in self.runaways:
            return True
        return group.usage_cores > RUNAWAY_SHARE * census.capacity_cores and any(
            other.live and other.rank == group.rank and other.pod is not group.pod
            for other in census.groups
        )


def _contends(group: Group) -> bool:
    demand_cores = group.usage_cores + group.wait_cores
    return group.waits and (demand_cores > SLIGHT_CORES or group.blocked > 0)
