"""Runs the user's PromQL checks in the background, so that a slow one never delays a rollback."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import requests

from dbsched_api.kube import answers
from dbsched_api.rollout import Analysis, PrometheusCheck
from dbsched_operator.analysis import QueryResult


@dataclass(frozen=True, slots=True)
class Prometheus:
    url: str | None
    timeout_s: float = 5.0

    def read(
        self, checks: Sequence[PrometheusCheck], nodes: Collection[str]
    ) -> dict[str, QueryResult]:
        """Query for each check, by name. This blocks for about `timeout_s` at most, and never
        raises. `nodes` are the canary nodes."""
        # A node's name can hold dots. A bracket escapes one in every kind of PromQL string.
        pattern = "(?:" + "|".join(re.sub("[.]", "[.]", node) for node in sorted(nodes)) + ")"
        queries = [check.query.replace("$nodes", pattern) for check in checks]
        with ThreadPoolExecutor(max(len(checks), 1)) as pool:
            results = pool.map(self._query, queries)
            return {check.name: result for check, result in zip(checks, results, strict=True)}

    def _query(self, query: str) -> QueryResult:
        if not self.url:
            return QueryResult(error="no Prometheus was given at install; set prometheus.url")
        try:
            response = answers.fetch(
                "POST",
                f"{self.url.rstrip('/')}/api/v1/query",
                data={"query": query, "timeout": self.timeout_s},
                timeout=self.timeout_s,
            )
        except requests.Timeout:
            return QueryResult(error=f"Prometheus did not answer within {self.timeout_s:g}s")
        except requests.RequestException as error:
            # The exception's text would repeat the URL, which may hold a password.
            return QueryResult(error=f"Prometheus cannot be reached ({type(error).__name__})")
        try:
            return _parse(response.json())
        except (ValueError, LookupError, TypeError):
            return QueryResult(error=f"HTTP {response.status_code}, and not a Prometheus answer")


def _parse(answer: Any) -> QueryResult:
    if answer["status"] != "success":
        return QueryResult(error=f"Prometheus refused the query: {answer['error'][:200]}")
    kind, result = answer["data"]["resultType"], answer["data"]["result"]
    if kind not in ("scalar", "vector"):
        return QueryResult(error=f"the query gives a {kind}, not an instant vector or a scalar")
    samples = [result] if kind == "scalar" else [series["value"] for series in result]
    # A quantile over no observations is NaN: that series has no data, but others may.
    values = tuple(value for _, text in samples if not math.isnan(value := float(text)))
    return QueryResult(values, "" if values else "the query gives no value")


class _Poll(NamedTuple):
    answer: Future[dict[str, QueryResult]]
    before: Mapping[str, QueryResult]
    again_at_s: float
    stale_at_s: float


class Poller:
    def __init__(self, url: str | None) -> None:
        self._prometheus = Prometheus(url)
        self._pool = ThreadPoolExecutor(4, "prometheus")
        self._polls: dict[str, _Poll] = {}

    def latest(
        self, trial: str, analysis: Analysis, canaries: Collection[str], now_s: float
    ) -> Mapping[str, QueryResult]:
        """The last answers, asking again twice a window. Old answers are no answers."""
        period_s = analysis.window_s / 2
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
