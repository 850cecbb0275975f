"""Latency from a Prometheus histogram that the pod serves."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import inf

import aiohttp
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from dbsched_agent.engines import web
from dbsched_agent.engines.findings import Counts, ProblemError
from dbsched_agent.engines.ledger import Batch, Distribution
from dbsched_agent.engines.view import View
from dbsched_api.database import Histogram

SCRAPE_S = 2.0
MAX_BUCKETS = 20_000
LONGEST_GAP_S = 10.0
_POINTS = (np.arange(8) + 0.5) / 8
# A label's value may hold a brace, and an exemplar after the count has labels of its own.
_LABELS = rb'\{(?:[^"}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\}'

Buckets = dict[float, float]
"""For each upper edge in seconds, how many operations took no longer."""
Series = dict[frozenset[tuple[str, str]], Buckets]


def parse(page: bytes, histogram: Histogram) -> Series:
    """The series that a histogram selects. Only its own lines are parsed: a page can be huge."""
    name = re.escape(histogram.metric.encode())
    lines = re.findall(b"\n(" + name + b"_bucket" + _LABELS + rb")[ \t]+(\S+)", b"\n" + page)
    if len(lines) > MAX_BUCKETS:
        raise ProblemError(
            "AnswerTooLarge",
            f"{histogram.metric} has more than {MAX_BUCKETS} buckets in all its series. "
            "Name a histogram with fewer labels.",
        )
    per_second = 1000 if histogram.unit == "milliseconds" else 1
    wanted = set(histogram.labels.items())
    series: Series = defaultdict(dict)
    try:
        for head, value in lines:
            (labels, edge), count = _bucket(head), float(value)
            if not (edge >= 0 and 0 <= count < 2**63):
                raise ValueError
            if wanted <= labels:
                series[labels][edge / per_second] = count
    except (ValueError, KeyError, IndexError):
        raise ProblemError(
            "BadHistogram",
            f"{histogram.metric} is not a histogram of durations in Prometheus's text format. "
            "Correct the entry's latency.metric.",
        ) from None
    return dict(series)


@lru_cache(MAX_BUCKETS)
def _bucket(head: bytes) -> tuple[frozenset[tuple[str, str]], float]:
    """A line's labels and upper edge. The library's parser is too slow to repeat each scrape."""
    (family,) = text_string_to_metric_families(f"{head.decode()} 0")
    labels = family.samples[0].labels
    edge = float(labels.pop("le"))
    return frozenset(labels.items()), edge


def growth(before: Series, after: Series) -> list[Buckets]:
    """What each series gained. One that is new, or that was reset, gained all that it holds."""
    gains = []
    for labels, buckets in after.items():
        old = before.get(labels, {})
        gain = {edge_s: count - old.get(edge_s, 0.0) for edge_s, count in buckets.items()}
        gains.append(buckets if min(gain.values()) < 0 else gain)
    return [gain for gain in gains if any(gain.values())]


def spread(gains: Iterable[Buckets], slo_s: float | None) -> tuple[Distribution, Counts]:
    """Spread each bucket evenly over its width, as `histogram_quantile` does.

    Only a bucket that lies wholly over the SLO counts as violations.
    """
    merged: dict[tuple[float, float], float] = defaultdict(float)
    for buckets in gains:
        lower_s = below = 0.0
        for upper_s, count in sorted(buckets.items()):
            if count > below:
                merged[lower_s, upper_s] += count - below
            lower_s, below = upper_s, max(count, below)
    lower, upper = np.array(list(merged)).reshape(-1, 2).T
    counts = np.array(list(merged.values()))
    width = np.where(upper == inf, lower, upper - lower)
    durations_s = (lower[:, None] + width[:, None] * _POINTS).ravel()
    over = 0 if slo_s is None else round(counts[lower >= slo_s * (1 - 1e-9)].sum())
    weights = np.repeat(counts / len(_POINTS), len(_POINTS))
    return Distribution(durations_s, weights), Counts(round(counts.sum()), over)


class Scraper:
    """Reads one page for every view that has a histogram on it."""

    def __init__(self, host: str, port: int, path: str) -> None:
        self._place = port, path
        self._url = URL(f"{URL.build(scheme='http', host=host, port=port).origin()}{path}")
        self._last: Mapping[str, Series] = {}
        self._last_s = -inf

    async def poll(self, views: Iterable[View]) -> float | None:
        if not any(self._wanted(view) for view in views):
            return None
        page = await self._fetch()
        now_s = time.monotonic()
        wanted = [each for view in views for each in self._wanted(view)]
        distinct = {repr(histogram): histogram for histogram in wanted}
        found = {key: await asyncio.to_thread(parse, page, each) for key, each in distinct.items()}
        last, span_s = self._last, now_s - self._last_s
        self._last, self._last_s = found, now_s
        for view in views:
            for histogram, ledger in view.histograms:
                before, after = last.get(repr(histogram)), found.get(repr(histogram))
                # After an outage, or a page without the series, their past would pass for new.
                if before and after and span_s <= LONGEST_GAP_S:
                    ledger.add(Batch(now_s, span_s, *spread(growth(before, after), ledger.slo_s)))
        if missing := [each.metric for each in wanted if not found[repr(each)]]:
            raise ProblemError(
                "HistogramMissing",
                f"Port {self._url.port} serves no matching series of {missing[0]}. Unless the pod "
                "has yet to see a request, set the entry's latency.metric and labels.",
            )
        return SCRAPE_S

    def _wanted(self, view: View) -> list[Histogram]:
        return [each for each, _ in view.histograms if (each.port, each.path) == self._place]

    async def _fetch(self) -> bytes:
        try:
            async with (
                web.new_session() as session,
                session.get(self._url, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise ProblemError(
                        "BadHistogram",
                        f"Port {self._url.port} answered {response.status} for {self._url.path}. "
                        "Correct the entry's latency.port and path.",
                    )
                return await web.read_body(response, self._url)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise web.unreachable(error, self._url.port, "the entry's latency.port") from None
