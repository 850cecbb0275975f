"""What a pod must be given, if its owner is to get the CPU that it requests.

An owner is a team, a pod under `otherPods`, or the policy with all its own pods. Like a floor, this
is steered by measured CPU. A pod's use never falls faster than its weight does, so one that uses
twice its due can lose half of its weight. One that uses less than its due has its full weight.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dbsched_control.shares import transfer
from dbsched_control.signals.groups import RANKS, TRACE_CORES, GroupStats
from dbsched_control.snapshot import Pod, QosClass

MARGIN = 1.1
"""The steering aims this far above a due, so that its ripple stays above it."""
DEEPEST = 16
"""The most that a weight is divided by: the next tick must find the pod slowed, and not stopped."""


class Due(NamedTuple):
    cores: float
    """Its request, with what passes between its owner's pods for the sake of their classes."""
    weight: float
    """Its baseline, with the same."""
    least_weight: int


@dataclass(slots=True)
class _Load:
    pod: Pod
    rank: int = RANKS[-1]
    """That of its most urgent work."""
    usage_cores: float = 0.0
    demand_cores: float = 0.0


def steer_requests(
    stats: GroupStats, weights: Mapping[str, float], behind: Collection[str]
) -> dict[str, Due]:
    """By pod uid, given the last weights that differed from their baselines.

    The policy's own pods have a due only beside a team's, or when they are `behind` a deadline.
    Otherwise they have their floors.
    """
    with_teams = any(pod.team for pod in stats.snapshot.pods)
    loads: dict[str, _Load] = {}
    for group in stats.groups:
        if with_teams or group.pod.other or group.pod.uid in behind:
            load = loads.setdefault(group.pod.uid, _Load(group.pod))
            load.rank = min(load.rank, group.rank) if group.live else load.rank
            load.usage_cores += group.usage_cores
            load.demand_cores += group.smooth_cores + group.wait_cores
    # Weight cannot pass from one QoS class to another.
    siblings: defaultdict[tuple[str | None, QosClass], list[_Load]] = defaultdict(list)
    for load in loads.values():
        siblings[load.pod.owner, load.pod.qos_class].append(load)
    return {
        load.pod.uid: _due(load, weight, weights.get(load.pod.uid, load.pod.baseline_weight))
        for members in siblings.values()
        for load, weight in zip(
            members, _by_urgency(members, stats.snapshot.weight_range[0]), strict=True
        )
    }


def _by_urgency(members: list[_Load], smallest: int) -> list[float]:
    """One owner's baselines, after its urgent pods have taken what they lack from the others.

    A request that lies idle is not passed on, or a class would be a way to gain from it.
    """
    weights = [float(each.pod.baseline_weight) for each in members]
    if len(ranks := sorted({each.rank for each in members})) == 1:
        return weights
    total = sum(weights)
    wanted = [
        each.pod.baseline_weight * each.demand_cores / max(each.pod.request_cores, TRACE_CORES)
        for each in members
    ]
    for rank in ranks[:-1]:
        spare, short = [], []
        for each, weight, want in zip(members, weights, wanted, strict=True):
            gives = each.rank > rank and each.pod.may_lose
            takes = each.rank == rank and each.pod.may_change and not each.pod.weight_is_request
            kept = max(each.pod.floor * total, smallest)
            spare.append(max(min(weight, want) - kept, 0.0) if gives else 0.0)
            short.append(max(want - weight, 0.0) if takes else 0.0)
        weights = [sum(pair) for pair in zip(weights, transfer(spare, short), strict=True)]
    return weights


def _due(load: _Load, weight: float, last_weight: float) -> Due:
    cores = load.pod.request_cores * weight / load.pod.baseline_weight
    served = load.usage_cores > cores
    needed = last_weight * MARGIN * cores / load.usage_cores if served else math.inf
    return Due(cores, weight, math.ceil(min(max(needed, weight / DEEPEST), int(weight + 1e-6))))
