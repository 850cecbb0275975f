"""Caps on rivals that no weight can rank: the last resort, since a cap leaves CPU idle.

Latency-bound work needs the CPU at once, so its rivals are squeezed until it is well. Work with a
deadline only needs enough of it, so its rivals are held to what it does not ask for.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from dbsched_control.claims import Claim, Claims
from dbsched_control.floors import Floors
from dbsched_control.groups import (
    HEADROOM,
    LATENCY_BOUND,
    SLIGHT_CORES,
    Census,
    Group,
    keeps_baseline,
    untouchable,
)
from dbsched_control.memory import Hold
from dbsched_control.observation import CAP_RANGE, Correction
from dbsched_control.plan import Cap
from dbsched_control.snapshot import Tier, overlap
from dbsched_control.tuning import Tuning

GRAIN_CORES = 0.05
"""Caps are multiples of this. Rewriting a quota refills it, so it must seldom change."""
LEAST_QUOTA_CORES = 0.01
RESERVE_MARGIN = 1.25
"""A capped rival still takes its turns first, in each period."""
BUSY_FOR_S = 30.0


def beyond_weights(victim: Tier, rival: Tier) -> bool:
    """Whether no pod weight that we may write can favour a pod of one tier over another's."""
    if victim is rival or rival is Tier.BEST_EFFORT:
        return False
    return victim is Tier.BEST_EFFORT or rival is Tier.BURSTABLE


@dataclass(slots=True)
class _Rival:
    """A pod to be capped."""

    claims: list[Claim]
    groups: dict[int, Group] = field(default_factory=dict)
    """One for each of its busy containers, by its index in the census."""


class Caps:
    def __init__(self, tuning: Tuning) -> None:
        self._claims = Claims(tuning)
        self._busy = Hold[str](BUSY_FOR_S)
        self._rivals: dict[str, _Rival] = {}
        self._containers: set[str] = set()

    def __contains__(self, container_id: str) -> bool:
        return container_id in self._containers

    @property
    def squeeze(self) -> float:
        return max((claim.squeeze for claim in self._claims.upheld), default=0.0)

    def update(self, census: Census) -> None:
        cappable = self._cappable(census)
        self._claims.update(
            census, lambda victim: any(_competes(victim, rival) for rival in cappable.values())
        )
        self._rivals = {}
        for index, group in cappable.items():
            if claims := [each for each in self._claims.upheld if _competes(each.group, group)]:
                self._rivals.setdefault(group.pod.uid, _Rival(claims)).groups[index] = group
        self._containers = {
            group.container.id for rival in self._rivals.values() for group in rival.groups.values()
        }

    def _cappable(self, census: Census) -> dict[int, Group]:
        """A light sidecar is left alone: a cap on it would win nothing, and could fail a probe."""
        self._busy.advance(census.snapshot.time_s)
        cappable = {}
        for index, group in enumerate(census.groups):
            pod = group.pod
            spared = untouchable(pod) or keeps_baseline(pod) or LATENCY_BOUND[group.rank]
            if spared or group.rides or not group.live:
                continue
            if group.throttled or group.container.usage_cores + group.wait_cores > SLIGHT_CORES:
                self._busy.renew(group.container.id)
            if group.container.id in self._busy:
                cappable[index] = group
        return cappable

    def assign(
        self,
        census: Census,
        floors: Floors,
        pod_shares: Mapping[str, float],
        correction: Correction | None,
    ) -> dict[str, Cap]:
        """By pod uid."""
        caps = {}
        for uid, rival in self._rivals.items():
            groups = list(rival.groups.values())
            cores, least_cores = self._allowance(census, uid, pod_shares)
            if correction:
                cores *= CAP_RANGE ** fmean(float(correction.cap[index]) for index in rival.groups)
                if any((group.pod.entry, group.rank) in floors.relief for group in groups):
                    cores = max(cores, least_cores)
            cores = _whole_grains(cores)
            if quotas := _divide(cores, groups):
                caps[uid] = Cap(quotas, rival.claims[0].group.pod.entry)
        return caps

    def _allowance(
        self, census: Census, uid: str, pod_shares: Mapping[str, float]
    ) -> tuple[float, float]:
        """What a rival may use, and what its share comes to, on the CPUs where it runs."""
        rival = self._rivals[uid]
        cpus = next(iter(rival.groups.values())).container.cpus
        present = [group for group in census.groups if overlap(group.container.cpus, cpus)]
        uids = {group.pod.uid for group in present}
        capacity_cores = sum(g.usage_cores for g in present) + census.snapshot.idle_cores(cpus)
        urgent_cores = sum(group.smooth_cores for group in present if LATENCY_BOUND[group.rank])
        reserved_cores = sum(map(_reserved_cores, rival.claims))
        left_cores = max(capacity_cores - urgent_cores, GRAIN_CORES) - reserved_cores

        def part(among: set[str]) -> float:
            return pod_shares[uid] / (sum(pod_shares[each] for each in sorted(among)) or 1.0)

        tight = part(uids) * capacity_cores
        loose = max(part(uids & self._rivals.keys()) * left_cores, tight)
        squeeze = max(claim.squeeze for claim in rival.claims)
        return loose ** (1 - squeeze) * tight**squeeze, tight


def _competes(victim: Group, rival: Group) -> bool:
    return (
        victim.rank < rival.rank
        and beyond_weights(victim.pod.tier, rival.pod.tier)
        and overlap(victim.container.cpus, rival.container.cpus)
    )


def _reserved_cores(claim: Claim) -> float:
    group = claim.group
    if not group.has_deadline:
        return 0.0
    wanted_cores = group.smooth_cores + group.wait_cores
    return RESERVE_MARGIN * min(wanted_cores, group.container.limit_cores or math.inf)


def _whole_grains(cores: float) -> float:
    return max(math.ceil(cores / GRAIN_CORES), 1) * GRAIN_CORES


def _divide(cores: float, groups: list[Group]) -> dict[str, float]:
    """A pod's cap as quotas by container id: equal, but that what one has no use for is passed on.

    The pod's own cgroup cannot take the cap, since on v1 its next container could not start.
    """
    quotas = {}
    containers = sorted((group.container for group in groups), key=lambda each: each.usage_cores)
    for waiting, container in zip(range(len(containers), 0, -1), containers, strict=True):
        limit = container.limit_cores or len(container.cpus)
        wanted = _whole_grains(HEADROOM * container.usage_cores) if waiting > 1 else math.inf
        part = max(round(min(cores / waiting, wanted, limit), 2), LEAST_QUOTA_CORES)
        cores -= part
        if part < limit:
            quotas[container.id] = part
    return quotas
