"""Queries Prometheus beside the reconciler, so that a slow answer never delays a rollback."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from dbsched_api.rollout import Analysis
from dbsched_operator.analysis import Prometheus, Reading
from dbsched_operator.fleet import window_s


class _Poll(NamedTuple):
    answer: Future[dict[str, Reading]]
    before: Mapping[str, Reading]
    again_at_s: float
    stale_at_s: float


class Readings:
    def __init__(self, url: str | None) -> None:
        self._prometheus = Prometheus(url)
        self._pool = ThreadPoolExecutor(4, "prometheus")
        self._polls: dict[str, _Poll] = {}

    def latest(
        self, trial: str, analysis: Analysis, canaries: Collection[str], now_s: float
    ) -> Mapping[str, Reading]:
        """The last answers, asking again twice a window. Old answers are no answers."""
        period_s = window_s(analysis) / 2
        self._polls = {key: poll for key, poll in self._polls.items() if now_s < poll.stale_at_s}
        poll = self._polls.get(trial)
        if poll and not poll.answer.done():
            return poll.before
        answer = poll.answer.result() if poll else {}
        if poll is None or now_s >= poll.again_at_s:
            asked = self._pool.submit(self._prometheus.read, analysis.prometheus, canaries)
            stale_at_s = now_s + 2 * (period_s + self._prometheus.timeout_s)
            self._polls[trial] = _Poll(asked, answer, now_s + period_s, stale_at_s)
        return answer
