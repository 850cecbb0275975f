"""The `rules` policy: class priority, a fair split between tenants, and the oldest statement first.

It is the model's fallback and its yardstick. Without contention it asks for exactly the kubelet's
shares.
"""

from collections.abc import Collection

from dbsched_control.allocation import Allocation
from dbsched_control.constraints.orders import may_order
from dbsched_control.ordering import Ranking, weighing
from dbsched_control.policies.runaways import contain_runaways
from dbsched_control.shares import apportion, normalised
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import RANKS, Group

OLDEST_ON_TIME = weighing(age=1, late=-2)
FAIRNESS_RANGE = 4.0


class Rules:
    def allocate(self, signals: Signals) -> Allocation:
        groups, claims = signals.stats.groups, _claims(signals)
        by_class = [0.0] * len(RANKS)
        for group, claim in zip(groups, claims, strict=True):
            by_class[group.rank] += claim
        ranking = Ranking(OLDEST_ON_TIME, signals.tuning.lift)
        return Allocation(
            budgets=apportion(1.0, by_class, signals.floors.by_class),
            shares=claims,
            caps={uid: rival.squeeze for uid, rival in signals.rivals.items()},
            rankings={row: ranking for row, each in enumerate(groups) if may_order(each, signals)},
        )


def _claims(signals: Signals) -> list[float]:
    """By group."""
    stats, classes, tuning = signals.stats, signals.classes, signals.tuning
    gains = [tuning.priority[rank] ** classes.protection[rank] for rank in RANKS]
    claims = [0.0] * len(stats.groups)
    for rank in RANKS:
        members = {row: group for row, group in enumerate(stats.groups) if group.rank == rank}
        entitled = [group.entitlement for group in members.values()]
        parts = _fair(members.values(), entitled, tuning.fairness * classes.protection[rank])
        for row, part in zip(members, parts, strict=True):
            # Protecting one class must not come at the cost of a more urgent one.
            claims[row] = max(gains[rank:]) * stats.entitlements[rank] * part
    if classes.overloaded:
        # Every latency-bound group at work is then entitled to the same, whatever its class.
        members = {row: group for row, group in enumerate(stats.groups) if group.latency_bound}
        parts = _fair(members.values(), [group.live for group in members.values()], tuning.fairness)
        pool = sum(claims[row] for row in members)
        for row, part in zip(members, parts, strict=True):
            claims[row] = pool * part
    return contain_runaways(stats, claims, classes.runaways) if classes.runaways else claims


def _fair(groups: Collection[Group], entitled: list[float], force: float) -> list[float]:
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
