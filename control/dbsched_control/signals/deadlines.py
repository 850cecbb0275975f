"""Work with a deadline that starves behind reports which only share a favoured pod's weight.

A weight that protects transactions also serves all else in their pod. Such work gets its CPU
request back, and the reports pay for that, since within their pod they yield.
"""

from dbsched_control.hysteresis import Hold
from dbsched_control.signals.claims import RESERVE_FOR_S
from dbsched_control.signals.containers import AT_RISK_ABOVE, NEAR_SLO_ABOVE
from dbsched_control.signals.groups import NOTICEABLE_CORES, Group, GroupStats


class DeadlineTracker:
    def __init__(self) -> None:
        self._starved_s: dict[int, float] = {}
        """By a group's serial: for how long it has been so, without a break."""
        self._behind = Hold[str](RESERVE_FOR_S)

    def update(self, stats: GroupStats) -> set[str]:
        """The uids of the pods that have lately fallen behind, while such reports run.

        There are none while urgent work is at risk, since it pays a little too.
        """
        self._behind.advance(stats.snapshot.time_s)
        before, self._starved_s = self._starved_s, {}
        riders = (each for each in stats.groups if each.shares_weight and not each.latency_bound)
        riding_cores, behind = sum(each.usage_cores for each in riders), set()
        for group in stats.groups:
            if not (group.has_deadline and riding_cores > group.usage_cores):
                continue
            if group.slo_s and _starves(group):
                starved_s = before.get(group.serial, 0.0) + stats.elapsed_s
                self._starved_s[group.serial] = starved_s
                if starved_s > NEAR_SLO_ABOVE * group.slo_s:
                    self._behind.renew(group.pod.uid)
            if group.pod.uid in self._behind:
                behind.add(group.pod.uid)
        return set() if any(map(_suffers, stats.groups)) else behind


def _starves(group: Group) -> bool:
    """It is late, has had a queue throughout the tick, and has waited for longer than it ran."""
    queued = group.demand_cores > 1 - NOTICEABLE_CORES
    return queued and group.slo_ratio > 1 and group.wait_ratio > 1 and not group.throttled


def _suffers(group: Group) -> bool:
    return group.urgent and group.held_up and (group.p99_over_slo or 0.0) > AT_RISK_ABOVE
