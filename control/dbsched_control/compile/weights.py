"""Keeps pod weights steady, so that noise is not written every tick."""

import math
from collections.abc import Mapping
from operator import attrgetter

from dbsched_control.signals.requests import Due
from dbsched_control.snapshot import Snapshot

DEAD_BAND = 0.1
"""Weights stay as they are until one of them should grow or shrink by this much."""
SETTLE_S = 5.0
SETTLING_BAND = 0.6
"""The dead band for that long after a change."""
_TERMS = attrgetter(
    *("uid", "qos_class", "baseline_weight", "keeps_baseline", "weight_is_request"),
    *("owner", "unfavoured"),
)


class DeadBand:
    """Old weights are kept only on the terms on which they were granted."""

    def __init__(self) -> None:
        self._terms: object = None
        self._weights: Mapping[str, int] = {}
        self._settled_s = -math.inf

    def steady(
        self, snapshot: Snapshot, weights: Mapping[str, int], dues: Mapping[str, Due]
    ) -> dict[str, int]:
        """The weights that differ from their baselines, by pod uid."""
        pods = [pod for pod in snapshot.pods if pod.uid in weights]
        terms = list(map(_TERMS, pods))
        band = SETTLING_BAND if snapshot.time_s < self._settled_s else DEAD_BAND
        if all(weights[pod.uid] == pod.baseline_weight for pod in pods):
            self._terms, self._weights, self._settled_s = terms, weights, -math.inf
        elif terms != self._terms or any(
            _must_move(was, weights[uid], dues.get(uid), band) for uid, was in self._weights.items()
        ):
            self._terms, self._weights = terms, weights
            self._settled_s = snapshot.time_s + SETTLE_S
        return {
            pod.uid: self._weights[pod.uid]
            for pod in pods
            if self._weights[pod.uid] != pod.baseline_weight
        }


def _must_move(was: int, granted: int, due: Due | None, band: float) -> bool:
    """A due is never put off. Nor is a step down towards one, since the next starts from it."""
    if due and was < due.least_weight:
        return True
    band = DEAD_BAND if due and granted == due.least_weight else band
    return abs(granted - was) > band * min(granted, was)
