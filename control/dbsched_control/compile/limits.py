"""Finds the pods that something holds back which no setting of ours can cure."""

from collections.abc import Collection

from dbsched_control.hysteresis import Hold
from dbsched_control.plan import Limit
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import Group
from dbsched_control.signals.rivals import beyond_weights
from dbsched_control.snapshot import overlap

LIMIT_BOUND_FOR_S = 10.0
UNREACHABLE_AFTER_S = 10.0
OUT_OF_REACH = 0.25
"""The share of a pod's CPUs that must go to work we cannot rank before we blame it."""


class LimitTracker:
    def __init__(self) -> None:
        self._limit_bound = Hold[str](LIMIT_BOUND_FOR_S)
        self._since_s: dict[str, float] = {}

    def update(self, signals: Signals, cramped: Collection[str]) -> dict[str, Limit]:
        now_s = signals.snapshot.time_s
        self._limit_bound.advance(now_s)
        for uid in cramped:
            self._limit_bound.renew(uid)
        short = {
            group.pod.uid: Limit.OVER_REQUEST if group.pod.unfavoured else Limit.SHARE_UNREACHABLE
            for group in signals.stats.groups
            if _unreachable(group, signals)
        }
        self._since_s = {uid: self._since_s.get(uid, now_s) for uid in short}
        limits = {
            uid: limit
            for uid, limit in short.items()
            if now_s - self._since_s[uid] >= UNREACHABLE_AFTER_S
        }
        limits |= dict.fromkeys(self._limit_bound.keys(), Limit.LIMIT_BOUND)
        return {pod.uid: limits[pod.uid] for pod in signals.snapshot.pods if pod.uid in limits}


def _unreachable(group: Group, signals: Signals) -> bool:
    """Whether it is over its SLO at full protection, behind work that its weight cannot outrank."""
    if not (group.latency_bound and group.waits_for_cpu) or group.throttled:
        return False
    if group.pod.unfavoured:
        return group.slo_ratio >= 1
    if signals.classes.protection[group.rank] < 1 or group.slo_ratio < 1:
        return False
    cpus, qos_class = group.container.cpus, group.pod.qos_class
    within_reach_cores = sum(
        other.usage_cores
        for other in signals.stats.groups
        if overlap(other.container.cpus, cpus)
        and (
            other.rank <= group.rank
            or other.pod is group.pod
            or (other.pod.may_change and not beyond_weights(qos_class, other.pod.qos_class))
        )
    )
    busy_cores = len(cpus) - signals.snapshot.idle_cores(cpus)
    return busy_cores - within_reach_cores > OUT_OF_REACH * len(cpus)
