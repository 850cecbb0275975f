"""Shares of the managed CPU as pod weights.

Promise 2 is kept here, whatever the shares are: in each tier the managed weights never add up to
more than their baselines do, a pod that keeps its baseline never gets less, and one whose weight
the kubelet reports as its request never gets more.
"""

import math
from collections.abc import Mapping

from dbsched_control.groups import keeps_baseline, untouchable
from dbsched_control.shares import apportion
from dbsched_control.snapshot import Pod, Snapshot, Tier, overlap

DEAD_BAND = 0.1
"""Weights stay as they are until one of them should grow or shrink by this much."""
SETTLE_S = 5.0
SETTLING_BAND = 0.6
"""The dead band for that long after a change, so that noise is not written every tick."""


class Weights:
    """Turns shares into weights, and keeps them steady."""

    def __init__(self) -> None:
        self._terms: list[tuple[str, Tier, int, bool, bool]] = []
        self._weights: dict[str, int] = {}
        self._settled_s = -math.inf

    def assign(self, snapshot: Snapshot, shares: Mapping[str, float]) -> dict[str, int]:
        """The weights that differ from their baselines, by pod uid."""
        pods = [pod for pod in _competitors(snapshot) if pod.uid in shares and not untouchable(pod)]
        weights = _weigh(pods, shares, snapshot.weight_range)
        terms = [
            (pod.uid, pod.tier, pod.baseline_weight, keeps_baseline(pod), pod.weight_is_request)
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


def _competitors(snapshot: Snapshot) -> list[Pod]:
    """A pod with CPUs of its own has no use for weight, and none to give."""
    pods_on: dict[tuple[int, ...], set[int]] = {}
    for container in snapshot.containers:
        pods_on.setdefault(container.cpus, set()).add(container.pod)
    apart = set[int]()
    for cpus, users in pods_on.items():
        if len(set[int]().union(*(pods_on[each] for each in pods_on if overlap(cpus, each)))) == 1:
            apart |= users
    return [pod for index, pod in enumerate(snapshot.pods) if index not in apart]


def _weigh(pods: list[Pod], shares: Mapping[str, float], bounds: tuple[int, int]) -> dict[str, int]:
    tiers = {tier: [pod for pod in pods if pod.tier is tier] for tier in Tier}
    weights = {}
    for tier, members in tiers.items():
        pool = float(sum(pod.baseline_weight for pod in members))
        if tier is Tier.GUARANTEED:
            pool = min(pool, _pool_beside_burstable(members, tiers[Tier.BURSTABLE], shares))
        least = [
            pod.baseline_weight if keeps_baseline(pod) else min(bounds[0], pod.baseline_weight)
            for pod in members
        ]
        parts = apportion(pool, [shares[pod.uid] for pod in members], least)
        for pod, part in zip(members, _without_raises(members, parts, least), strict=True):
            weights[pod.uid] = min(int(part + 1e-6), bounds[1])
    return weights


def _without_raises(pods: list[Pod], parts: list[float], least: list[int]) -> list[float]:
    """Where a weight must not rise, reach the same ratios by lowering its rivals further."""
    held = [
        (pod.baseline_weight, part)
        for pod, part in zip(pods, parts, strict=True)
        if pod.weight_is_request and part > pod.baseline_weight
    ]
    if not held:
        return parts
    scale = sum(baseline for baseline, _ in held) / sum(part for _, part in held)
    return [
        min(max(part * scale, low), pod.baseline_weight if pod.weight_is_request else math.inf)
        for pod, part, low in zip(pods, parts, least, strict=True)
    ]


def _pool_beside_burstable(
    guaranteed: list[Pod], burstable: list[Pod], shares: Mapping[str, float]
) -> float:
    """What the Guaranteed pods may weigh together if the Burstable ones are to get their shares.

    The Burstable tier's own weight is the kubelet's, so the only way to raise it is to lower
    its Guaranteed siblings.
    """
    their_share = sum(shares[pod.uid] for pod in burstable)
    if not guaranteed or not their_share:
        return float("inf")
    most_urgent = min(pod.work_class.rank for pod in burstable)
    if all(pod.work_class.rank <= most_urgent for pod in guaranteed):
        return float("inf")
    weight_per_share = sum(pod.baseline_weight for pod in burstable) / their_share
    return weight_per_share * sum(shares[pod.uid] for pod in guaranteed)
