"""Adds paired windows to the running sums.

In a switchback each canary node runs both revisions, one window of each to a pair, and so is its
own control.
"""

import math
from collections.abc import Collection, Iterable, Sequence

from dbsched_api.analysis import Metric
from dbsched_api.measures import Key, Measures
from dbsched_api.schedule_status import MAX_WINDOWS, Arm
from dbsched_operator.analysis.state import AnalysisState, Incidents, Series
from dbsched_operator.analysis.traffic import Work
from dbsched_operator.analysis.trial import Trial, reported_until_s


def begin(trial: Trial, now_s: float) -> AnalysisState:
    series = [Series(key, past) for key, past in _past(trial, trial.started_at_s).items()]
    return AnalysisState(_next_pair_s(trial, now_s), series)


def start_over(state: AnalysisState, trial: Trial, work: Collection[Work], now_s: float) -> None:
    """Drop the evidence on this work, which came from nodes that had little of it."""
    if not work:
        return
    kept = {s.key: s for s in state.series if not (s.key.work in work and s.units)}
    fresh = {
        key: Series(key, past) for key, past in _past(trial, now_s).items() if key.work in work
    }
    state.series = list((fresh | kept).values())


def count_windows(state: AnalysisState, trial: Trial, now_s: float) -> None:
    """Add each pair exactly once, when the window after it is in and has not discarded it."""
    interval_s, until_s = trial.interval_s, reported_until_s(now_s, trial.interval_s)
    series = {each.key: each for each in state.series}
    incidents = {each.key: each for each in state.incidents}
    oldest_s = _next_pair_s(trial, until_s - (MAX_WINDOWS + 1) * interval_s)
    state.through_s = max(state.through_s, oldest_s)
    while state.through_s + 3 * interval_s <= until_s:
        starts_s = (state.through_s, state.through_s + interval_s)
        _count_pair(series, trial, starts_s)
        _count_incidents(incidents, trial, starts_s)
        state.through_s += 2 * interval_s
    state.series, state.incidents = list(series.values()), list(incidents.values())


def pool(parts: Iterable[Measures]) -> Measures:
    pooled: Measures = {}
    for part in parts:
        for key, ratio in part.items():
            pooled[key] = pooled[key].plus(ratio) if key in pooled else ratio
    return pooled


def _pool_nodes(nodes: Sequence[Measures]) -> Measures:
    """Lag has no traffic to be weighted by, so the worst node's counts."""
    lags = [
        (key, ratio)
        for measures in nodes
        for key, ratio in measures.items()
        if key.metric is Metric.REPLICATION_LAG
    ]
    return pool(nodes) | dict(sorted(lags, key=lambda lag: lag[1].level))


def _past(trial: Trial, until_s: float) -> Measures:
    """What the canary nodes showed under the stable revision, before this time."""
    return pool(
        trial.measure_at(windows, window.start_s, Arm.STABLE)
        for windows in trial.canary.values()
        for window in windows
        if window.start_s < until_s
    )


def _next_pair_s(trial: Trial, time_s: float) -> int:
    return math.ceil(time_s / (2 * trial.interval_s)) * 2 * trial.interval_s


def _count_pair(series: dict[Key, Series], trial: Trial, starts_s: Sequence[int]) -> None:
    """A node counts only with both halves, so that both arms are the same mix of nodes."""
    stable_halves, candidate_halves = [], []
    for windows in trial.canary.values():
        stable, candidate = (
            pool(trial.measure_at(windows, start_s, arm) for start_s in starts_s) for arm in Arm
        )
        both = [key for key in stable if key in candidate]
        stable_halves.append({key: stable[key] for key in both})
        candidate_halves.append({key: candidate[key] for key in both})
    stable, candidate = _pool_nodes(stable_halves), _pool_nodes(candidate_halves)
    for key in stable:
        each = series.setdefault(key, Series(key))
        each.units += 1
        each.exposure += min(stable[key].exposure, candidate[key].exposure)
        each.seen_at_s = starts_s[-1]
        each.pairs.add(stable[key], candidate[key], trial.scale(key.metric).enough)


def _count_incidents(known: dict[Key, Incidents], trial: Trial, starts_s: Sequence[int]) -> None:
    """One for each node and window, as a pod's containers tend to fail together. They count in
    discarded windows too, since a restart is what discards one."""
    for window in (w for each in trial.canary.values() for w in each if w.start_s in starts_s):
        arm = trial.arm_of(window)
        for row in window.databases:
            counts = {Metric.RESTARTS: row.restarts, Metric.FAILED_PROBES: row.failed_probes}
            for metric in (metric for metric, count in counts.items() if count and arm):
                # A role is often unknown around a restart, so these are kept by database alone.
                key = Key(metric, row.database, "")
                incidents = known.setdefault(key, Incidents(key))
                incidents.candidate += arm is Arm.CANDIDATE
                incidents.expected += arm is Arm.STABLE
