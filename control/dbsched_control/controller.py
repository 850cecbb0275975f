"""The control pipeline: Snapshot, Signals, Policy, Allocation, constraints, compile, Plan."""

from dbsched_api.classes import CLASSES
from dbsched_control.allocation import Allocation
from dbsched_control.compile import Compiler
from dbsched_control.constraints import Constraints
from dbsched_control.plan import ClassState, Decision, Fallback, Plan
from dbsched_control.policies import Policy
from dbsched_control.policies.rules import Rules
from dbsched_control.signals import Feedback, Signals, SignalTracker
from dbsched_control.snapshot import Snapshot
from dbsched_control.tuning import Tuning


class Controller:
    """Decides for one node under one revision. It has memory, but no clock and no I/O.

    The two halves of `tick` are public, so that the agent can put a deadline on the policy between
    them, and training can batch its model's step.
    """

    def __init__(self, tuning: Tuning | None = None) -> None:
        self._tracker = SignalTracker(tuning or Tuning())
        self._constraints, self._compiler = Constraints(), Compiler()
        self._feedback = Feedback()
        self._last: tuple[Signals, Allocation, Plan] | None = None

    def tick(self, snapshot: Snapshot, policy: Policy | None = None) -> Decision:
        signals = self.sense(snapshot)
        return self.decide(signals, (policy or Rules()).allocate(signals))

    def sense(self, snapshot: Snapshot) -> Signals:
        return self._tracker.update(snapshot, self._feedback)

    def decide(self, signals: Signals, allocation: Allocation) -> Decision:
        grant = self._constraints.apply(signals, allocation)
        fallback = _fallback(signals, allocation)
        plan, caps = self._compiler.compile(signals, grant)
        self._last = signals, allocation, plan
        weights, levels = (
            {uid: w.value for uid, w in plan.weights.items()},
            grant.priorities.by_thread,
        )
        self._feedback = Feedback(grant.budgets, grant.pod_shares, levels, weights)
        stats = signals.stats
        return Decision(
            plan=plan,
            classes={
                CLASSES[rank]: ClassState(budget, stats.usage_cores[rank], stats.wait_cores[rank])
                for rank, budget in enumerate(grant.budgets)
                if stats.entitlements[rank]
            },
            pod_shares=grant.pod_shares,
            fallback=fallback,
            overrides=grant.overrides,
            limits=self._compiler.limits,
            caps=caps,
        )

    def react(self, snapshot: Snapshot) -> Plan:
        """The last plan, with its threads placed again by fresher classes and lock chains."""
        if self._last is None:
            return Plan()
        signals, allocation, plan = self._last
        priorities = self._constraints.priorities(snapshot, signals, allocation)
        self._feedback = self._feedback._replace(levels=priorities.by_thread)
        return self._compiler.with_threads(plan, snapshot, signals, priorities)


def _fallback(signals: Signals, allocation: Allocation) -> Fallback | None:
    # On a quiet node a model's answer is ignored anyway, so its doubt is no news.
    unheeded = signals.classes.quiet and allocation.fallback is Fallback.UNCERTAIN
    return None if unheeded else allocation.fallback
