"""Latency as the statement sensor measures it: every operation, from its wake-up to its end.

Each gauge has two histograms, and its figures cover both. The older is emptied once the newer has
enough operations, so a busy class is judged by its last two ticks and a quiet one by more.
"""

import math
from typing import Any

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import BUCKETS, World

_LEAST_S = 1e-5
_PER_DOUBLING = 8
_ENOUGH = 20
_KEPT_FOR_S = 30.0


@inner
def count_latency(world: World, at: int, latency_s: float) -> None:
    gauge = world.gauges[at]
    histogram = world.histograms[at, gauge.newer]
    bucket = int(_PER_DOUBLING * math.log2(max(latency_s / _LEAST_S, 1.0)))
    histogram.buckets[min(bucket, BUCKETS - 1)] += 1
    histogram.operations += 1
    histogram.late += latency_s > gauge.slo_s
    histogram.total_s += latency_s
    gauge.counted_s = world.node[0].now_s


@inner
def read_histograms(world: World, at: int, figures: Any) -> None:
    """Write p99, mean, rate, violation rate and age; or leave them if nothing has ended."""
    gauge, now_s = world.gauges[at], world.node[0].now_s
    newer, older = world.histograms[at, gauge.newer], world.histograms[at, 1 - gauge.newer]
    operations = newer.operations + older.operations
    if operations:
        bucket, above, here = BUCKETS, 0, 0
        while above + here <= 0.01 * operations:
            bucket, above = bucket - 1, above + here
            here = newer.buckets[bucket] + older.buckets[bucket]
        place = bucket + 1 - (0.01 * operations - above) / here
        figures[0] = _LEAST_S * 2 ** (place / _PER_DOUBLING)
        figures[1] = (newer.total_s + older.total_s) / operations
        figures[2] = operations / (now_s - older.since_s)
        figures[3] = (newer.late + older.late) / operations
        figures[4] = now_s - gauge.counted_s
    if newer.operations >= _ENOUGH or now_s - newer.since_s >= _KEPT_FOR_S:
        for bucket in range(BUCKETS):
            older.buckets[bucket] = 0
        older.operations, older.late, older.total_s, older.since_s = 0, 0, 0.0, now_s
        gauge.newer = 1 - gauge.newer
