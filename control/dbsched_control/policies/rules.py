"""The `rules` policy: class priority and fair tenants, with no network.

It is the model's starting point, its fallback and its yardstick. Without contention it asks for
exactly the kubelet's shares.
"""

from collections import defaultdict
from itertools import compress

from dbsched_control.allocation import Allocation
from dbsched_control.ordering import Ranking, weighing
from dbsched_control.shares import apportion, normalised, transfer
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import (
    HEADROOM,
    LATENCY_BOUND,
    RANKS,
    TRACE_CORES,
    Group,
    GroupStats,
)

OLDEST_FIRST = weighing(age=1, late=-2)
FAIRNESS_RANGE = 4.0
MOST_PASSED_ON = 0.5
"""Of a claim. The rest is for the first seconds of a burst."""


class Rules:
    def allocate(self, signals: Signals) -> Allocation:
        claims, shares = _claims_and_shares(signals)
        return Allocation(
            budgets=apportion(1.0, claims, signals.floors.by_class),
            shares=shares,
            caps={uid: rival.squeeze for uid, rival in signals.rivals.items()},
            rankings={
                row: Ranking(OLDEST_FIRST, signals.tuning.lift)
                for row, g in enumerate(signals.stats.groups)
                if g.pod.statements and not g.latency_bound
            },
        )


def _claims_and_shares(signals: Signals) -> tuple[list[float], list[float]]:
    """Each class's claim on the CPU, and each group's share of its class."""
    stats, classes, tuning = signals.stats, signals.classes, signals.tuning
    # What transactions gain must not leave searches, which cannot wait either, with nothing.
    most = max(compress(classes.protection, LATENCY_BOUND))
    protection = [
        most if LATENCY_BOUND[rank] and "m" not in tuning.off else classes.protection[rank]
        for rank in RANKS
    ]
    gains = [tuning.priority[rank] ** protection[rank] for rank in RANKS]
    for rank in reversed(RANKS[:-1] if "g" not in tuning.off else []):
        # Protecting one class must not come at the cost of a more urgent one.
        gains[rank] = max(gains[rank], gains[rank + 1])
    claims = [gain * part for gain, part in zip(gains, stats.entitlements, strict=True)]
    if "p" not in tuning.off:
        _pass_on_unused(stats, claims, most)
    shares = [0.0] * len(stats.groups)
    for rank in RANKS:
        members = {i: group for i, group in enumerate(stats.groups) if group.rank == rank}
        entitled = [group.entitlement for group in members.values()]
        fair = _fair(list(members.values()), entitled, tuning.fairness * classes.protection[rank])
        for index, share in zip(members, fair, strict=True):
            shares[index] = share
    if classes.overloaded and "e" not in tuning.off:
        _share_equally(stats, claims, shares, tuning.fairness)
    if classes.runaways and "r" not in tuning.off:
        _contain_runaways(stats, classes.runaways, claims, shares)
    return claims, shares


def _pass_on_unused(stats: GroupStats, claims: list[float], protection: float) -> None:
    """Between latency-bound classes, move claims that one has no use for to one that is short.

    The kernel balances weight between CPUs. Beside a light class of equal weight, a heavy one
    would be left on half of them.
    """
    ranks = [rank for rank in RANKS if LATENCY_BOUND[rank] and claims[rank]]
    claim_per_core = sum(claims) / max(stats.capacity_cores, TRACE_CORES)
    spare, short = [], []
    for rank in ranks:
        used_cores = sum(group.smooth_cores for group in stats.groups if group.rank == rank)
        excess = claims[rank] - HEADROOM * used_cores * claim_per_core
        spare.append(min(max(excess, 0.0), MOST_PASSED_ON * claims[rank]))
        short.append(max(-excess, 0.0))
    for rank, change in zip(ranks, transfer(spare, short), strict=True):
        claims[rank] += protection * change


def _fair(groups: list[Group], entitled: list[float], force: float) -> list[float]:
    """Favour tenants that use less than they are entitled to over those that use more.

    This also charges work that shares a favoured pod's weight: it is served already, so its
    class's budget goes to the others.
    """
    parts, used = normalised(entitled), sum(group.smooth_cores for group in groups)
    for index, group in enumerate(groups):
        if group.live and force:
            owed = parts[index] * used / max(group.smooth_cores, 1e-3)
            parts[index] *= min(max(owed, 1 / FAIRNESS_RANGE), FAIRNESS_RANGE) ** force
    return normalised(parts)


def _share_equally(
    stats: GroupStats, claims: list[float], shares: list[float], fairness: float
) -> None:
    """In overload, entitle every latency-bound group at work to the same, whatever its class."""
    members = {i: g for i, g in enumerate(stats.groups) if g.latency_bound}
    entitled = [float(group.live) for group in members.values()]
    parts = dict(zip(members, _fair(list(members.values()), entitled, fairness), strict=True))
    ranks = [rank for rank in RANKS if LATENCY_BOUND[rank]]
    pool = sum(claims[rank] for rank in ranks)
    for rank in ranks:
        own = {index: part for index, part in parts.items() if members[index].rank == rank}
        if total := sum(own.values()):
            claims[rank] = pool * total
            for index, part in own.items():
                shares[index] = part / total


def _contain_runaways(
    stats: GroupStats, runaways: frozenset[int], claims: list[float], shares: list[float]
) -> None:
    """Give work with a deadline its entitlement back, as far as the other tenants can spare it.

    A runaway takes all that they leave unused, and no share would satisfy it. So it gives up its
    gain, and they keep only the headroom that they need.
    """
    groups, total = stats.groups, sum(claims)
    parts = [claims[group.rank] * share for group, share in zip(groups, shares, strict=True)]
    gains: defaultdict[str, float] = defaultdict(float)
    for group, part in zip(groups, parts, strict=True):
        # By container, since a trace of housekeeping halves the entitlement of the work beside it.
        gains[group.container.id] += part - group.entitlement * total
    claim_per_core = total / max(stats.capacity_cores, TRACE_CORES)
    spare, short = [], []
    for group, part in zip(groups, parts, strict=True):
        needed_cores = 0.0 if group.serial in runaways else HEADROOM * group.smooth_cores
        gain = gains[group.container.id]
        unneeded = min(gain, part - needed_cores * claim_per_core)
        spare.append(max(unneeded, 0.0) if group.latency_bound else 0.0)
        short.append(max(-gain, 0.0) if group.has_deadline and group.live else 0.0)
    parts = [part + change for part, change in zip(parts, transfer(spare, short), strict=True)]
    for rank in RANKS:
        own = {index: parts[index] for index, group in enumerate(groups) if group.rank == rank}
        claims[rank] = sum(own.values())
        for index, share in zip(own, normalised(list(own.values())), strict=True):
            shares[index] = share
