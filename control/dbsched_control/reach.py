"""Finds the pods whose share no setting of ours can secure."""

from dbsched_control.caps import beyond_weights
from dbsched_control.groups import LATENCY_BOUND, Census, untouchable
from dbsched_control.pressure import Pressure, strain
from dbsched_control.snapshot import overlap
from dbsched_control.tuning import Tuning

PATIENCE_S = 10.0
OUT_OF_REACH = 0.25
"""The share of a pod's CPUs that must go to work we cannot rank before we blame it."""


class Reach:
    """A pod is reported once it has been strained, at full protection, for a while."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._since_s: dict[str, float] = {}

    def unreachable(self, census: Census, pressure: Pressure) -> list[str]:
        snapshot = census.snapshot
        since_s = {}
        for group in census.groups:
            if not LATENCY_BOUND[group.rank] or group.throttled or group.wait_ratio < 0.1:
                continue
            if pressure.protection[group.rank] < 1 or strain(group, self._tuning) < 1:
                continue
            cpus = group.container.cpus
            present = [each for each in census.groups if overlap(each.container.cpus, cpus)]
            managed_cores = sum(each.usage_cores for each in present)
            unmanaged_cores = len(cpus) - snapshot.idle_cores(cpus) - managed_cores
            beyond_cores = unmanaged_cores + sum(
                rival.usage_cores
                for rival in present
                if rival.rank > group.rank
                and rival.pod is not group.pod
                and (untouchable(rival.pod) or beyond_weights(group.pod.tier, rival.pod.tier))
            )
            if beyond_cores > OUT_OF_REACH * len(cpus):
                since_s[group.pod.uid] = self._since_s.get(group.pod.uid, snapshot.time_s)
        self._since_s = since_s
        return [uid for uid, start in since_s.items() if snapshot.time_s - start >= PATIENCE_S]
