"""Promise 2: shares as pod weights that cost other pods nothing.

In each QoS class the managed weights never add up to more than their baselines do. A pod that keeps
its baseline never gets less, and one whose weight the kubelet reports as a request never gets more.
A pod with a due gets no less than that needs.
"""

import math
from collections.abc import Mapping

from dbsched_api.classes import WorkClass
from dbsched_control.shares import apportion
from dbsched_control.signals.requests import Due
from dbsched_control.snapshot import Pod, QosClass, Snapshot, overlap


def grant_weights(
    snapshot: Snapshot, shares: Mapping[str, float], dues: Mapping[str, Due]
) -> dict[str, int]:
    pods = [pod for pod in _competitors(snapshot) if pod.uid in shares and pod.may_change]
    return _weigh(pods, shares, dues, snapshot.weight_range)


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


def _weigh(
    pods: list[Pod], shares: Mapping[str, float], dues: Mapping[str, Due], bounds: tuple[int, int]
) -> dict[str, int]:
    by_qos = {qos: [pod for pod in pods if pod.qos_class is qos] for qos in QosClass}
    weights = {}
    for qos, members in by_qos.items():
        pool = float(sum(pod.baseline_weight for pod in members))
        if qos is QosClass.GUARANTEED:
            pool = min(pool, _pool_beside_burstable(members, by_qos[QosClass.BURSTABLE], shares))
        least = [_least(pod, dues.get(pod.uid), bounds[0]) for pod in members]
        parts = apportion(pool, [shares[pod.uid] for pod in members], least)
        for pod, part in zip(members, _without_raises(members, parts, least), strict=True):
            most = dues[pod.uid].weight if pod.other or pod.unfavoured else math.inf
            weights[pod.uid] = int(min(part, max(most, bounds[0]), bounds[1]) + 1e-6)
    return weights


def _least(pod: Pod, due: Due | None, smallest: int) -> int:
    kept = pod.baseline_weight if pod.keeps_baseline else min(smallest, pod.baseline_weight)
    return max(kept, due.least_weight) if due else kept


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


def _rank(pod: Pod) -> int:
    return (WorkClass.BACKGROUND if pod.unfavoured else pod.work_class).rank


def _pool_beside_burstable(
    guaranteed: list[Pod], burstable: list[Pod], shares: Mapping[str, float]
) -> float:
    """What the Guaranteed pods may weigh together if the Burstable ones are to get their shares.

    The Burstable cgroup's own weight is the kubelet's, so the only way to raise it is to lower
    its Guaranteed siblings.
    """
    their_share = sum(shares[pod.uid] for pod in burstable)
    if not guaranteed or not their_share:
        return float("inf")
    most_urgent = min(map(_rank, burstable))
    if all(_rank(pod) <= most_urgent for pod in guaranteed):
        return float("inf")
    weight_per_share = sum(pod.baseline_weight for pod in burstable) / their_share
    return weight_per_share * sum(shares[pod.uid] for pod in guaranteed)
