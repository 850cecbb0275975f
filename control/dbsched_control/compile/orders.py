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
    unordered = _unordered(snapshot, priorities) if orders else frozenset()
    return {
        snapshot.containers[index].id: StandingOrder(
            settings, priorities.inheriting, orders.get(index, {}), unordered
        )
        for index, settings in by_container.items()
    }


def _unordered(snapshot: Snapshot, priorities: Priorities) -> frozenset[int]:
    tasks = snapshot.tasks
    rank, limit, leader = tasks.rank, tasks.demotion_limit, tasks.leader
    apart = (leader >= 0) & ((rank != rank[leader]) | (limit != limit[leader]))
    return frozenset(tasks.tid[priorities.tasks.inherited | apart].tolist())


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
        container = group.container
        allowed = plan.cpusets.get(container.id, container.cpus)
        limit = limit_of(container, plan.quotas)
        others_cores = container.usage_cores - group.usage_cores
        count = math.ceil(min((limit or math.inf) - others_cores, len(allowed)))
        cpus = first_cpus(container.id, allowed, max(count, 1))
        cpus = confined_to.get(container.id, cpus) if group.shares_weight else cpus
        assert group.slo_s
        orders.setdefault(index, {})[rank] = Order(
            ranking=ranking,
            slo_s=group.slo_s,
            cpus=cpus,
            cores=group.room_cores(signals.snapshot),
            crowd_cpus=cpus if len(cpus) < len(allowed) else None,
            waiters=waiters,
            blocked=blocked,
            yields=group.shares_weight,
        )
    return orders
