"""Promise 3: no budget or share is below a floor. No budget jumps, and no flood is rewarded."""

import math
from collections.abc import Mapping

from dbsched_control.constraints.owners import between_owners
from dbsched_control.plan import Override
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import RANKS, GroupStats

MAX_STEP = 0.2
"""The most that a class's budget moves in one tick, unless a breach or a floor needs more."""
ROUNDING = 1e-6


def grant_budgets(signals: Signals, wanted: list[float]) -> tuple[list[float], set[Override]]:
    least, last, overrides = signals.floors.by_class, signals.last.budgets, set()
    if any(want < low - ROUNDING for want, low in zip(wanted, least, strict=True)):
        overrides.add(Override.FLOOR)
    wanted = apportion(1.0, [max(want, 1e-9) if want else 0.0 for want in wanted], least)
    step = max(abs(want - was) for want, was in zip(wanted, last, strict=True))
    if step > MAX_STEP + ROUNDING and not signals.classes.breached:
        overrides.add(Override.STEP)
        part = MAX_STEP / step
        wanted = [was + (want - was) * part for want, was in zip(wanted, last, strict=True)]
        wanted = apportion(1.0, wanted, least)
    return wanted, overrides


def pod_shares(signals: Signals, budgets: list[float], shares: list[float]) -> Mapping[str, float]:
    """Each pod's share of the managed CPU: the sum of its groups' parts of their budgets."""
    groups, least = signals.stats.groups, signals.floors.by_group
    by_pod = dict.fromkeys((group.pod.uid for group in groups), 0.0)
    shares = _without_rewards(signals.stats, shares)
    for rank in RANKS:
        members = [index for index, group in enumerate(groups) if group.rank == rank]
        claims, floors = [shares[i] for i in members], [least[i] for i in members]
        for index, part in zip(members, apportion(budgets[rank], claims, floors), strict=True):
            by_pod[groups[index].pod.uid] += part
    return between_owners(signals, by_pod)


def _without_rewards(stats: GroupStats, shares: list[float]) -> list[float]:
    """No share meets the SLO of a tenant that wants the whole node, so it goes before no other."""
    floods = [group.urgent and group.demand_cores > stats.capacity_cores for group in stats.groups]
    rows = list(zip(stats.groups, shares, floods, strict=True))
    least_gain = [math.inf] * len(RANKS)
    for group, share, flooded in rows:
        if group.live and group.entitlement and not flooded:
            least_gain[group.rank] = min(least_gain[group.rank], share / group.entitlement)
    return [
        min(share, least_gain[group.rank] * group.entitlement)
        if flooded and group.entitlement
        else share
        for group, share, flooded in rows
    ]
