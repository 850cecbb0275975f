"""The `rules` policy: class priority and fair tenants, with no network.

It is the model's starting point, its fallback and its yardstick. Without pressure it asks for
exactly the kubelet's shares.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

from dbsched_control.groups import HEADROOM, LATENCY_BOUND, RANKS, TRACE_CORES, Census, Group
from dbsched_control.pressure import Pressure
from dbsched_control.shares import apportion, normalised, transfer
from dbsched_control.tuning import Tuning

FAIRNESS_RANGE = 4.0
MOST_PASSED_ON = 0.5
"""Of a claim. The rest is for the first seconds of a burst."""


@dataclass(frozen=True, slots=True)
class Proposal:
    budgets: list[float]
    """By class: its share of the managed CPU."""
    least: list[float]
    """By class: the budget below which nothing may take it."""
    shares: list[float]
    """By group: its share of its class's budget."""


def propose(census: Census, pressure: Pressure, tuning: Tuning) -> Proposal:
    # What transactions gain must not leave searches, which cannot wait either, with nothing.
    most = max(compress(pressure.protection, LATENCY_BOUND))
    protection = [most if LATENCY_BOUND[rank] else pressure.protection[rank] for rank in RANKS]
    gains = [tuning.priority[rank] ** protection[rank] for rank in RANKS]
    for rank in reversed(RANKS[:-1]):
        # Protecting one class must not come at the cost of a more urgent one.
        gains[rank] = max(gains[rank], gains[rank + 1])
    claims = [gain * part for gain, part in zip(gains, census.entitlements, strict=True)]
    _pass_on_unused(census, claims, most)
    shares = [0.0] * len(census.groups)
    for rank in RANKS:
        members = {i: group for i, group in enumerate(census.groups) if group.rank == rank}
        entitled = [group.entitlement for group in members.values()]
        fair = _fair(list(members.values()), entitled, tuning.fairness * pressure.protection[rank])
        for index, share in zip(members, fair, strict=True):
            shares[index] = share
    if pressure.overloaded:
        _share_equally(census, claims, shares, tuning.fairness)
    if pressure.runaways:
        _contain_runaways(census, pressure.runaways, claims, shares)
    least = [0.0] * len(RANKS)
    for group, low in zip(census.groups, pressure.floors.least, strict=True):
        least[group.rank] += low
    return Proposal(apportion(1.0, claims, least), least, shares)


def _pass_on_unused(census: Census, claims: list[float], protection: float) -> None:
    """Between latency-bound classes, move claims that one has no use for to one that is short.

    The kernel balances weight between CPUs. Beside a light class of equal weight, a heavy one
    would be left on half of them.
    """
    ranks = [rank for rank in RANKS if LATENCY_BOUND[rank] and claims[rank]]
    claim_per_core = sum(claims) / max(census.capacity_cores, TRACE_CORES)
    spare, short = [], []
    for rank in ranks:
        used_cores = sum(group.smooth_cores for group in census.groups if group.rank == rank)
        excess = claims[rank] - HEADROOM * used_cores * claim_per_core
        spare.append(min(max(excess, 0.0), MOST_PASSED_ON * claims[rank]))
        short.append(max(-excess, 0.0))
    for rank, change in zip(ranks, transfer(spare, short), strict=True):
        claims[rank] += protection * change


def _fair(groups: list[Group], entitled: list[float], force: float) -> list[float]:
    """Favour tenants that use less than they are entitled to over those that use more.

    This also charges work that rides on a favoured pod's weight: it is served already, so its
    class's budget goes to the others.
    """
    parts, used = normalised(entitled), sum(group.smooth_cores for group in groups)
    for index, group in enumerate(groups):
        if group.live and force:
            owed = parts[index] * used / max(group.smooth_cores, 1e-3)
            parts[index] *= min(max(owed, 1 / FAIRNESS_RANGE), FAIRNESS_RANGE) ** force
    return normalised(parts)


def _share_equally(
    census: Census, claims: list[float], shares: list[float], fairness: float
) -> None:
    """In overload, entitle every latency-bound group at work to the same, whatever its class."""
    members = {i: g for i, g in enumerate(census.groups) if LATENCY_BOUND[g.rank]}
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
    census: Census, runaways: frozenset[int], claims: list[float], shares: list[float]
) -> None:
    """Give work with a deadline its entitlement back, as far as the other tenants can spare it.

    A runaway takes all that they leave unused, and no share would satisfy it. So it gives up its
    gain, and they keep only the headroom that they need.
    """
    groups, total = census.groups, sum(claims)
    parts = [claims[group.rank] * share for group, share in zip(groups, shares, strict=True)]
    gains: defaultdict[str, float] = defaultdict(float)
    for group, part in zip(groups, parts, strict=True):
        # By container, since a trace of housekeeping halves the entitlement of the work beside it.
        gains[group.container.id] += part - group.entitlement * total
    claim_per_core = total / max(census.capacity_cores, TRACE_CORES)
    spare, short = [], []
    for group, part in zip(groups, parts, strict=True):
        needed_cores = 0.0 if group.serial in runaways else HEADROOM * group.smooth_cores
        gain = gains[group.container.id]
        unneeded = min(gain, part - needed_cores * claim_per_core)
        spare.append(max(unneeded, 0.0) if LATENCY_BOUND[group.rank] else 0.0)
        short.append(max(-gain, 0.0) if group.has_deadline and group.live else 0.0)
    parts = [part + change for part, change in zip(parts, transfer(spare, short), strict=True)]
    for rank in RANKS:
        own = {index: parts[index] for index, group in enumerate(groups) if group.rank == rank}
        claims[rank] = sum(own.values())
        for index, share in zip(own, normalised(list(own.values())), strict=True):
            shares[index] = share
