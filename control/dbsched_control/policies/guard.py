"""The paper's two fallbacks for a node in trouble: a boost for a breach, equal shares in overload.

Trouble is when a model matters most, so it is not set aside for that. It is set aside if it goes on
withholding what the fallback would give, since only then can the fallback help.
"""

import math
from collections import Counter
from dataclasses import replace

from dbsched_control.allocation import Allocation
from dbsched_control.constraints.budgets import pod_shares
from dbsched_control.plan import Fallback
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import Group

PATIENCE_S = 10.0
"""One period of the meta-controller."""
SET_ASIDE_FOR_S = 20.0
ENOUGH = 0.6
"""Of what the fallback would give a pod."""
MOST_SAFE_LIFT = 3
"""It takes a reader to where any writer is anyway."""


class Guard:
    def __init__(self) -> None:
        self._since_s, self._until_s = math.inf, -math.inf

    def check(self, signals: Signals, wanted: Allocation) -> Allocation:
        classes, now_s = signals.classes, signals.snapshot.time_s
        troubled = [
            group
            for group in signals.stats.groups
            if group.in_breach or (classes.overloaded and group.latency_bound and group.held_up)
        ]
        if not troubled:
            self._since_s, self._until_s = math.inf, -math.inf
            return wanted
        fallback = _equal_shares(signals) if classes.overloaded else _boost(signals)
        if now_s >= self._until_s:
            withholds = _withholds(signals, troubled, wanted, fallback)
            self._since_s = min(self._since_s, now_s) if withholds else math.inf
            if now_s - self._since_s < PATIENCE_S:
                return wanted
            self._since_s, self._until_s = math.inf, now_s + SET_ASIDE_FOR_S
        return fallback


def _boost(signals: Signals) -> Allocation:
    """Under `rules`, a class in breach has its full priority."""
    return replace(Rules().allocate(signals), fallback=Fallback.BOOST)


def _equal_shares(signals: Signals) -> Allocation:
    """Every latency-bound group at work gets the same, whatever its class."""
    rules, groups = Rules().allocate(signals), signals.stats.groups
    pairs = list(zip(groups, rules.shares, strict=True))
    shares = [float(group.live) if group.latency_bound else share for group, share in pairs]
    counts = Counter(group.rank for group in groups if group.latency_bound and group.live)
    each, budgets = sum(rules.budgets[rank] for rank in counts) / counts.total(), [*rules.budgets]
    for rank, count in counts.items():
        budgets[rank] = each * count
    return replace(rules, budgets=budgets, shares=shares, fallback=Fallback.OVERLOAD)


def _withholds(
    signals: Signals, troubled: list[Group], wanted: Allocation, fallback: Allocation
) -> bool:
    ours, theirs = (pod_shares(signals, each.budgets, each.shares) for each in (wanted, fallback))
    if any(ours[group.pod.uid] < ENOUGH * theirs[group.pod.uid] for group in troubled):
        return True
    beside = {group.container.id for group in troubled}
    lifted = {row for row, ranking in wanted.rankings.items() if ranking.lift > MOST_SAFE_LIFT}
    lifted.update(signals.stats.task_group[wanted.lifts.values > MOST_SAFE_LIFT].tolist())
    groups = (signals.stats.groups[row] for row in lifted)
    return any(group.shares_weight and group.container.id in beside for group in groups)
