"""Policies that divide the CPU between classes every ten seconds, as the paper's baselines do.

All else is dbsched's own: its signals, thread priorities, order of statements and constraints. So
a baseline differs from `rules` only in who chooses the budgets.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dbsched_control.allocation import Allocation
from dbsched_control.model.observation import Observation
from dbsched_control.model.observer import Observer
from dbsched_control.policies.rules import Rules
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Floats

PLAN = np.array([0.70, 0.15, 0.10, 0.05])
"""By class. A Resource Manager plan in the manner of Oracle's for mixed workloads: most for
interactive work, and what one group leaves goes to the others. Every learner starts from it."""
TILT_RANGE = 4.0
"""A tilt of ±1 multiplies or divides a class's part of the plan by this."""
PERIOD_S = 10


class BudgetPolicy:
    """With no `choose` it keeps to the plan."""

    def __init__(self, choose: Callable[[Sequence[Observation]], Floats] | None = None) -> None:
        self._choose, self._observer = choose, Observer()
        self.seen: list[Observation] = []
        self.tilts: list[Floats] = []

    def allocate(self, signals: Signals) -> Allocation:
        rules = Rules().allocate(signals)
        if self._choose and signals.snapshot.time_s % PERIOD_S == 1:
            self.seen.append(self._observer.observe(signals))
            self.tilts.append(self._choose(self.seen))
        claims = PLAN * TILT_RANGE ** self.tilts[-1].clip(-1, 1) if self.tilts else PLAN
        present = np.array(signals.stats.entitlements) > 0
        budgets = apportion(1.0, (claims * present).tolist(), signals.floors.by_class)
        return replace(rules, budgets=budgets)
