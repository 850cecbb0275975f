"""Picks a histogram out of a page in Prometheus's text format, as the page streams by.

The client library's parser needs the whole page, and seconds for a large one.
"""

import re
from collections import defaultdict
from collections.abc import AsyncIterable, Collection
from itertools import accumulate
from math import inf, isnan

from dbsched_agent.engines.buckets import Buckets, Series
from dbsched_agent.engines.report import ProblemError
from dbsched_api.database import Histogram

MAX_BUCKETS = 20_000
MAX_METRIC_BYTES = 4 * 2**20
MAX_LINE_BYTES = 64 * 2**10
LONGEST_EDGE_S = 1e6
"""Longer than any SLO. Some exporters write their largest number for the last edge."""

# A label's value may hold a brace, and an exemplar after the count has labels of its own.
_SAMPLE = re.compile(rb'[ \t]*+(\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\})?[ \t]*+(\S+)')
_LABEL = re.compile(rb'[{,][ \t]*+(\w++)[ \t]*+=[ \t]*+"((?:[^"\\]++|\\.)*+)"')
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Selection:
    """The series that one histogram selects on one page."""

    def __init__(self, histogram: Histogram) -> None:
        self._histogram, self._name = histogram, histogram.metric.encode()
        self._lines = re.compile(rb"\n[ \t]*+%b_(bucket|count)(?=[{ \t])(.*)" % self._name)
        self._wanted = {
            (name.encode(), value.translate(_ESCAPES).encode())
            for name, value in histogram.labels.items()
        }
        self._per_second = histogram.units_per_second
        self._buckets: Series = defaultdict(dict)
        self._ranges: Series = defaultdict(dict)
        """VictoriaMetrics's buckets, which are not cumulative."""
        self._totals: dict[int, int] = {}
        self._seen_buckets = self._seen_bytes = 0
        self._refusal: tuple[str, str] | None = None

    @property
    def refused(self) -> bool:
        return self._refusal is not None

    def feed(self, lines: bytes) -> None:
        """Take whole lines, each with a newline before it."""
        if self.refused or self._name not in lines:
            return
        for kind, sample in self._lines.findall(lines):
            self._seen_buckets += kind == b"bucket"
            self._seen_bytes += len(self._name) + len(kind) + len(sample)
            if excess := self._excess(len(sample)):
                self._refusal = "AnswerTooLarge", f"has {excess}. Name one with smaller labels."
                return
            try:
                self._take(kind, sample)
            except (ValueError, KeyError, OverflowError):
                cause = "is not a histogram of durations in Prometheus's text format."
                self._refusal = "BadHistogram", f"{cause} Correct the entry's latency.metric."
                return

    def series(self) -> Series:
        if self._refusal:
            reason, cause = self._refusal
            raise ProblemError(reason, f"The metric {self._histogram.metric} {cause}")
        series = {key: _cumulative(each) for key, each in self._ranges.items()} | self._buckets
        for key, total in self._totals.items():
            # Where empty buckets are left out, the last may be, or all of them.
            if key in self._buckets or (key not in series and not total):
                series.setdefault(key, {}).setdefault(inf, total)
        return series

    def _excess(self, line_bytes: int) -> str | None:
        if self._seen_buckets > MAX_BUCKETS:
            return f"more than {MAX_BUCKETS} buckets in all its series"
        if self._seen_bytes > MAX_METRIC_BYTES:
            return f"more than {MAX_METRIC_BYTES >> 20} MiB of text"
        return f"a line over {MAX_LINE_BYTES >> 10} KiB" if line_bytes > MAX_LINE_BYTES else None

    def _take(self, kind: bytes, sample: bytes) -> None:
        if not (match := _SAMPLE.match(sample)):
            raise ValueError
        labels = dict(_LABEL.findall(match[1] or b""))
        if not self._wanted <= labels.items():
            return
        if not 0 <= (count := int(float(match[2]))) < 2**63:
            raise ValueError
        if kind == b"count":
            self._totals[_key(labels)] = count
        elif b"vmrange" in labels:
            lower_s, upper_s = map(self._edge_s, labels.pop(b"vmrange").split(b"..."))
            ranges = self._ranges[_key(labels)]
            ranges.setdefault(lower_s, 0)
            ranges[upper_s] = ranges.get(upper_s, 0) + count
        else:
            upper_s = self._edge_s(labels.pop(b"le"))
            buckets = self._buckets[_key(labels)]
            buckets[upper_s] = max(buckets.get(upper_s, 0), count)

    def _edge_s(self, text: bytes) -> float:
        edge_s = float(text) / self._per_second
        if isnan(edge_s):
            raise ValueError
        return inf if edge_s > LONGEST_EDGE_S else max(edge_s, 0.0)


async def read_page(chunks: AsyncIterable[bytes], selections: Collection[Selection]) -> None:
    """Of the page, only the line that is being read is kept, and only so much as shows its size."""
    rest = b"\n"
    async for chunk in chunks:
        text = rest + chunk
        end = text.rindex(b"\n")
        lines, rest = text[:end], text[end : end + 2 * MAX_LINE_BYTES]
        for selection in selections:
            selection.feed(lines)
        if all(selection.refused for selection in selections):
            return
    for selection in selections:
        selection.feed(rest)


def _key(labels: dict[bytes, bytes]) -> int:
    """Labels may be long and may keep changing, so only their hash is kept."""
    return hash(frozenset(labels.items()))


def _cumulative(ranges: Buckets) -> Buckets:
    edges_s = sorted(ranges)
    return dict(zip(edges_s, accumulate(map(ranges.__getitem__, edges_s)), strict=True))
