"""The agent's idea of each class's latency, where it has no statement sensor.

It sees a sample of the operations, some time after they end, and only their time inside the
database: the wait for a free session is hidden from it.
"""

import math
from typing import Any

from dbsched_api.classes import CLASSES
from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import SAMPLES, World

RANKS = len(CLASSES)
_FEW_SAMPLES = 20
_KEPT_FOR_S = 60.0


@inner
def sample_latency(world: World, at: int, latency_s: float) -> None:
    gauge = world.gauges[at]
    gauge.seen += 1
    gauge.skipped += 1
    if gauge.skipped >= gauge.stride:
        sample = world.samples[at, gauge.taken % SAMPLES]
        sample.at_s, sample.latency_s = world.node[0].now_s, latency_s
        sample.operations, gauge.skipped = gauge.skipped, 0
        gauge.taken += 1


@inner
def read_gauge(world: World, at: int, figures: Any) -> None:
    """Write p99, mean, rate, violation rate and age; or leave them if there is no sample."""
    gauge, pod, now_s = world.gauges[at], world.pods[at // RANKS], world.node[0].now_s
    if not pod.samples_per_s:
        return
    gauge.stride, gauge.seen = int(gauge.seen / pod.samples_per_s), 0
    visible_s = math.floor(now_s / pod.flush_s) * pod.flush_s
    oldest, end = max(gauge.taken - SAMPLES, 0), gauge.taken
    while end > oldest and world.samples[at, (end - 1) % SAMPLES].at_s > visible_s:
        end -= 1
    first, operations, late, total_s, span_s = end, 0, 0, 0.0, min(pod.window_s, visible_s)
    while first > oldest:
        sample = world.samples[at, (first - 1) % SAMPLES]
        age_s = visible_s - sample.at_s
        if age_s > (pod.window_s if end - first >= _FEW_SAMPLES else _KEPT_FOR_S):
            break
        first -= 1
        operations += sample.operations
        late += sample.latency_s > gauge.slo_s
        total_s += sample.latency_s
        span_s = max(span_s, age_s)
    if first == end:
        return
    p99_s = math.inf
    for _ in range((end - first) // 100 + 1):
        below_s = 0.0
        for place in range(first, end):
            latency_s = world.samples[at, place % SAMPLES].latency_s
            below_s = max(below_s, latency_s if latency_s < p99_s else 0.0)
        p99_s = below_s if below_s else p99_s
    figures[0], figures[1], figures[2] = p99_s, total_s / (end - first), operations / span_s
    figures[3] = late / (end - first)
    figures[4] = now_s - world.samples[at, (end - 1) % SAMPLES].at_s
