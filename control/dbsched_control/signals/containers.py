"""Contention inside each container: who waits beside whom, and whether its CPU limit hurts."""

from itertools import groupby
from typing import NamedTuple

from dbsched_control.hysteresis import BackoffHold, Hold
from dbsched_control.signals.groups import NOTICEABLE_CORES, RANKS, Group, GroupStats

CONTENDED_FOR_S = 300.0
"""Hysteresis, long enough that a report which runs every few minutes is demoted from its start."""
AT_RISK_ABOVE = 0.75
"""The SLO ratio at which throttled work is at risk."""
AT_RISK_FOR_S = 60.0
"""After the last sign of risk. It doubles each time that the risk soon returns."""
NO_RANK = len(RANKS)


class Contention(NamedTuple):
    groups: list[Group]
    """Those at work, the most urgent first."""
    waiting_rank: int
    """The most urgent class that has had to wait beside a less urgent one, or `NO_RANK`."""
    limit_at_risk: bool
    """Whether throttling has lately put the SLO of that class, or a more urgent one, at risk."""


class ContentionTracker:
    def __init__(self) -> None:
        self._waiting = Hold[tuple[str, int]](CONTENDED_FOR_S)
        self._at_risk = BackoffHold[str](AT_RISK_FOR_S)

    def update(self, stats: GroupStats) -> dict[str, Contention]:
        for hold in (self._waiting, self._at_risk):
            hold.advance(stats.snapshot.time_s)
        found = {}
        live = (group for group in stats.groups if group.live)
        for container_id, members in groupby(live, lambda group: group.container.id):
            groups = list(members)
            waiting_rank = self._waiting_rank(groups)
            at_risk = any(_at_risk(group) for group in groups if group.rank <= waiting_rank)
            if at_risk and groups[0].throttled and groups[0].container.limit_cores:
                self._at_risk.renew(container_id)
            found[container_id] = Contention(groups, waiting_rank, container_id in self._at_risk)
        return found

    def _waiting_rank(self, groups: list[Group]) -> int:
        keys = [(group.container.id, group.rank) for group in groups]
        for index, (group, key) in enumerate(zip(groups, keys, strict=True)):
            rivals_cores = sum(rival.usage_cores for rival in groups[index + 1 :])
            if rivals_cores > NOTICEABLE_CORES and (group.held_up or key in self._waiting):
                self._waiting.renew(key)
        return next((key[1] for key in keys if key in self._waiting), NO_RANK)


def _at_risk(group: Group) -> bool:
    """A throttled thread counts as waiting, so its wait is asked only if latency is unknown."""
    if group.latency_bound and group.p99_over_slo is not None:
        return group.p99_over_slo > AT_RISK_ABOVE
    return group.slo_s is not None and group.slo_ratio > AT_RISK_ABOVE
