"""How much more report or batch work a node could take within its SLOs.

The twin plays the busiest stretch of a trace again, with more and more of such work.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_api.trace import Frame
from dbsched_control.model.onnx import load
from dbsched_training.twin import kubelet
from dbsched_training.twin.families import Family
from dbsched_training.twin.fitting import MIN_FRAMES, busiest_stretch, fit
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.scenario import PodSpec, Scenario, Workload

_LATE = 0.01
"""An SLO is a p99."""
_FULL = 0.95
_SOME = 0.02
"""The least share of the node that tells what its reports or batches are like."""
_NEAR_FRAMES = 3
_HALVINGS = 4
_WARM_UP_S = 5
_MOST_SESSIONS_PER_CORE = 32
_BATCH = {"like": "batch", "slo_declared": False, "workloads": [{"like": "busy", "load": _SOME}]}


class Prediction(NamedTuple):
    more_cores: float
    work: str
    limit: str
    """What ends it, as a clause."""
    enforced: bool
    time_s: float
    busy: float
    """The share of the node that was in use at that time."""


def predict(frames: Sequence[Frame], model: Literal["hdrl", "rules"]) -> Prediction:
    """For the node as it last ran, enforced or not. A ValueError says why there is none."""
    enforced, frames = _as_last_run(frames)
    if len(frames) < MIN_FRAMES:
        raise ValueError("its agent has less than a minute of trace from that time")
    stretch = busiest_stretch(frames)
    family, busy = fit(stretch)[0], fmean(each.busy_cores / each.cores for each in stretch)
    _require_room(stretch, busy)

    # Numba takes a second to import, and is not needed to refuse.
    from dbsched_training.twin.run import Scheduler, run

    scheduler: Scheduler = "rules" if model == "rules" else load(model)
    scheduler = scheduler if enforced else "kernel"
    base, growing = _base(family)
    first = run(base, scheduler)
    if missed := next(_missed(base, first), None):
        raise ValueError(f"in the twin, {missed} work misses its SLO already, unlike on the node")

    now = _offered(base, growing)
    low, high, limit = 0.0, max(1 - busy, 0.0), "its CPUs are full"
    best = first
    for step in range(_HALVINGS + 1):
        more = (low + high) / 2 if step else high
        outcomes = run(_grown(base, growing, 1 + more / now), scheduler)
        if missed := next(_missed(base, outcomes), None):
            high, limit = more, f"{missed} work misses its SLO"
        else:
            low, best = more, outcomes
        if low == high:
            break
    # What was offered need not have been done: a CPU limit may hold it back.
    done = best.utilisation - first.utilisation
    if low == high and done < low / 2:
        limit = "that work meets its CPU limit"
    reports = any(base.pods[p].workloads[w].work_class is WorkClass.OLAP for p, w in growing)
    more_cores = round(max(min(done, low), 0.0) * stretch[0].cores, 3)
    work = "report" if reports else "batch"
    return Prediction(more_cores, work, limit, enforced, stretch[0].time_s, busy)


def _as_last_run(frames: Sequence[Frame]) -> tuple[bool, list[Frame]]:
    """Whether the node is enforced, and the frames in which it was the same.

    Those near a change are left out, as in a switchback: they hold some of the other side's work,
    and their p99 looks back at it.
    """
    modes = [any(pod.enforced for pod in frame.pods) for frame in frames]
    steady = [
        (mode, frame)
        for at, (mode, frame) in enumerate(zip(modes, frames, strict=True))
        if len(set(modes[max(at - _NEAR_FRAMES, 0) : at + _NEAR_FRAMES + 1])) == 1
    ]
    enforced = bool(steady) and steady[-1][0]
    return enforced, [frame for mode, frame in steady if mode == enforced]


def _require_room(stretch: Sequence[Frame], busy: float) -> None:
    ratios: dict[tuple[str, str, WorkClass], list[float]] = {}
    for pod in (pod for frame in stretch for pod in frame.pods):
        for kind, work in pod.classes.items():
            if work.slo_s and work.p99_s:
                ratios.setdefault((pod.id, pod.database, kind), []).append(work.p99_s / work.slo_s)
    if not ratios:
        raise ValueError("none of its work had both an SLO and a known latency")
    for (_, database, kind), seen in ratios.items():
        if median(seen) > 1:
            raise ValueError(f"the {kind} work of {database} is over its SLO already")
    if busy >= _FULL:
        raise ValueError("its CPUs are full already, so more work would only queue")


def _base(family: Family) -> tuple[Scenario, set[tuple[int, int]]]:
    """With the workloads that are to grow, by pod. A node with none is given a batch pod."""
    scenario = family.draw(0, typical=True)
    growing = {
        (at, index)
        for at, pod in enumerate(scenario.pods)
        for index, each in enumerate(pod.workloads)
        if pod.managed and each.load and not each.work_class.latency_bound
    }
    if _offered(scenario, growing) < _SOME:
        template = family.template | {"pods": [*family.template["pods"], _BATCH]}
        growing = {(len(scenario.pods), 0)}
        scenario = Family(family.name, template).draw(0, typical=True)
    # The cost of a simulated second grows with the cores and the pods.
    duration_s = _WARM_UP_S + max(min(120 // scenario.cores, 720 // len(scenario.pods), 60), 10)
    timing = {"warm_up_s": _WARM_UP_S, "duration_s": duration_s}
    pods = tuple(_replayed_in(pod, duration_s - _WARM_UP_S) for pod in scenario.pods)
    return scenario.model_copy(update={"pods": pods, **timing}), growing


def _replayed_in(pod: PodSpec, period_s: float) -> PodSpec:
    workloads = tuple(
        each.model_copy(update={"pattern": each.pattern.model_copy(update={"period_s": period_s})})
        for each in pod.workloads
    )
    return pod.model_copy(update={"workloads": workloads})


def _offered(scenario: Scenario, chosen: set[tuple[int, int]]) -> float:
    workloads = (scenario.pods[at].workloads[index] for at, index in chosen)
    return sum((each.load or 0.0) * fmean(each.pattern.levels) for each in workloads)


def _grown(base: Scenario, growing: set[tuple[int, int]], factor: float) -> Scenario:
    """More work brings more clients, and pools make room for them."""

    def grown(each: Workload) -> Workload:
        most = max(each.sessions_per_core, _MOST_SESSIONS_PER_CORE / (1 + each.workers))
        sessions = min(each.sessions_per_core * factor, most)
        more = {"load": (each.load or 0.0) * factor, "sessions_per_core": sessions}
        return each.model_copy(update=more)

    pods = []
    for at, pod in enumerate(base.pods):
        workloads = [
            grown(each) if (at, index) in growing else each
            for index, each in enumerate(pod.workloads)
        ]
        pools = {
            name: max(size, *(each.sessions_per_core for each in workloads if each.pool == name))
            for name, size in pod.pools.items()
        }
        pods.append(pod.model_copy(update={"workloads": tuple(workloads), "pools": pools}))
    return base.model_copy(update={"pods": tuple(pods)})


def _missed(scenario: Scenario, outcomes: Outcomes) -> Iterator[WorkClass]:
    for uid, pod in zip(kubelet.uids(scenario), scenario.pods, strict=True):
        for kind, served in outcomes.pods[uid].items():
            declared = pod.managed and pod.slo_declared and kind in pod.slo_s
            if declared and (served.violation_rate or 0.0) > _LATE:
                yield kind
