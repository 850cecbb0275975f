"""Chooses what the canary is compared with, and adds finished windows to the ledger."""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Iterable

from dbsched_api.analysis import Design, Metric
from dbsched_api.schedule_status import MAX_WINDOWS, Arm
from dbsched_operator.analysis.estimates import Group
from dbsched_operator.analysis.ledger import Incidents, Ledger, Series
from dbsched_operator.analysis.measures import (
    Key,
    Measures,
    measure_at,
    measure_past,
    pool,
    pool_nodes,
    scale_of,
)
from dbsched_operator.analysis.traffic import Nodes, Work
from dbsched_operator.analysis.trial import Trial, index_at

MIN_NODES = 8
"""On each side, for each measure. Fewer do not show how much nodes differ by chance."""
_GROUPS = 12
_MAX_CONTROLLED_SERIES = 128
"""Groups take more room in the ledger than pairs do."""


def begin(trial: Trial, now_s: float) -> Ledger:
    """Use controls if every measure has a past on enough nodes of both sides."""
    canary = _pasts(trial.canary, trial.started_at_s)
    series = {key: Series(key, past) for key, past in pool(canary.values()).items()}
    ledger = Ledger(Design.SWITCHBACK, _next_pair_s(trial, now_s), list(series.values()))
    if not 0 < len(series) <= _MAX_CONTROLLED_SERIES or not _is_common(series, canary.values()):
        return ledger
    controls = _pasts(trial.controls, trial.started_at_s)
    if _is_common(series, controls.values()):
        ledger.design = Design.CONTROLS
        _add_to_groups(series, canary, controls, before=True)
    return ledger


def switch_back(ledger: Ledger, trial: Trial, now_s: float) -> None:
    """Start the comparison afresh as a switchback."""
    ledger.design, ledger.through_s = Design.SWITCHBACK, _next_pair_s(trial, now_s)
    ledger.series = [Series(series.key, series.past) for series in ledger.series]


def start_over(ledger: Ledger, trial: Trial, work: Collection[Work], now_s: float) -> None:
    """Drop the evidence on this work, which came from nodes that had little of it."""
    if not work:
        return
    kept = {s.key: s for s in ledger.series if not (s.key.work in work and s.units)}
    pasts = pool(_pasts(trial.canary, now_s).values())
    fresh = {key: Series(key, past) for key, past in pasts.items() if key.work in work}
    ledger.series = list((fresh | kept).values())


def count_windows(ledger: Ledger, trial: Trial, now_s: float) -> None:
    """Add each window exactly once, when the next has come in and has not tainted it."""
    interval_s, until_s = trial.interval_s, trial.reported_until_s(now_s)
    series = {each.key: each for each in ledger.series}
    oldest_s = _next_pair_s(trial, until_s - (MAX_WINDOWS + 1) * interval_s)
    ledger.through_s = max(ledger.through_s, oldest_s)
    # Nodes without a candidate report only every third window.
    span, wait = (2, 1) if ledger.design is Design.SWITCHBACK else (1, 3)
    while ledger.through_s + (span + wait) * interval_s <= until_s:
        starts_s = [ledger.through_s + index * interval_s for index in range(span)]
        if ledger.design is Design.SWITCHBACK:
            _count_pair(series, trial, starts_s)
        else:
            _count_with_controls(series, trial, ledger.through_s)
        for start_s in starts_s:
            _count_incidents(ledger, trial, start_s)
        ledger.through_s += span * interval_s
    ledger.series = list(series.values())


def _pasts(nodes: Nodes, until_s: float) -> dict[str, Measures]:
    return {node: measure_past(windows, until_s) for node, windows in nodes.items()}


def _next_pair_s(trial: Trial, time_s: float) -> int:
    return math.ceil(time_s / (2 * trial.interval_s)) * 2 * trial.interval_s


def _is_common(keys: Iterable[Key], nodes: Iterable[Measures]) -> bool:
    counts = Counter(key for measures in nodes for key in measures)
    return all(counts[key] >= MIN_NODES for key in keys)


def _note(series: dict[Key, Series], key: Key, exposure: float, start_s: int) -> Series:
    noted = series.get(key) or series.setdefault(key, Series(key))
    noted.units += 1
    noted.exposure += exposure
    noted.seen_at_s = start_s
    return noted


def _count_pair(series: dict[Key, Series], trial: Trial, starts_s: list[int]) -> None:
    """A node counts only with both halves, so that both arms are the same mix of nodes."""
    stable_halves, candidate_halves = [], []
    for windows in trial.canary.values():
        stable, candidate = (
            pool(measure_at(trial, windows, start_s, arm) for start_s in starts_s) for arm in Arm
        )
        both = [key for key in stable if key in candidate]
        stable_halves.append({key: stable[key] for key in both})
        candidate_halves.append({key: candidate[key] for key in both})
    stable, candidate = pool_nodes(stable_halves), pool_nodes(candidate_halves)
    for key in stable:
        exposure = min(stable[key].exposure, candidate[key].exposure)
        pairs = _note(series, key, exposure, starts_s[-1]).pairs
        pairs.add(stable[key], candidate[key], scale_of(key.metric, trial).enough)


def _count_with_controls(series: dict[Key, Series], trial: Trial, start_s: int) -> None:
    canary, controls = (
        {node: measure_at(trial, windows, start_s, arm) for node, windows in nodes.items()}
        for nodes, arm in ((trial.canary, Arm.CANDIDATE), (trial.controls, Arm.STABLE))
    )
    for key, ratio in pool(canary.values()).items():
        _note(series, key, ratio.exposure, start_s)
    _add_to_groups(series, canary, controls, before=False)


def _add_to_groups(
    series: dict[Key, Series],
    canary: dict[str, Measures],
    controls: dict[str, Measures],
    *,
    before: bool,
) -> None:
    for nodes in (canary, controls):
        for node, measures in nodes.items():
            index = zlib.crc32(node.encode()) % _GROUPS
            for key in measures.keys() & series.keys():
                groups = series[key].groups
                side = groups.canary if nodes is canary else groups.controls
                part = Group(before=measures[key]) if before else Group(during=measures[key])
                side[index] = side[index].plus(part) if index in side else part


def _count_incidents(ledger: Ledger, trial: Trial, start_s: int) -> None:
    """These count in tainted windows too, since a restart is what taints one."""
    reference = trial.canary if ledger.design is Design.SWITCHBACK else trial.controls
    candidate = _incidents(trial, trial.canary, start_s, Arm.CANDIDATE)
    stable = _incidents(trial, reference, start_s, Arm.STABLE)
    known = {incidents.key: incidents for incidents in ledger.incidents}
    for key in candidate + stable:
        incidents = known.setdefault(key, Incidents(key))
        incidents.candidate += candidate[key]
        incidents.expected += stable[key] * len(trial.canary) / max(len(reference), 1)
    ledger.incidents = list(known.values())


def _incidents(trial: Trial, nodes: Nodes, start_s: int, arm: Arm) -> Counter[Key]:
    """One for each node and window: a pod's containers tend to fail together."""
    found: Counter[Key] = Counter()
    for windows in nodes.values():
        index = index_at(windows, start_s)
        if index is None or trial.arm_of(windows[index]) is not arm:
            continue
        for counts in windows[index].databases:
            # A role is often unknown around a restart, so these are kept by database alone.
            if counts.restarts:
                found[Key(Metric.RESTARTS, counts.database, "")] += 1
            if counts.failed_probes:
                found[Key(Metric.FAILED_PROBES, counts.database, "")] += 1
    return found
