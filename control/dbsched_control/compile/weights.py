"""Keeps pod weights steady, so that noise is not written every tick."""

import math
from collections.abc import Mapping

from dbsched_control.snapshot import QosClass, Snapshot

DEAD_BAND = 0.1
"""Weights stay as they are until one of them should grow or shrink by this much."""
SETTLE_S = 5.0
SETTLING_BAND = 0.6
"""The dead band for that long after a change."""


class DeadBand:
    """Old weights are kept only on the terms on which they were granted."""

    def __init__(self) -> None:
        self._terms: list[tuple[str, QosClass, int, bool, bool]] = []
        self._weights: Mapping[str, int] = {}
        self._settled_s = -math.inf

    def steady(self, snapshot: Snapshot, weights: Mapping[str, int]) -> dict[str, int]:
        """The weights that differ from their baselines, by pod uid."""
        pods = [pod for pod in snapshot.pods if pod.uid in weights]
        terms = [
            (pod.uid, pod.qos_class, pod.baseline_weight, pod.keeps_baseline, pod.weight_is_request)
            for pod in pods
        ]
        band = SETTLING_BAND if snapshot.time_s < self._settled_s else DEAD_BAND
        if all(weights[pod.uid] == pod.baseline_weight for pod in pods):
            self._terms, self._weights, self._settled_s = terms, weights, -math.inf
        elif terms != self._terms or any(
            abs(weights[uid] - was) > band * min(weights[uid], was)
            for uid, was in self._weights.items()
        ):
            self._terms, self._weights = terms, weights
            self._settled_s = snapshot.time_s + SETTLE_S
        return {
            pod.uid: self._weights[pod.uid]
            for pod in pods
            if self._weights[pod.uid] != pod.baseline_weight
        }
