"""Lay a scenario out in the tables of the compiled core."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import CLASSES, VIOLATION_WEIGHTS, WorkClass
from dbsched_control.shapes import EARLY_S, slow_after_s
from dbsched_control.snapshot import QosClass, Visibility
from dbsched_training.twin import kubelet
from dbsched_training.twin.arrivals import draw_operations
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.world import NONE, World
from dbsched_training.twin.scenario import PodSpec, Scenario, Workload


class Source(NamedTuple):
    """How a latency source blurs the truth."""

    samples_per_s: float
    window_s: float
    flush_s: float
    """Its figures are brought up to date only this often."""


SOURCES = {
    "estimate": Source(50, 4.0, 1.0),
    "histogram": Source(150, 2.0, 1.0),
    "log": Source(15, 7.5, 7.5),
    "none": Source(0, 1.0, 1.0),
}
_CLASSED_BY = {
    "identity": core.BY_IDENTITY,
    "running_time": core.BY_RUNNING_TIME,
    "nothing": core.BY_NOTHING,
}
_MEMORY_SHARES = dict(zip(CLASSES, (0.01, 0.2, 0.05, 0.03), strict=True))
_SPARE_EVENTS = 256
"""Room in the sensor's queue for samples, beside two events for each task."""


class _Task(NamedTuple):
    pod: int
    container: int
    stream: int
    is_main: bool = False
    leader: int = NONE
    link: int = NONE


def build(scenario: Scenario) -> World:
    operations = draw_operations(scenario)
    streams = _streams(scenario, operations)
    tasks, pools, pods = _tasks_pools_and_pods(scenario, streams)
    groups = _groups(scenario)
    node = _table(core.NODE, 1, woken=NONE, random=scenario.seed % 2**63, root=len(groups) - 1)
    for name, value in scenario.kernel.model_dump(exclude={"short_slices"}).items():
        node[name] = value
    gauges = _table(core.GAUGE, len(pods) * len(CLASSES))
    gauges["slo_s"] = [pod.slo_s.get(each, math.inf) for pod in scenario.pods for each in CLASSES]
    table = np.concatenate([part.view(np.uint8) for part in operations]).view(core.OPERATION)
    # The quota period and the agent's poll keep step neither with each other nor with the tick.
    due_s = [math.inf] * (scenario.cores + len(tasks))
    first_s = np.full(len(pools), math.inf)
    np.minimum.at(first_s, streams["pool"], table["arrival_s"][streams["next"]])
    due_s += [*first_s, 0.37 * core.PERIOD_S, 0.71 * core.POLL_S, math.inf, math.inf]
    return World(
        node=node,
        cpus=_table(core.CPU, scenario.cores, current=NONE, previous=NONE, look_s=math.inf),
        groups=groups,
        entities=_entities(groups, len(tasks), scenario.cores),
        tasks=tasks,
        streams=streams,
        pools=pools,
        free_s=np.zeros(streams["clients"].sum()),
        shapes=_shapes(scenario),
        queue=_table(core.EVENT, 2 * (2 * len(tasks) + _SPARE_EVENTS)),
        pods=pods,
        gauges=gauges,
        samples=np.zeros((len(gauges), core.SAMPLES), core.SAMPLE),
        histograms=np.zeros((len(gauges), 2), core.HISTOGRAM),
        holders=np.full(sum(pod.hot_rows for pod in scenario.pods), NONE),
        due_s=np.array(due_s),
        winners=_tournament(due_s),
        latency_s=np.full(len(table), math.inf, np.float32),
        operations=table,
    )


def _table(record: np.dtype[Any], rows: int, **columns: Any) -> NDArray[Any]:
    table = np.zeros(rows, record)
    for name, values in columns.items():
        table[name] = values
    return table


def _streams(scenario: Scenario, operations: list[NDArray[Any]]) -> NDArray[Any]:
    members = [(at, pod, each) for at, pod in enumerate(scenario.pods) for each in pod.workloads]
    streams, first = _table(core.STREAM, len(members)), 0
    due = dict.fromkeys(WorkClass, 0)
    for stream, (at, pod, workload), table in zip(streams, members, operations, strict=True):
        stream.pod, stream.rank = at, workload.work_class.rank
        for name in ("steps", "workers", "session_operations", "writes", "io_s", "latch_share"):
            stream[name] = getattr(workload, name)
        stream.classed_by = _classed_by(workload)
        stream.clients = workload.sessions(scenario.cores)
        stream.memory_share = _MEMORY_SHARES[workload.work_class]
        stream.back_to_back = workload.load is None
        slo_s = math.inf if workload.load is None else pod.slo_s.get(workload.work_class, math.inf)
        arrival_s = np.ascontiguousarray(table["arrival_s"])
        warm, judged = arrival_s.searchsorted((scenario.warm_up_s, scenario.duration_s - slo_s))
        stream.slo_s, stream.next, stream.end = slo_s, first, first + len(table) - 1
        stream.judged = stream.measured = first + warm
        stream.score = pod.managed
        due[workload.work_class] += pod.managed * max(judged - warm, 0)
        first += len(table)
    total = sum(VIOLATION_WEIGHTS[each] for each in CLASSES if due[each]) / (
        scenario.duration_s - 1
    )
    worth = [VIOLATION_WEIGHTS[each] / total / due[each] if due[each] else 0.0 for each in CLASSES]
    streams["score"] *= np.array(worth)[streams["rank"]]
    streams["first_client"] = streams["clients"].cumsum() - streams["clients"]
    return streams


def _classed_by(workload: Workload) -> int:
    return _CLASSED_BY[workload.classed_by] if workload.pool is None else core.BY_NOTHING


def _shapes(scenario: Scenario) -> NDArray[Any]:
    members = [(pod, each) for pod in scenario.pods for each in pod.workloads]
    counts = [workload.shapes for _, workload in members]
    after_s, at_s = np.repeat([_marks_s(scenario, *member) for member in members], counts, 0).T
    return _table(core.SHAPE, len(after_s), slow_after_s=after_s, slow_at_s=at_s)


def _marks_s(scenario: Scenario, pod: PodSpec, workload: Workload) -> tuple[float, float]:
    """The CPU time at which one of its statements is slow, and at which the first is listed."""
    own = workload.work_class if _classed_by(workload) == core.BY_IDENTITY else pod.work_class
    if not scenario.classes_statements(pod) or (own.latency_bound and own != pod.work_class):
        return math.inf, math.inf
    if not own.latency_bound:
        return math.inf, EARLY_S
    after_s = slow_after_s(pod.slo_s.get(own) if pod.slo_declared else None)
    return after_s, after_s


def _tasks_pools_and_pods(scenario: Scenario, streams: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Each pod has a main process that never runs, then each session followed by its workers."""
    pods = _table(core.POD, len(scenario.pods), latch=NONE, latched=NONE)
    rows: list[_Task] = []
    pools: list[tuple[int, int, int]] = []
    stream = container = 0
    for at, (pod, spec) in enumerate(zip(pods, scenario.pods, strict=True)):
        pod.rank, pod.managed, pod.first = spec.work_class.rank, spec.managed, len(rows)
        pod.sight, pod.sensed = Visibility[spec.sight.upper()], scenario.is_sensed(spec)
        pod.samples_per_s, pod.window_s, pod.flush_s = SOURCES[spec.latency_source]
        rows.append(_Task(at, container, stream, is_main=True))
        rows += [_Task(at, container, stream)] * spec.idle_sessions
        for count, workloads, width in spec.all_pools(scenario.cores):
            members = [stream + index for index in workloads]
            streams["pool"][members], streams["sibling"][members] = len(pools), [*members[1:], NONE]
            sessions = range(len(rows), len(rows) + count * width, width)
            for session in sessions:
                link = session + width if session < sessions[-1] else NONE
                rows.append(_Task(at, container, members[0], link=link))
                rows += [_Task(at, container, members[0], leader=session)] * (width - 1)
            pools.append((members[0], sessions[0], sessions[-1]))
        stream += len(spec.workloads)
        rows += [_Task(at, container + 1, stream - 1, is_main=True)] * spec.sidecar
        pod.end = len(rows)
        container += spec.managed * (1 + spec.sidecar)
    columns = dict(zip(_Task._fields, np.array(rows).T, strict=True))
    tasks = _table(
        core.TASK, len(rows), **columns, weight=core.NORMAL_WEIGHT, affinity=core.ANY_CPU
    )
    for name in ("bound_for", "operation", "awaited", "row"):
        tasks[name] = NONE
    tasks["slow_at_s"], tasks["was_slow_s"] = math.inf, -math.inf
    tasks["state"] = np.where(tasks["leader"] == NONE, core.IDLE, core.ABSENT)
    tasks["cpu"] = np.arange(len(tasks)) % scenario.cores
    return tasks, np.array(pools, core.POOL), pods


def _groups(scenario: Scenario) -> NDArray[Any]:
    pods, count = scenario.pods, len(scenario.pods)
    parents = {
        QosClass.BURSTABLE: count,
        QosClass.BEST_EFFORT: count + 1,
        QosClass.GUARANTEED: count + 2,
    }
    burstable = kubelet.weight(scenario, *(pod for pod in pods if pod.tier is QosClass.BURSTABLE))
    limits = [kubelet.limit_cores(scenario, pod) or math.inf for pod in pods] + [math.inf] * 3
    quota_s = np.array(limits) * core.PERIOD_S
    return _table(
        core.GROUP,
        count + 3,
        parent=[*(parents[pod.tier] for pod in pods), count + 2, count + 2, NONE],
        weight=[
            *(kubelet.weight(scenario, pod) for pod in pods),
            burstable,
            kubelet.weight(scenario),
            0,
        ],
        quota_s=quota_s,
        runtime_s=quota_s,
        parked=NONE,
    )


def _entities(groups: NDArray[Any], tasks: int, cores: int) -> NDArray[Any]:
    entities = _table(core.ENTITY, tasks + len(groups) * cores, child=NONE, protected=NONE)
    group, cpu = np.divmod(np.arange(len(groups) * cores), cores)
    parent = groups["parent"][group]
    entities["group"][tasks:] = group
    entities["parent"][tasks:] = np.where(parent == NONE, NONE, tasks + parent * cores + cpu)
    return entities


def _tournament(due_s: list[float]) -> NDArray[np.int64]:
    winners = [0] * len(due_s) + list(range(len(due_s)))
    for place in reversed(range(1, len(due_s))):
        winners[place] = min(winners[2 * place : 2 * place + 2], key=due_s.__getitem__)
    return np.array(winners)
