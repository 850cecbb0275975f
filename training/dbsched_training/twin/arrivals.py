"""Every operation of a scenario, drawn before it begins. So no policy can change what arrives."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbsched_training.twin.core.world import NONE, OPERATION
from dbsched_training.twin.scenario import MAX_EVENTS, MAX_OPERATIONS, Pattern, Scenario, Workload

_GRAIN_S = 0.05
"""A pattern's level is constant for this long."""
_DRIFT_PERIODS_S = (60.0, 240.0)


def draw_operations(scenario: Scenario) -> list[NDArray[Any]]:
    """One table for each workload. Each ends with an operation that never arrives."""
    tables, first_lock, first_shape, room, bursts = [], 0, 0, MAX_OPERATIONS, 0
    for at, pod in enumerate(scenario.pods):
        for index, workload in enumerate(pod.workloads):
            random = np.random.default_rng([scenario.seed, at, index])
            arrival_s, cost = _arrivals(scenario, workload, random, room)
            room -= len(arrival_s)
            bursts += len(arrival_s) * workload.steps * (1 + workload.workers)
            if bursts > MAX_EVENTS:
                raise ValueError(
                    f"the scenario has more than the twin's {MAX_EVENTS:,} CPU bursts:"
                    " shorten duration_s, or lower steps or workers"
                )
            table = np.empty(len(arrival_s) + 1, OPERATION)
            table[-1] = (math.inf, 0, NONE, NONE, NONE)
            body = table[:-1]
            body["arrival_s"] = arrival_s
            noise = workload.spread * random.standard_normal(len(body), np.float32)
            body["cpu_s"] = cost * workload.cpu_s * np.exp(noise - workload.spread**2 / 2)
            _draw_locks(body, workload, range(first_lock, first_lock + pod.hot_rows), random)
            _draw_shapes(body, workload, first_shape, scenario.duration_s, random)
            first_shape += workload.shapes
            tables.append(table)
        first_lock += pod.hot_rows
    return tables


def levels(pattern: Pattern, duration_s: float, random: np.random.Generator) -> NDArray[Any]:
    """The multiple of a workload's load in each grain of time."""
    periods = np.arange(round(duration_s / _GRAIN_S)) * (_GRAIN_S / pattern.period_s)
    match pattern.kind:
        case "steady":
            return np.ones(len(periods))
        case "recorded":
            places = (periods % 1 * len(pattern.levels)).astype(int)
            return np.asarray(np.take(pattern.levels, places))
        case "shift":
            height = ((periods - pattern.phase) % 1 < pattern.duty) * 1.0
        case "daily":
            height = (1 + np.cos(2 * np.pi * (periods - pattern.phase))) / 2
        case "bursty":
            means = np.tile([1 - pattern.duty, pattern.duty], 2 * int(periods[-1]) + 20)
            height = np.cumsum(random.exponential(means)).searchsorted(periods) % 2 * 1.0
    return 1 + (pattern.peak - 1) * height


def _arrivals(
    scenario: Scenario, workload: Workload, random: np.random.Generator, room: int
) -> tuple[NDArray[Any], NDArray[Any] | float]:
    """When each operation arrives, and the multiple of the usual cost that it brings."""
    node_s = scenario.cores * scenario.duration_s
    if workload.load is None:
        count = _within(
            1.5 * node_s / workload.cpu_s + workload.sessions(scenario.cores) + 100, room
        )
        return np.zeros(count), 1.0
    level = levels(workload.pattern, scenario.duration_s, random)
    by_cost = workload.pattern.scales == "cost"
    per_grain = workload.load * scenario.cores * _GRAIN_S / workload.cpu_s / workload.batch
    # Arrivals at a steady rate of 1, on a clock that runs as fast as the load is high.
    clock = np.append(0, np.cumsum(np.ones(len(level)) if by_cost else level)) * per_grain
    _within(clock[-1] * workload.batch, room)
    if workload.regular:
        marks = np.arange(random.random(), clock[-1])
    else:
        marks = np.cumsum(random.standard_exponential(int(clock[-1] + 6 * clock[-1] ** 0.5 + 10)))
        marks = marks[: marks.searchsorted(clock[-1])]
    grains = np.repeat(np.interp(marks, clock, np.arange(len(clock))), workload.batch)
    return grains * _GRAIN_S, level[grains.astype(int)] if by_cost else 1.0


def _within(count: float, room: int) -> int:
    if count > room:
        raise ValueError(
            f"the scenario has more than the twin's {MAX_OPERATIONS:,} operations:"
            " shorten duration_s, or lower a load"
        )
    return int(count)


def _draw_shapes(
    table: NDArray[Any],
    workload: Workload,
    first: int,
    duration_s: float,
    random: np.random.Generator,
) -> None:
    count, shapes = workload.shapes, np.zeros(len(table), np.int64)
    if count > 1:
        sizes = np.exp(workload.shape_spread * random.standard_normal(count))
        in_use = math.ceil(workload.shapes_in_use * count)
        retired = table["arrival_s"] / duration_s * (count - in_use)
        shapes = random.integers(in_use, size=len(table)) + retired.round().astype(np.int64)
        table["cpu_s"] *= (sizes / sizes.mean())[shapes]
    if drift := workload.shape_drift:
        periods_s, phases = random.uniform(*_DRIFT_PERIODS_S, count), random.random(count)
        swing = np.sin(2 * np.pi * (table["arrival_s"] / periods_s[shapes] + phases[shapes]))
        # A sine's deviation is 1 / sqrt(2), and the mean of its exponential is a Bessel function.
        table["cpu_s"] *= np.exp(2**0.5 * drift * swing) / np.i0(2**0.5 * drift)
    table["shape"] = first + shapes


def _draw_locks(
    table: NDArray[Any], workload: Workload, locks: range, random: np.random.Generator
) -> None:
    table["lock"] = table["second_lock"] = NONE
    if workload.lock_share:
        rows = (random.random(len(table)) < workload.lock_share).nonzero()[0]
        one, other = random.integers(locks.start, locks.stop, (2, len(rows)))
        chained = (random.random(len(rows)) < workload.chain_share) & (one != other)
        table["lock"][rows] = np.where(chained, np.minimum(one, other), one)
        table["second_lock"][rows] = np.where(chained, np.maximum(one, other), NONE)
