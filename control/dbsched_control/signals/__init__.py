"""What a snapshot means, in the light of those before it. Signals decide nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dbsched_control.allocation import ByThread
from dbsched_control.shares import normalised
from dbsched_control.signals.classes import ClassSignals, class_signals
from dbsched_control.signals.containers import Contention, ContentionTracker
from dbsched_control.signals.deadlines import DeadlineTracker
from dbsched_control.signals.floors import Floors, steer_floors
from dbsched_control.signals.groups import RANKS, GroupStats, group_stats
from dbsched_control.signals.requests import Due, steer_requests
from dbsched_control.signals.rivals import Rival, RivalTracker
from dbsched_control.signals.teams import TeamTracker
from dbsched_control.snapshot import Snapshot
from dbsched_control.tuning import Tuning


class Feedback(NamedTuple):
    """What the last tick granted."""

    budgets: list[float] = [0.0] * len(RANKS)
    pod_shares: Mapping[str, float] = {}
    levels: ByThread = ByThread()
    weights: Mapping[str, float] = {}
    """Those that differ from their baselines."""


@dataclass(frozen=True, slots=True)
class Signals:
    stats: GroupStats
    classes: ClassSignals
    floors: Floors
    dues: Mapping[str, Due]
    """By pod uid: the pods that are sure of their requests."""
    rivals: Mapping[str, Rival]
    """By pod uid: the pods on which there is a case for a cap."""
    contention: Mapping[str, Contention]
    """By container id, for those at work."""
    last: Feedback
    tuning: Tuning = field(repr=False)

    @property
    def snapshot(self) -> Snapshot:
        return self.stats.snapshot


class SignalTracker:
    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self._teams, self._deadlines = tuning, TeamTracker(), DeadlineTracker()
        self._rivals, self._contention = RivalTracker(tuning), ContentionTracker()
        self._stats: GroupStats | None = None
        self._floors, self._classes = Floors(), ClassSignals()

    def update(self, snapshot: Snapshot, last: Feedback) -> Signals:
        snapshot = self._teams.mark(snapshot, self._stats.snapshot if self._stats else None)
        stats = self._stats = group_stats(snapshot, self._stats, self._tuning)
        floors = self._floors = steer_floors(stats, self._floors)
        classes = self._classes = class_signals(stats, floors, self._classes, self._tuning)
        # A class that is new starts at its entitlement, and one that has gone has no budget.
        budgets = [
            (was or entitlement) if entitlement else 0.0
            for was, entitlement in zip(last.budgets, stats.entitlements, strict=True)
        ]
        rivals, contention = self._rivals.update(stats), self._contention.update(stats)
        last = last._replace(budgets=normalised(budgets))
        dues = steer_requests(stats, last.weights, self._deadlines.update(stats))
        return Signals(stats, classes, floors, dues, rivals, contention, last, self._tuning)
