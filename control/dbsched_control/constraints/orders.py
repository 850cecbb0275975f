"""Statements are ordered only in a class that is near its SLO, and is not latency-bound."""

from collections.abc import Collection, Mapping

from dbsched_control.ordering import Ranking
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import Group
from dbsched_control.snapshot import Snapshot


def may_order(group: Group, signals: Signals) -> bool:
    contention = signals.contention.get(group.container.id)
    near_slo = contention is not None and group.rank in contention.most_lift
    allowed = group.pod.statements is not None and group.pod.statements.may_order
    return near_slo and allowed and not group.latency_bound


def grant_rankings(
    snapshot: Snapshot, signals: Signals, wanted: Mapping[int, Ranking], sensed: Collection[int]
) -> dict[tuple[int, int], tuple[Group, Ranking]]:
    """By the index of one of the `sensed` containers, and a rank."""
    indices = {snapshot.containers[index].id: index for index in sensed}
    asking = ((signals.stats.groups[row], ranking) for row, ranking in wanted.items())
    return {
        (indices[group.container.id], group.rank): (group, _within_need(group, ranking, signals))
        for group, ranking in asking
        if group.container.id in indices and ranking.lift > 0 and may_order(group, signals)
    }


def _within_need(group: Group, ranking: Ranking, signals: Signals) -> Ranking:
    most_lift = signals.contention[group.container.id].most_lift[group.rank]
    return ranking._replace(lift=min(ranking.lift, most_lift))
