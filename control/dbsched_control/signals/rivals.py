"""The pods that take CPU from work at risk, and that no weight can rank below it."""

import math
from typing import NamedTuple

from dbsched_control.hysteresis import Hold
from dbsched_control.signals.claims import Claim, Claims
from dbsched_control.signals.groups import SLIGHT_CORES, Group, GroupStats
from dbsched_control.snapshot import Pod, QosClass, overlap
from dbsched_control.tuning import Tuning

BUSY_FOR_S = 30.0
RESERVE_MARGIN = 1.25
"""A capped rival still takes its turns first, in each period."""


class Rival(NamedTuple):
    groups: dict[int, Group]
    """One for each of its busy containers, by its index in `GroupStats.groups`."""
    squeeze: float
    """How long latency-bound work has been at risk because of it: from 0 to 1."""
    reserved_cores: float
    """What the work with a deadline that it starves asks for, and what teams have a claim to."""
    victim: str
    """The name of an entry that is at risk."""
    for_teams: bool = False
    """Only other teams' work is at risk, so the cap frees no more than those teams request."""


class RivalTracker:
    def __init__(self, tuning: Tuning) -> None:
        self._claims, self._busy = Claims(tuning), Hold[str](BUSY_FOR_S)

    def update(self, stats: GroupStats) -> dict[str, Rival]:
        busy = self._busy_groups(stats)
        upheld = self._claims.update(
            stats, lambda victim: any(_competes(victim, group) for group in busy.values())
        )
        rivals: dict[str, Rival] = {}
        for index, group in busy.items():
            if claims := [claim for claim in upheld if _competes(claim.group, group)]:
                rival = rivals.get(group.pod.uid) or _rival(group.pod, claims, stats)
                rivals.setdefault(group.pod.uid, rival).groups[index] = group
        return rivals

    def _busy_groups(self, stats: GroupStats) -> dict[int, Group]:
        """Those that could give way. A cap on a light sidecar would win nothing."""
        self._busy.advance(stats.snapshot.time_s)
        busy = {}
        for index, group in enumerate(stats.groups):
            if group.live and group.pod.may_lose and not (group.urgent or group.shares_weight):
                if group.throttled or group.container.usage_cores + group.wait_cores > SLIGHT_CORES:
                    self._busy.renew(group.container.id)
                if group.container.id in self._busy:
                    busy[index] = group
        return busy


def beyond_weights(victim: QosClass, rival: QosClass) -> bool:
    """Whether no pod weight that we may write can favour a pod of one QoS class over another's."""
    if victim is rival or rival is QosClass.BEST_EFFORT:
        return False
    return victim is QosClass.BEST_EFFORT or rival is QosClass.BURSTABLE


def _competes(victim: Group, rival: Group) -> bool:
    return (
        victim.pod.rank_beside(rival.pod, victim.rank)
        < rival.pod.rank_beside(victim.pod, rival.rank)
        and beyond_weights(victim.pod.qos_class, rival.pod.qos_class)
        and overlap(victim.container.cpus, rival.container.cpus)
    )


def _rival(pod: Pod, claims: list[Claim], stats: GroupStats) -> Rival:
    if trusted := [claim for claim in claims if claim.group.pod.team in (None, pod.team)]:
        squeeze, victim = max(claim.squeeze for claim in trusted), trusted[0].group.pod
        return Rival({}, squeeze, sum(map(_reserved_cores, trusted)), victim.entry)
    squeezes: dict[str | None, float] = {}
    for claim in claims:
        team = claim.group.pod.team
        squeezes[team] = max(squeezes.get(team, 0.0), claim.squeeze)
    reserved_cores = sum(each * _unused_cores(team, stats) for team, each in squeezes.items())
    return Rival({}, 0.0, reserved_cores, claims[0].group.pod.entry, for_teams=True)


def _unused_cores(team: str | None, stats: GroupStats) -> float:
    requested = sum(pod.request_cores for pod in stats.snapshot.pods if pod.team == team)
    return max(requested - sum(g.smooth_cores for g in stats.groups if g.pod.team == team), 0.0)


def _reserved_cores(claim: Claim) -> float:
    group = claim.group
    if not group.has_deadline:
        return 0.0
    wanted_cores = group.smooth_cores + group.wait_cores
    return RESERVE_MARGIN * min(wanted_cores, group.container.limit_cores or math.inf)
