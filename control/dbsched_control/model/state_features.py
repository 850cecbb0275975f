"""The features of classes, groups and the node, in the orders that `observation` names.

Most are ratios, or shares of the node, so that a model carries over between nodes of any size.
"""

import math

import numpy as np

from dbsched_control.constraints.orders import may_order
from dbsched_control.model.observation import GROUP_FEATURES
from dbsched_control.ordering import cpu_left_s
from dbsched_control.signals import Signals
from dbsched_control.signals.floors import MAX_BOOST
from dbsched_control.signals.groups import RANKS, Group
from dbsched_control.snapshot import Floats, QosClass

NORMALISATION_DECAY = 0.95


class RunningScore:
    """How unusual a value is, in standard deviations of its own recent past."""

    def __init__(self) -> None:
        self._mean: float | None = None
        self._variance = 0.0

    def score(self, value: float) -> float:
        mean = value if self._mean is None else self._mean
        deviation, rate = value - mean, 1 - NORMALISATION_DECAY
        score = deviation / (math.sqrt(self._variance) + 0.05 * abs(mean) + 0.01)
        self._mean = mean + rate * deviation
        self._variance = NORMALISATION_DECAY * (self._variance + rate * deviation**2)
        return math.tanh(score / 3)


class StateFeatures:
    """The meta-controller's state: equations 1, 4 and 6 of the paper."""

    def __init__(self) -> None:
        self._scores = [(RunningScore(), RunningScore()) for _ in RANKS]

    def build(self, signals: Signals) -> Floats:
        stats, snapshot, tasks = signals.stats, signals.snapshot, signals.snapshot.tasks
        cores, members = snapshot.cores, np.bincount(tasks.rank, minlength=len(RANKS)).tolist()
        squares, memory, io = (
            np.bincount(tasks.rank, np.fmax(column, 0), len(RANKS)).tolist()
            for column in (tasks.usage_cores**2, tasks.memory_share, tasks.io_bytes_per_s)
        )
        state: list[float] = []
        for rank in RANKS:
            groups = [group for group in stats.groups if group.rank == rank]
            worst = max(groups, key=lambda group: group.p99_over_slo or -1.0, default=None)
            usage, wait = stats.usage_cores[rank], stats.wait_cores[rank]
            count = members[rank] or 1
            state += [
                stats.entitlements[rank] > 0,
                usage / cores,
                sum(group.usage_rate for group in groups) / cores,
                self._scores[rank][0].score(usage / cores),
                math.sqrt(max(squares[rank] / count - (usage / count) ** 2, 0.0)),
                _log(wait / cores),
                self._scores[rank][1].score(wait / cores),
                _log(wait / (usage + 0.01)),
                _log(sum(group.blocked for group in groups)),
                *_latency(worst),
                math.log1p(sum(map(_operations_per_s, groups))) / 10,
                _log(signals.classes.slo_ratio[rank]),
                min(memory[rank], 1.0),
                math.log1p(io[rank] / 1e6) / 5,
                signals.classes.protection[rank],
                max(map(signals.floors.boost_of, groups), default=0.0) / MAX_BOOST,
                stats.entitlements[rank],
                log_load(stats.smooth_cores[rank], stats.entitlements[rank], cores),
                signals.last.budgets[rank],
            ]
        state += [
            snapshot.busy_cores / cores,
            stats.managed_cores / cores,
            math.log2(cores) / 6,
            max((rival.squeeze for rival in signals.rivals.values()), default=0.0),
            signals.classes.overloaded,
        ]
        return _bounded(state)


def group_features(signals: Signals) -> Floats:
    """The sub-controllers' state."""
    stats, cores, rows = signals.stats, signals.snapshot.cores, []
    squeezes = {row: rival.squeeze for rival in signals.rivals.values() for row in rival.groups}
    operations = [0.0] * len(RANKS)
    for group in stats.groups:
        operations[group.rank] += _operations_per_s(group)
    for row, group in enumerate(stats.groups):
        pod, container = group.pod, group.container
        contention = signals.contention.get(container.id)
        beside = contention.groups if contention else []
        rows.append(
            [
                group.usage_cores / cores,
                group.usage_rate / cores,
                _log(group.wait_cores / cores),
                _log(group.wait_ratio),
                _log(group.blocked),
                *_latency(group),
                group.slo_s is not None,
                _operations_per_s(group) / (operations[group.rank] or 1.0),
                _log(group.usage_cores / (group.entitlement * stats.capacity_cores + 0.01)),
                _log(group.oldest_s / group.slo_s if group.slo_s else 0.0),
                _log(group.slo_ratio),
                group.entitlement,
                math.log(group.entitlement + 0.01) / 2,
                log_load(group.smooth_cores, group.entitlement, cores),
                signals.last.pod_shares.get(pod.uid, group.entitlement),
                pod.qos_class is QosClass.GUARANTEED,
                pod.qos_class is QosClass.BEST_EFFORT,
                pod.keeps_baseline,
                group.shares_weight,
                _log(max((g.slo_ratio for g in beside if g.rank < group.rank), default=0.0)),
                _log(sum(g.smooth_cores for g in beside if g.rank > group.rank) / cores),
                contention is not None and group.rank in contention.most_lift,
                *_statements(group, signals),
                container.usage_cores / container.limit_cores if container.limit_cores else 0.0,
                container.throttled_share,
                row in squeezes,
                squeezes.get(row, 0.0),
            ]
        )
    return _bounded(rows).reshape(-1, len(GROUP_FEATURES))


def log_load(usage_cores: float, entitlement: float, cores: float) -> float:
    """0 for work that uses just what it is entitled to."""
    return math.log((usage_cores / cores + 0.01) / (entitlement + 0.01)) / 2


def _statements(group: Group, signals: Signals) -> tuple[float, float, float]:
    """Whether it may be ordered; then its statements for each core, and their work left in SLOs."""
    if not (group.pod.statements and group.slo_s and may_order(group, signals)):
        return 0.0, 0.0, 0.0
    running = [each for each in group.pod.statements.running.values() if each.rank == group.rank]
    cores = group.room_cores(signals.snapshot)
    backlog = sum(map(cpu_left_s, running)) / cores / group.slo_s
    return 1.0, math.log1p(len(running) / cores) / 2, _log(backlog)


def _operations_per_s(group: Group) -> float:
    return group.latency.operations_per_s if group.latency and group.live else 0.0


def _latency(group: Group | None) -> tuple[float, float, float, float]:
    """Whether latency against an SLO is known; then its p99, its mean and the violation rate."""
    if not (group and group.latency and group.slo_s):
        return 0.0, 0.0, 0.0, 0.0
    latency, slo_s = group.latency, group.slo_s
    violations = math.sqrt(latency.violation_rate or 0.0)
    return 1.0, _log(latency.p99_s / slo_s), _log(latency.mean_s / slo_s), violations


def _log(ratio: float) -> float:
    """0 stays 0, and 1 becomes about 0.8: fine below an SLO, coarse far beyond it."""
    return math.log1p(10 * ratio) / 3


def _bounded(values: list[float] | list[list[float]]) -> Floats:
    bounded: Floats = np.fmax(np.fmin(np.array(values, np.float32), 4), -4)
    return bounded
