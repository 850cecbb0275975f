"""Contention inside each container: who waits beside whom, and whether its CPU limit hurts."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from dbsched_control.hysteresis import BackoffHold, Hold
from dbsched_control.plan import PriorityLevel
from dbsched_control.signals.groups import NOTICEABLE_CORES, RANKS, Group, GroupStats

CONTENDED_FOR_S = 300.0
"""Hysteresis, long enough that a report which runs every few minutes is demoted from its start."""
AT_RISK_ABOVE = 0.75
"""The SLO ratio at which work is at risk."""
AT_RISK_FOR_S = 60.0
"""After the last sign of risk. It doubles each time that the risk soon returns."""
NEAR_SLO_ABOVE = 0.2
NEAR_SLO_BESIDE_ABOVE = 0.5
"""The same for a class that shares its container with a more urgent one."""
ANY_LIFT = PriorityLevel.NORMAL - PriorityLevel.IDLE
LIGHT_LIFT = PriorityLevel.NICE_15 - PriorityLevel.IDLE
"""Enough to order statements, and little to the transactions beside them."""
NO_RANK = len(RANKS)
OTHER_WORK = 0.25
"""The share of the node that other work must take before a wait is put down to it."""
CROWD = 8
"""Runnable threads for each CPU, at which a session of ours would wait too long for its turn."""
BACKLOG = 2
"""Less urgent threads that wait for each one that runs."""


class Contention(NamedTuple):
    groups: list[Group]
    """Those at work, the most urgent first."""
    waiting_rank: int
    """The most urgent class that has had to wait beside a less urgent one, or `NO_RANK`."""
    limit_at_risk: bool
    """Whether throttling has lately put the SLO of that class, or a more urgent one, at risk."""
    delayed: bool
    """Whether its latency-bound work has had to wait while any other kind ran on the node."""
    crowded: bool
    backlogged: bool
    """Whether its less urgent work has lately had a `BACKLOG`."""
    most_lift: Mapping[int, int]
    """By rank, for the classes that have lately come near an SLO: the levels that they may be
    lifted for it."""

    @property
    def statements_yield_to(self) -> int:
        """Brief work need not have waited first, or each new wave would be a spike."""
        top, statements = self.groups[0], self.groups[0].pod.statements
        brief = top.latency_bound and statements and statements.brief_per_s > 0
        return top.rank if brief else self.waiting_rank


class ContentionTracker:
    def __init__(self) -> None:
        self._waiting = Hold[tuple[str, int]](CONTENDED_FOR_S)
        self._near_slo = Hold[tuple[str, int]](CONTENDED_FOR_S)
        self._at_risk = BackoffHold[str](AT_RISK_FOR_S)
        self._delayed, self._crowded = Hold[str](CONTENDED_FOR_S), Hold[str](CONTENDED_FOR_S)
        self._backlogged = Hold[str](CONTENDED_FOR_S)
        self._at_slo = Hold[tuple[str, int]](CONTENDED_FOR_S)

    def update(self, stats: GroupStats) -> dict[str, Contention]:
        holds = self._at_risk, self._delayed, self._crowded, self._backlogged
        for hold in (self._waiting, self._near_slo, self._at_slo, *holds):
            hold.advance(stats.snapshot.time_s)
        found = {}
        urgent_cores = sum(group.usage_cores for group in stats.groups if group.urgent)
        others_run = stats.snapshot.busy_cores - urgent_cores > OTHER_WORK * stats.snapshot.cores
        live = (group for group in stats.groups if group.live)
        for container_id, members in groupby(live, lambda group: group.container.id):
            groups = list(members)
            waiting_rank = self._waiting_rank(groups)
            at_risk = any(_at_risk(group) for group in groups if group.rank <= waiting_rank)
            if at_risk and groups[0].throttled and groups[0].container.limit_cores:
                self._at_risk.renew(container_id)
            waits = groups[0].latency_bound and groups[0].waits_for_cpu
            if others_run and (waits or container_id in self._delayed):
                self._delayed.renew(container_id)
            if sum(group.wait_cores for group in groups) > CROWD * len(groups[0].container.cpus):
                self._crowded.renew(container_id)
            if _has_backlog([group for group in groups if not group.latency_bound]):
                self._backlogged.renew(container_id)
            at_risk, delayed, crowded, backlogged = (container_id in each for each in holds)
            most_lift = {group.rank: lift for group in groups if (lift := self._most_lift(group))}
            found[container_id] = Contention(
                groups, waiting_rank, at_risk, delayed, crowded, backlogged, most_lift
            )
        return found

    def _most_lift(self, group: Group) -> int:
        """A lift lengthens the tail of more urgent work, so it goes by how much it is needed."""
        key, beside = (group.container.id, group.rank), group.shares_weight
        if group.slo_s and group.slo_ratio > (NEAR_SLO_BESIDE_ABOVE if beside else NEAR_SLO_ABOVE):
            self._near_slo.renew(key)
        if group.slo_s and group.slo_ratio > AT_RISK_ABOVE:
            self._at_slo.renew(key)
        if not (group.slo_s and key in self._near_slo):
            return 0
        return LIGHT_LIFT if beside and key not in self._at_slo else ANY_LIFT

    def _waiting_rank(self, groups: list[Group]) -> int:
        keys = [(group.container.id, group.rank) for group in groups]
        for index, (group, key) in enumerate(zip(groups, keys, strict=True)):
            rivals_cores = sum(rival.usage_cores for rival in groups[index + 1 :])
            if rivals_cores > NOTICEABLE_CORES and (group.held_up or key in self._waiting):
                self._waiting.renew(key)
        return next((key[1] for key in keys if key in self._waiting), NO_RANK)


def _has_backlog(groups: list[Group]) -> bool:
    usage_cores = max(sum(group.usage_cores for group in groups), NOTICEABLE_CORES)
    return sum(group.wait_cores for group in groups) > BACKLOG * usage_cores


def _at_risk(group: Group) -> bool:
    """A throttled thread counts as waiting, so its wait is asked only if latency is unknown."""
    if group.latency_bound and group.p99_over_slo is not None:
        return group.p99_over_slo > AT_RISK_ABOVE
    return group.slo_s is not None and group.slo_ratio > AT_RISK_ABOVE
