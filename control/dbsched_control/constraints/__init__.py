"""Promises 2 and 3 of docs/safety.md and priority inheritance, kept whatever a policy asks for."""

from collections.abc import Mapping
from dataclasses import dataclass

from dbsched_control.allocation import Allocation
from dbsched_control.constraints.budgets import grant_budgets, pod_shares
from dbsched_control.constraints.caps import grant_caps
from dbsched_control.constraints.priorities import Priorities, PriorityConstraints
from dbsched_control.constraints.weights import grant_weights
from dbsched_control.plan import Override
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import Group


@dataclass(frozen=True, slots=True)
class Grant:
    """As much of an allocation as the promises allow."""

    budgets: list[float]
    pod_shares: Mapping[str, float]
    """By pod uid, like the next two."""
    weights: Mapping[str, int]
    """Of each pod whose weight may change at all."""
    cap_cores: Mapping[str, float]
    priorities: Priorities
    changeable: list[Group]
    """The groups whose containers may get what their entry opts in to: a raise or a cpuset."""
    overrides: frozenset[Override]


class Constraints:
    def __init__(self) -> None:
        self.priorities = PriorityConstraints()

    def apply(self, signals: Signals, allocation: Allocation) -> Grant:
        budgets, overrides = grant_budgets(signals, allocation.budgets)
        shares = pod_shares(signals, budgets, allocation.shares)
        priorities = self.priorities(signals.snapshot, signals, allocation)
        if allocation.clipped:
            overrides.add(Override.BOUNDS)
        if priorities.tasks.inherited.any():
            overrides.add(Override.INHERITANCE)
        return Grant(
            budgets=budgets,
            pod_shares=shares,
            weights=grant_weights(signals.snapshot, shares, signals.dues),
            cap_cores=grant_caps(signals, allocation.caps, shares),
            priorities=priorities,
            changeable=[group for group in signals.stats.groups if group.pod.may_change],
            overrides=frozenset(overrides),
        )
