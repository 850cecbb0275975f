"""Container quotas: caps on rivals that no weight can rank, and limits raised by permission."""

import math
from collections.abc import Mapping

from dbsched_control.groups import LATENCY_BOUND, Census, Group, keeps_baseline, untouchable
from dbsched_control.memory import Hold
from dbsched_control.observation import CAP_RANGE, Correction
from dbsched_control.plan import Reason, Setting
from dbsched_control.pressure import Pressure, strain
from dbsched_control.snapshot import Tier
from dbsched_control.tuning import Tuning

GRAIN_CORES = 0.05
"""Caps are multiples of this. Rewriting a quota refills it, so it must seldom change."""
RESERVE_FOR_S = 60.0
"""A cap that works removes its own evidence."""
RESERVE_MARGIN = 1.25
"""A capped rival still takes its turns first, in each period."""
RAISE_GRAIN_CORES = 0.25
IDLE_RESERVE = 0.1
"""The share of the node that a raised limit leaves idle."""
RAISE_FOR_S = 300.0


def beyond_weights(victim: Tier, rival: Tier) -> bool:
    """Whether no pod weight that we may write can favour a pod of one tier over another's."""
    if victim is rival or rival is Tier.BEST_EFFORT:
        return False
    return victim is Tier.BEST_EFFORT or rival is Tier.BURSTABLE


class Caps:
    """The last resort. A cap leaves CPU idle, so it lasts only while an SLO is at risk.

    Latency-bound work needs the CPU at once, so its rivals are squeezed until it is well. Work with
    a deadline only needs enough of it, so its rivals are held to what it does not ask for.
    """

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._victims: set[Tier] = set()
        self._behind = Hold[tuple[str, int]](RESERVE_FOR_S)
        self._claimants: list[Group] = []
        self._rivals: dict[int, Group] = {}
        self.squeeze = 0.0
        """From 0, no caps, to 1, where rivals are held to their shares of the budget."""

    def __contains__(self, container_id: str) -> bool:
        return any(group.container.id == container_id for group in self._rivals.values())

    def update(self, census: Census) -> None:
        self._update_squeeze(census)
        self._update_claimants(census)
        self._rivals = {
            index: group
            for index, group in enumerate(census.groups if self.squeeze or self._claimants else ())
            if _may_cap(group) and (self._squeezes(group) or self._claims_on(group))
        }

    def _update_squeeze(self, census: Census) -> None:
        at_risk = {
            group.pod.tier
            for group in census.groups
            if LATENCY_BOUND[group.rank]
            and (group.p99_over_slo or 0.0) > self._tuning.cap_above
            and group.wait_ratio > 0.1
            and not group.throttled
        }
        self._victims = at_risk | self._victims if self.squeeze else at_risk
        rate = self._tuning.squeeze_per_s if at_risk else -self._tuning.release_per_s
        self.squeeze = min(max(self.squeeze + rate * census.elapsed_s, 0.0), 1.0)
        if not any(self._squeezes(group) and _may_cap(group) for group in census.groups):
            self.squeeze = 0.0

    def _update_claimants(self, census: Census) -> None:
        self._behind.advance(census.snapshot.time_s)
        self._claimants = []
        for group in census.groups:
            if not group.has_deadline:
                continue
            key = group.container.id, group.rank
            starved = group.wait_ratio > 1 and not group.throttled
            if starved and strain(group, self._tuning) > self._tuning.protect_above:
                self._behind.renew(key)
            if key in self._behind:
                self._claimants.append(group)

    def _squeezes(self, rival: Group) -> bool:
        return bool(self.squeeze) and any(
            beyond_weights(tier, rival.pod.tier) for tier in self._victims
        )

    def _claims_on(self, rival: Group) -> list[float]:
        """The cores that are wanted by more urgent work which no weight can rank above it."""
        return [
            RESERVE_MARGIN
            * min(group.smooth_cores + group.wait_cores, group.container.limit_cores or math.inf)
            for group in self._claimants
            if group.rank < rival.rank and beyond_weights(group.pod.tier, rival.pod.tier)
        ]

    def assign(
        self,
        census: Census,
        pressure: Pressure,
        pod_shares: Mapping[str, float],
        correction: Correction | None,
    ) -> dict[str, Setting]:
        caps = {}
        urgent_cores = sum(g.smooth_cores for g in census.groups if LATENCY_BOUND[g.rank])
        spare_cores = max(census.capacity_cores - urgent_cores, GRAIN_CORES)
        rivals_share = sum(pod_shares[uid] for uid in {g.pod.uid for g in self._rivals.values()})
        for index, group in self._rivals.items():
            share = pod_shares[group.pod.uid]
            tight = share * census.capacity_cores
            left_cores = spare_cores - sum(self._claims_on(group))
            loose = max(left_cores * share / (rivals_share or 1.0), tight)
            cores = loose ** (1 - self.squeeze) * tight**self.squeeze
            if correction:
                cores *= CAP_RANGE ** float(correction.cap[index])
            if correction and pressure.relief[group.rank]:
                cores = max(cores, tight)
            cores = max(math.ceil(cores / GRAIN_CORES), 1) * GRAIN_CORES
            if cores < (group.container.limit_cores or census.snapshot.cores):
                caps[group.container.id] = Setting(round(cores, 2), Reason.SLO_AT_RISK)
        return caps


def _may_cap(group: Group) -> bool:
    spared = untouchable(group.pod) or keeps_baseline(group.pod) or LATENCY_BOUND[group.rank]
    return group.live and not (group.rides or spared)


class Raises:
    """Lets a throttled latency-bound container past its limit: by permission, into idle CPU."""

    def __init__(self) -> None:
        self._throttled = Hold[str](RAISE_FOR_S)

    def assign(self, census: Census) -> dict[str, Setting]:
        snapshot = census.snapshot
        self._throttled.advance(snapshot.time_s)
        # Negative on a full node, so that what was lent is taken back tick by tick.
        idle_cores = (1 - IDLE_RESERVE) * snapshot.cores - snapshot.busy_cores
        raises = {}
        for group in census.groups:
            container = group.container
            limit, ceiling = container.limit_cores, container.ceiling_cores
            if not (limit and ceiling and LATENCY_BOUND[group.rank] and group.live):
                continue
            if group.rides or untouchable(group.pod):
                continue
            if group.throttled or container.usage_cores > limit:
                self._throttled.renew(container.id)
            reach = (container.usage_cores + idle_cores) // RAISE_GRAIN_CORES * RAISE_GRAIN_CORES
            cores = min(ceiling, reach)
            if container.id in self._throttled and cores > limit:
                raises[container.id] = Setting(cores, Reason.THROTTLED)
                idle_cores -= max(cores - max(container.usage_cores, limit), 0.0)
        return raises
