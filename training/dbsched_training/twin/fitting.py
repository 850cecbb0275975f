"""Families of scenarios that resemble a node's recorded load, for `dbsched adapt`.

A trace shows the CPU that each class received, not what arrived. So work that waited far more than
it ran throughout is taken to want whatever it can get, and the rest to have had what it wanted.
Where the statement sensor ran, it also shows the slow statements' shapes, waves and shared pools.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from statistics import fmean, median
from typing import Any

import numpy as np

from dbsched_api.classes import WorkClass
from dbsched_api.database import OTHER_PODS, team_of
from dbsched_api.trace import WAVE_S, ClassLoad, Frame, PodLoad
from dbsched_control.shapes import MAX_SHAPES
from dbsched_training.twin.families import Family
from dbsched_training.twin.scenario import MAX_CORES, MAX_TASKS

MIN_FRAMES = 6
_FRAMES_A_SCENARIO = 12
_STRETCHES = 8
_MAX_PODS = 24
_MAX_OPERATIONS_PER_S = 20_000
"""On a full node. Cheaper operations are merged into fewer, so as to train quickly."""
_MAX_CPU_S = 2.0
"""Dearer operations are split, or none might arrive in a scenario's two minutes."""
_NOTHING = 1e-3
"""A share of the node that is housekeeping."""
_MAX_POOL_PER_CORE = 32
_MAX_SPREAD = 2.0
_PODS = {
    "postgresql": "postgresql",
    "mysql": "postgresql",
    "clickhouse": "clickhouse",
    "milvus": "milvus",
}
_WORKLOADS = {
    WorkClass.OLTP: "transactions",
    WorkClass.VECTOR: "searches",
    WorkClass.OLAP: "reports",
    WorkClass.BACKGROUND: "maintenance",
}


def fit(frames: Sequence[Frame]) -> list[Family]:
    """One family for each of a few two-minute stretches, from the busiest to the middling."""
    if len(frames) < MIN_FRAMES:
        raise ValueError(f"it has {len(frames)} frames, and needs {MIN_FRAMES}: about a minute")
    length = min(_FRAMES_A_SCENARIO, len(frames))
    try:
        fitted = [
            Family(f"fitted/{stretch[0].time_s:.0f}", _node(stretch))
            for stretch in (frames[at : at + length] for at in _chosen_starts(frames, length))
        ]
    except ArithmeticError as error:
        raise ValueError(f"it holds figures that no node can have: {error}") from None
    for family in fitted:
        family.draw(0)
    return fitted


def busiest_stretch(frames: Sequence[Frame]) -> Sequence[Frame]:
    length = min(_FRAMES_A_SCENARIO, len(frames))
    at = _chosen_starts(frames, length)[0]
    return frames[at : at + length]


def _chosen_starts(frames: Sequence[Frame], length: int) -> list[int]:
    """A long trace would not fit in memory, so only each stretch's demand is kept."""
    demands, unread = defaultdict[int, dict[int, float]](dict), iter(frames)
    for at in range(0, len(frames) - length + 1, length):
        if _busiest_pods(stretch := list(islice(unread, length))):
            demands[stretch[0].version][at] = _demand_cores(stretch)
    if not demands:
        raise ValueError("no managed pod did any work while it was recorded")
    # A week of frames from before an upgrade must not crowd out the few that show statements.
    count = _STRETCHES // len(demands)
    return [at for of_version in demands.values() for at in _busier(of_version, count)]


def _busier(demands: dict[int, float], count: int) -> list[int]:
    starts = sorted(demands, key=demands.__getitem__, reverse=True)
    reach = max((len(starts) + 1) // 2, min(len(starts), count))
    ranks = np.unique(np.linspace(0, reach - 1, count).round().astype(int))
    return [starts[rank] for rank in ranks]


def _demand_cores(stretch: Sequence[Frame]) -> float:
    loads = (load for frame in stretch for pod in frame.pods for load in pod.classes.values())
    return sum(load.usage_cores + (load.wait_cores or 0) for load in loads)


def _busiest_pods(stretch: Sequence[Frame]) -> list[PodLoad]:
    pods = {pod.id: pod for frame in stretch for pod in frame.pods}
    peaks: dict[str, float] = defaultdict(float)
    for frame in (frame for frame in stretch if frame.cores > 0):
        for pod in frame.pods:
            for load in pod.classes.values():
                peaks[pod.id] = max(peaks[pod.id], load.usage_cores / frame.cores)
    working = [uid for uid in pods if peaks[uid] > _NOTHING]
    return [pods[uid] for uid in sorted(working, key=peaks.__getitem__, reverse=True)[:_MAX_PODS]]


def _loads(stretch: Sequence[Frame], uid: str, work_class: WorkClass) -> list[ClassLoad | None]:
    return [
        next((pod.classes.get(work_class) for pod in frame.pods if pod.id == uid), None)
        for frame in stretch
    ]


def _shares(stretch: Sequence[Frame], uid: str, work_class: WorkClass) -> list[float]:
    loads = zip(stretch, _loads(stretch, uid, work_class), strict=True)
    return [
        load.usage_cores / frame.cores if load and frame.cores > 0 else 0.0 for frame, load in loads
    ]


def _node(stretch: Sequence[Frame]) -> dict[str, Any]:
    busiest = _busiest_pods(stretch)
    pods = [_pod(stretch, pod, MAX_TASKS / 2 / len(busiest)) for pod in busiest]
    # The pods that are left out still take their CPU.
    kept = {pod.id for pod in busiest}
    unmanaged = [
        max(
            frame.busy_cores
            - sum(
                load.usage_cores
                for pod in frame.pods
                if pod.id in kept
                for load in pod.classes.values()
            ),
            0,
        )
        / stretch[0].cores
        for frame in stretch
    ]
    if fmean(unmanaged) > 10 * _NOTHING:
        workload = {"like": "searches", **_varying(stretch, unmanaged)}
        pods.append(
            {"like": "stranger", "request": min(fmean(unmanaged), 1), "workloads": [workload]}
        )
    return {"like": "node", "cores": min(math.ceil(stretch[0].cores), MAX_CORES), "pods": pods}


def _pod(stretch: Sequence[Frame], pod: PodLoad, most_tasks: float) -> dict[str, Any]:
    cores = stretch[0].cores
    seen = {each: [load for load in _loads(stretch, pod.id, each) if load] for each in WorkClass}
    working = [each for each in WorkClass if max(_shares(stretch, pod.id, each)) > _NOTHING]
    workloads = {each: _workload(stretch, pod, each, seen[each]) for each in working}
    fields: dict[str, Any] = {
        "like": _PODS.get(pod.engine, "batch"),
        "work_class": pod.work_class,
        "tier": pod.tier,
        "team": team_of(pod.database),
        "other": pod.database == OTHER_PODS,
        "request": min(pod.request_cores / cores, 1),
        "limit": max(pod.limit_cores / cores, 0.001) if pod.limit_cores else None,
        "workloads": list(workloads.values()),
    }
    if any(load.statements for loads in seen.values() for load in loads):
        fields["sight"] = "locks"
    if pod.work_class.latency_bound and WorkClass.OLAP in working and _pooled(seen[WorkClass.OLAP]):
        members = [each for each in (pod.work_class, WorkClass.OLAP) if each in working]
        sessions = sum(fmean(load.tasks for load in seen[each]) for each in members)
        per_core = min(max(sessions, 2) / cores, _MAX_POOL_PER_CORE)
        fields["pools"] = {"app": per_core}
        for each in members:
            workloads[each]["pool"] = "app"
            if workloads[each]["load"] is not None:
                workloads[each]["sessions_per_core"] = per_core
    # The twin keeps a place for each worker that any session might fork.
    per_core = sum(each["sessions_per_core"] for each in workloads.values())
    room = int(most_tasks / max(per_core * min(cores, MAX_CORES), 1))
    for workload in workloads.values():
        workload["workers"] = max(min(workload["workers"], room - 1), 0)
    slo_s = {each: loads[-1].slo_s for each, loads in seen.items() if loads and loads[-1].slo_s}
    # With no SLO at all there would be nothing to learn from, so the usual ones are scored.
    fields |= {"slo_s": slo_s, "slo_declared": True} if slo_s else {"slo_declared": False}
    if not any(load.p99_s for loads in seen.values() for load in loads):
        fields["latency_source"] = "none"
    return fields


def _pooled(loads: list[ClassLoad]) -> bool:
    """Whether most of these statements ran in sessions that also serve brief work."""
    figures = [load.statements for load in loads if load.statements]
    return sum(each.runs * (each.pooled_share - 0.5) for each in figures) > 0


def _workload(
    stretch: Sequence[Frame], pod: PodLoad, work_class: WorkClass, loads: list[ClassLoad]
) -> dict[str, Any]:
    cores, shares = stretch[0].cores, _shares(stretch, pod.id, work_class)
    fields: dict[str, Any] = {
        "like": _WORKLOADS[work_class],
        "workers": 0,
        **_varying(stretch, shares),
    }
    # The threads of a pod under otherPods are not counted.
    tasks = max(load.tasks or math.ceil(load.peak_demand_cores) for load in loads)
    fields["sessions_per_core"] = min(max(tasks, 1) / cores, 12)
    costs = [load.usage_cores / load.operations_per_s for load in loads if load.operations_per_s]
    if shaped := _statements(stretch, _loads(stretch, pod.id, work_class)):
        costs = [shaped["cpu_s"]]
        # At any one moment few sessions may be of this class, but a wave needs a client for each.
        clients = max(shaped["batch"], *(load.peak_demand_cores for load in loads))
        per_core = max(fields["sessions_per_core"], min(clients / cores, _MAX_POOL_PER_CORE))
        fields |= shaped | {"sessions_per_core": per_core}
    if costs:
        least_s = min(cores, MAX_CORES) / _MAX_OPERATIONS_PER_S
        fields["cpu_s"] = _about(min(max(median(costs), least_s), _MAX_CPU_S))
    if any(load.lock_waiters for load in loads):
        waiting = fmean(load.lock_waiters or 0 for load in loads) / max(loads[-1].tasks, 1)
        fields |= {"lock_share": min(0.05 + 2 * waiting, 1), "chain_share": 0.2}
    starved = all((load.wait_cores or 0) > 2 * load.usage_cores for load in loads)
    if starved and not work_class.latency_bound and not loads[-1].slo_s:
        runnable = fmean(load.usage_cores + (load.wait_cores or 0) for load in loads)
        fields |= {"load": None, "sessions_per_core": min(runnable / cores, 12)}
    return fields


def _statements(stretch: Sequence[Frame], loads: list[ClassLoad | None]) -> dict[str, Any]:
    """A workload's fields. Empty where the statements are the lesser part of their class's CPU."""
    timed = [
        (frame.duration_s, load)
        for frame, load in zip(stretch, loads, strict=True)
        if load and frame.version > 1
    ]
    figures = [load.statements for _, load in timed if load.statements]
    runs, cpu_s = [each.runs for each in figures], [each.runs * each.cpu_s for each in figures]
    if sum(cpu_s) <= max(sum(length_s * load.usage_cores for length_s, load in timed) / 2, 0):
        return {}
    logs = [math.log(each.typical_cpu_s) for each in figures]
    centre = fmean(logs, runs)
    variance = fmean(
        [each.spread**2 + (log - centre) ** 2 for each, log in zip(figures, logs, strict=True)],
        runs,
    )
    shapes = min(max(each.shapes for each in figures), MAX_SHAPES // len(WorkClass))
    repeats = [each.repeats for each in figures]
    within = fmean([each.repeat_spread**2 for each in figures], repeats) if any(repeats) else 0.0
    # The twin draws the sizes anew, and a few draws vary less than what they are drawn from.
    between = max(variance - within, 0) * shapes / (shapes - 1) if shapes > 1 else 0.0
    by_chance = WAVE_S * sum(runs) / sum(length_s for length_s, _ in timed)
    companions = fmean([each.companions for each in figures], runs)
    return {
        "cpu_s": sum(cpu_s) / sum(runs),
        "shapes": shapes,
        "shape_spread": min(math.sqrt(between), _MAX_SPREAD),
        "spread": min(math.sqrt(within), _MAX_SPREAD),
        "batch": min(max(round(1 + companions - by_chance), 1), sum(runs)),
        "workers": min(round(fmean([each.workers for each in figures], cpu_s)), MAX_CORES),
        "writes": fmean([each.writing_share for each in figures], runs) > 0.5,
    }


def _varying(stretch: Sequence[Frame], shares: list[float]) -> dict[str, Any]:
    peak = max(shares)
    levels = [max(share, 0) / peak for share in shares]
    period_s = max(sum(frame.duration_s for frame in stretch), 1)
    pattern = {"kind": "recorded", "levels": levels, "period_s": period_s}
    return {"load": _about(peak), "pattern": pattern}


def _about(value: float) -> str:
    """A range, since tomorrow will be like the trace but not the same."""
    return f"{0.85 * value:.6f}..{1.2 * value:.6f}"
