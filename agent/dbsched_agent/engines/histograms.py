"""Latency from a Prometheus histogram that the pod serves."""

import time
from collections.abc import Collection, Iterable
from math import inf

import aiohttp
from yarl import URL

from dbsched_agent.engines import web
from dbsched_agent.engines.buckets import Buckets, Series, finite_edges_s, growth, merged, spread
from dbsched_agent.engines.exposition import Selection, read_page
from dbsched_agent.engines.latency import LONGEST_WINDOW_S, MeasuredLatency
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.view import View
from dbsched_api.database import Histogram

SCRAPE_S = 2.0
MAX_PAGE_BYTES = 16 * 2**20
LONGEST_GAP_S = 10.0
CHURN = 0.1
CHURN_SCRAPES = 3
"""It is a problem when over `CHURN` of the series are new for this many scrapes in a row."""


class History:
    """One histogram from scrape to scrape."""

    def __init__(self, histogram: Histogram) -> None:
        self.histogram = histogram
        self._last: Series = {}
        self._last_s = self._overflowed_s = -inf
        self._drops_series = False
        """Then a series that appears may bring a past with it, and counts from its next scrape."""
        self._churning_scrapes = 0

    def take(self, series: Series, windows: Iterable[MeasuredLatency], now_s: float) -> None:
        """Add what is new to each window. Raises if any of it is missing or in doubt."""
        span_s, self._last_s = now_s - self._last_s, now_s
        gains, metric = self._gains(series), self.histogram.metric
        if not series:
            raise ProblemError(
                "HistogramMissing",
                f"Port {self.histogram.port} serves no matching series of {metric}. Unless the pod "
                "has yet to see a request, set the entry's latency.metric and labels.",
            )
        if not any(finite_edges_s(series.values())) and merged(list(series.values())):
            raise ProblemError(
                "BadHistogram",
                f"{metric} has no bucket between 0 and +Inf. Have the pod serve classic buckets.",
            )
        # After an outage, its whole length would pass for the present.
        if gains and span_s <= LONGEST_GAP_S:
            open_from_s = min((low for low, high in merged(gains) if high == inf), default=inf)
            for window in windows:
                window.add(now_s, span_s, spread(gains, window.slo_s))
                if open_from_s < (window.slo_s or 0.0) * (1 - 1e-9):
                    self._overflowed_s = now_s
        if self._churning_scrapes >= CHURN_SCRAPES:
            raise ProblemError(
                "LabelsChanging",
                f"The labels of {metric} keep changing, so operations go uncounted. Drop the label "
                "that changes, or select steady series with the entry's latency.labels.",
            )
        if now_s - self._overflowed_s < LONGEST_WINDOW_S:
            raise ProblemError(
                "SloPastBuckets",
                f"The buckets of {metric} end below the SLO, so operations past them count as over "
                "it. Add a bucket at the SLO, or correct the entry's latency.unit.",
            )

    def _gains(self, series: Series) -> list[Buckets]:
        last, self._last = self._last, series
        self._drops_series |= not last.keys() <= series.keys()
        counted = series.keys() & last.keys() if self._drops_series or not last else series.keys()
        churning = last and len(counted) < (1 - CHURN) * len(series)
        self._churning_scrapes = self._churning_scrapes + 1 if churning else 0
        return [growth(last.get(key, {}), series[key]) for key in counted]


class Scraper:
    """Reads one page for every view that has a histogram on it."""

    def __init__(self, host: str, port: int, path: str) -> None:
        self._place = port, path
        self._url = URL(f"{URL.build(scheme='http', host=host, port=port).origin()}{path}")
        self._histories: dict[str, History] = {}

    async def poll(self, views: Iterable[View]) -> float | None:
        self._histories = {
            repr(each): self._histories.get(repr(each)) or History(each)
            for view in views
            for each, _ in view.histograms
            if (each.port, each.path) == self._place
        }
        if not self._histories:
            return None
        selections = {each: Selection(each.histogram) for each in self._histories.values()}
        await self._read(selections.values())
        now_s, problems = time.monotonic(), []
        sources = [source for view in views for source in view.histograms]
        for history, selection in selections.items():
            windows = [window for each, window in sources if each == history.histogram]
            try:
                history.take(selection.series(), windows, now_s)
            except ProblemError as error:
                problems.append(error.problem)
        if problems:
            # At the usual pace while any histogram on the page may still count.
            refused = all(selection.refused for selection in selections.values())
            retry_s = web.REFUSED_RETRY_S if refused else SCRAPE_S
            raise ProblemError(problems[0].reason, problems[0].message, retry_s)
        return SCRAPE_S

    async def _read(self, selections: Collection[Selection]) -> None:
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
                cure = "Serve fewer series there."
                await read_page(web.chunks(response, MAX_PAGE_BYTES, cure), selections)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise web.unreachable(error, self._url.port, "the entry's latency.port") from None
