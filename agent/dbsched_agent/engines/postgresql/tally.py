"""Sorts each poll's transactions by class, and feeds each class's estimate."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dbsched_agent.engines.postgresql.estimate import Estimate
from dbsched_agent.engines.postgresql.sessions import Update
from dbsched_api.classes import WorkClass

LARGEST_DEBT = 50.0


class Poll(NamedTuple):
    updates: list[Update]
    now: float
    gap_s: float
    """Since the last poll; 0 for the first after a break."""
    wake_delay_s: float
    transactions: int | None
    """About once a second: how many the server has ended since, other than ours."""


class Tally:
    def __init__(self, classes: Iterable[WorkClass], slo_s: Mapping[WorkClass, float]) -> None:
        self.estimates = {
            each: Estimate(slo_s.get(each), longest_window_s=10.0 if each.latency_bound else 60.0)
            for each in classes
        }
        self._began: Counter[WorkClass | None] = Counter()
        """Under None are those that began with a pause, and so are nobody's operations."""
        self._brief: dict[WorkClass, float] = defaultdict(float)
        self._unseen = 0.0

    def add(self, poll: Poll, classed: Iterable[tuple[Update, WorkClass]], now_s: float) -> None:
        if not poll.gap_s:
            return
        ages_s = defaultdict(list)
        for (session, began, brief), work_class in classed:
            self._began[None if session.active and session.paused else work_class] += began
            self._brief[work_class] += brief
            if (age_s := session.age_s) is not None:
                ages_s[work_class].append(age_s)
        for work_class, estimate in self.estimates.items():
            estimate.poll(ages_s[work_class], poll.gap_s, poll.wake_delay_s)
        if poll.transactions is not None:
            self._close_interval(poll.transactions, now_s)

    def _close_interval(self, transactions: int, now_s: float) -> None:
        """The counter knows no classes. What we missed goes to those seen to run brief ones."""
        # The counter lags by a second or so, and so may be owed a little.
        self._unseen = max(self._unseen + transactions - self._began.total(), -LARGEST_DEBT)
        unseen = max(self._unseen, 0.0)
        self._unseen -= unseen
        brief = sum(self._brief.values())
        for work_class, estimate in self.estimates.items():
            share = self._brief[work_class] / brief if brief else 0.0
            estimate.close_interval(self._began[work_class] + share * unseen, now_s)
        self._began.clear()
        for work_class, count in self._brief.items():
            self._brief[work_class] = count / 2 if count > 0.2 else 0.0
