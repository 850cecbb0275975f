"""The `rules` policy: class priority, a fair split between tenants, and the oldest statement first.

It is the model's fallback and its yardstick. Without contention it asks for exactly the kubelet's
shares.
"""

from dbsched_control.allocation import Allocation
from dbsched_control.constraints.orders import may_order
from dbsched_control.ordering import Ranking, weighing
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import RANKS, Group

OLDEST_ON_TIME = weighing(age=1, late=-2)
FAIRNESS_RANGE = 4.0


class Rules:
    def allocate(self, signals: Signals) -> Allocation:
        stats, tuning, protection = signals.stats, signals.tuning, signals.classes.protection
        gains = [tuning.priority[rank] ** protection[rank] for rank in RANKS]
        # Protecting one class must not come at the cost of a more urgent one.
        claims = [max(gains[rank:]) * stats.entitlements[rank] for rank in RANKS]
        ranking = Ranking(OLDEST_ON_TIME, tuning.lift)
        return Allocation(
            budgets=apportion(1.0, claims, signals.floors.by_class),
            shares=[_fair_share(group, signals) for group in stats.groups],
            caps={uid: rival.squeeze for uid, rival in signals.rivals.items()},
            rankings={
                row: ranking for row, group in enumerate(stats.groups) if may_order(group, signals)
            },
        )


def _fair_share(group: Group, signals: Signals) -> float:
    """Favour tenants that use less of their class than they are entitled to.

    This also charges work that shares a favoured pod's weight: it is served already, so its
    class's budget goes to the others.
    """
    stats, rank = signals.stats, group.rank
    if not (group.live and group.entitlement):
        return group.entitlement
    owed_cores = stats.smooth_cores[rank] * group.entitlement / stats.entitlements[rank]
    owed = min(max(owed_cores / max(group.smooth_cores, 1e-3), 1 / FAIRNESS_RANGE), FAIRNESS_RANGE)
    force = signals.tuning.fairness * signals.classes.protection[rank]
    return float(group.entitlement * owed**force)
