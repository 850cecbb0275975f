"""The paper's two fallbacks for a node in trouble: a boost for a breach, equal shares in overload.

Trouble is when a model matters most, so it is not set aside for that. It is set aside if it goes on
withholding what the fallback would give, since only then can the fallback help.
"""

import math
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
"""Of what `rules` would give a pod."""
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
            if group.in_breach or (classes.overloaded and group.urgent and group.held_up)
        ]
        if not troubled:
            self._since_s, self._until_s = math.inf, -math.inf
            return wanted
        rules = Rules().allocate(signals)
        if now_s >= self._until_s:
            withholds = _withholds(signals, troubled, wanted, rules)
            self._since_s = min(self._since_s, now_s) if withholds else math.inf
            if now_s - self._since_s < PATIENCE_S:
                return wanted
            self._since_s, self._until_s = math.inf, now_s + SET_ASIDE_FOR_S
        return replace(rules, fallback=Fallback.OVERLOAD if classes.overloaded else Fallback.BOOST)


def _withholds(
    signals: Signals, troubled: list[Group], wanted: Allocation, rules: Allocation
) -> bool:
    ours, theirs = (pod_shares(signals, each.budgets, each.shares) for each in (wanted, rules))
    if any(ours[group.pod.uid] < ENOUGH * theirs[group.pod.uid] for group in troubled):
        return True
    beside = {group.container.id for group in troubled}
    lifted = {row for row, ranking in wanted.rankings.items() if ranking.lift > MOST_SAFE_LIFT}
    lifted.update(signals.stats.task_group[wanted.lifts.values > MOST_SAFE_LIFT].tolist())
    groups = (signals.stats.groups[row] for row in lifted)
    return any(group.shares_weight and group.container.id in beside for group in groups)
