"""Standing orders: all that the event loop needs to place a thread between ticks."""

import math
from collections import Counter
from collections.abc import Mapping

from dbsched_control.compile.slices import may_have_slices
from dbsched_control.compile.threads import Cpus, first_cpus, limit_of, settings_by_row
from dbsched_control.constraints.priorities import KINDS, Priorities
from dbsched_control.ordering import Order
from dbsched_control.plan import Plan, StandingOrder, ThreadSetting, Work
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Snapshot


def standing_orders(
    snapshot: Snapshot,
    priorities: Priorities,
    orders: Mapping[int, Mapping[int, Order]],
    confined_to: Mapping[str, Cpus],
) -> dict[str, StandingOrder]:
    """An empty order matters too: it ends what the plan gave to one slow statement alone."""
    kinds = priorities.kinds
    by_container: dict[int, dict[Work, ThreadSetting]] = {
        index: {} for index in kinds.container[:: len(KINDS)].tolist()
    }
    sliced = may_have_slices(kinds, priorities)
    by_row = settings_by_row(snapshot, kinds, confined_to, sliced, priorities.long_slices)
    for row, setting in by_row.items():
        by_container[int(kinds.container[row])][KINDS[row % len(KINDS)]] = setting
    lifted = frozenset(priorities.tids[priorities.tasks.inherited].tolist() if orders else ())
    return {
        snapshot.containers[index].id: StandingOrder(
            settings, priorities.inheriting, orders.get(index, {}), lifted
        )
        for index, settings in by_container.items()
    }


def statement_orders(
    snapshot: Snapshot,
    signals: Signals,
    priorities: Priorities,
    confined_to: Mapping[str, Cpus],
    plan: Plan,
) -> dict[int, dict[int, Order]]:
    """By container, and then by rank."""
    orders: dict[int, dict[int, Order]] = {}
    if not priorities.rankings:
        return orders
    waiting, blocking = snapshot.tasks.tid[snapshot.blocks.T].tolist()
    waiters, blocked = Counter(blocking), frozenset(waiting)
    for (index, rank), (group, ranking) in priorities.rankings.items():
        container, cores = group.container, group.room_cores(signals.snapshot)
        allowed = plan.cpusets.get(container.id, container.cpus)
        limit = limit_of(container, plan.quotas)
        others_cores = container.usage_cores - group.usage_cores
        count = math.ceil(min((limit or math.inf) - others_cores, len(allowed)))
        cpus = first_cpus(container.id, allowed, max(count, 1))
        cpus = confined_to.get(container.id, cpus) if group.shares_weight else cpus
        crowd_cpus = cpus if len(cpus) < len(allowed) else None
        assert group.slo_s
        order = Order(ranking, group.slo_s, cpus, cores, crowd_cpus, waiters, blocked)
        orders.setdefault(index, {})[rank] = order
    return orders
