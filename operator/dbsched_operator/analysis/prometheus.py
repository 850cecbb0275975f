"""Runs the user's PromQL checks. This is the only I/O in the analysis."""

import math
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import requests

from dbsched_api.kube import answers
from dbsched_api.rollout import PrometheusCheck


class Reading(NamedTuple):
    """The values that a query gave, or else why it gave none."""

    values: tuple[float, ...] = ()
    error: str = "it was not queried"


@dataclass(frozen=True, slots=True)
class Prometheus:
    url: str | None
    timeout_s: float = 5.0

    def read(self, checks: Sequence[PrometheusCheck], nodes: Collection[str]) -> dict[str, Reading]:
        """Query for each check, by name. This blocks for about `timeout_s` at most, and never
        raises. `nodes` are the canary nodes."""
        # A node's name can hold dots. A bracket escapes one in every kind of PromQL string.
        pattern = "(?:" + "|".join(re.sub("[.]", "[.]", node) for node in sorted(nodes)) + ")"
        queries = [check.query.replace("$nodes", pattern) for check in checks]
        with ThreadPoolExecutor(max(len(checks), 1)) as pool:
            readings = pool.map(self._query, queries)
            return {check.name: reading for check, reading in zip(checks, readings, strict=True)}

    def _query(self, query: str) -> Reading:
        if not self.url:
            return Reading(error="no Prometheus was given at install; set prometheus.url")
        try:
            response = answers.fetch(
                "POST",
                f"{self.url.rstrip('/')}/api/v1/query",
                data={"query": query, "timeout": self.timeout_s},
                timeout=self.timeout_s,
            )
        except requests.Timeout:
            return Reading(error=f"Prometheus did not answer within {self.timeout_s:g}s")
        except requests.RequestException as error:
            # The exception's text would repeat the URL, which may hold a password.
            return Reading(error=f"Prometheus cannot be reached ({type(error).__name__})")
        try:
            return _reading(response.json())
        except (ValueError, LookupError, TypeError):
            return Reading(error=f"HTTP {response.status_code}, and not a Prometheus answer")


def _reading(answer: Any) -> Reading:
    if answer["status"] != "success":
        return Reading(error=f"Prometheus refused the query: {answer['error'][:200]}")
    kind, result = answer["data"]["resultType"], answer["data"]["result"]
    if kind not in ("scalar", "vector"):
        return Reading(error=f"the query gives a {kind}, not an instant vector or a scalar")
    samples = [result] if kind == "scalar" else [series["value"] for series in result]
    # A quantile over no observations is NaN: that series has no data, but others may.
    values = tuple(value for _, text in samples if not math.isnan(value := float(text)))
    return Reading(values, "" if values else "the query gives no value")
