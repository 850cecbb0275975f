"""What cumulative buckets say of the operations between two scrapes."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from dbsched_agent.engines.distribution import Distribution

_POINTS = (np.arange(8) + 0.5) / 8

Buckets = dict[float, int]
"""For each upper edge in seconds, how many operations took no longer."""
Series = dict[int, Buckets]
"""By the hash of their labels."""


def growth(before: Buckets, after: Buckets) -> Buckets:
    """What a series gained. It is empty where that cannot be told from the series's past."""
    if max(after.values()) < max(before.values(), default=0) / 2:
        return after  # It was reset.
    edges_s = sorted(before)
    # A bucket that was left out was empty, and so stood at the count of the one below it.
    counts = [0, *map(before.__getitem__, edges_s)]
    gain = {edge_s: after[edge_s] - counts[bisect(edges_s, edge_s)] for edge_s in sorted(after)}
    gains = list(gain.values())
    redrawn = before.keys() != after.keys() and gains != sorted(gains)
    if redrawn or min(gains) < 0:
        return {}
    # Buckets that are counted apart may be read a moment apart.
    return {edge_s: min(count, gains[-1]) for edge_s, count in gain.items()}


def merged(gains: Sequence[Buckets]) -> dict[tuple[float, float], int]:
    """The operations between each pair of edges."""
    counts: dict[tuple[float, float], int] = defaultdict(int)
    last_edge_s = max(finite_edges_s(gains), default=0.0)
    for buckets in gains:
        lower_s, below = last_edge_s if buckets.keys() == {inf} else 0.0, 0
        for upper_s, count in sorted(buckets.items()):
            if count > below:
                counts[lower_s, upper_s] += count - below
            lower_s, below = upper_s, max(count, below)
    return counts


def finite_edges_s(series: Iterable[Buckets]) -> Iterable[float]:
    return (edge_s for buckets in series for edge_s in buckets if edge_s < inf)


def spread(gains: Sequence[Buckets], slo_s: float | None) -> Distribution:
    """Spread each bucket evenly over its width, as `histogram_quantile` does.

    What lies past the last edge may have taken any time, and so is never within the SLO.
    """
    between = merged(gains)
    edges_s = np.array(list(between), float).reshape(-1, 2)
    lower, upper = edges_s[:, 0], edges_s[:, 1]
    counts = np.array(list(between.values()), float)
    lower = np.where(upper == inf, np.maximum(lower, slo_s or 0.0), lower)
    width = np.where(upper == inf, lower, upper - lower)
    durations_s = (lower[:, None] + width[:, None] * _POINTS).ravel()
    return Distribution(durations_s, np.repeat(counts / len(_POINTS), len(_POINTS)))
