"""Snapshots of a simulated node. They hold what an agent could see there, and nothing else."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.snapshot import (
    Container,
    Floats,
    Ints,
    Latency,
    Pod,
    Snapshot,
    Split,
    Statements,
    Tasks,
    Visibility,
)
from dbsched_training.twin import kubelet
from dbsched_training.twin.core import sensors
from dbsched_training.twin.core.classes import SLOW_RANK
from dbsched_training.twin.core.world import TID_STRIDE, World
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.statements import StatementSensor

Figures = dict[int, list[float]]
"""By tid."""


class View:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._cpus = tuple(range(scenario.cores))
        self._unsensed = [
            column for column, sensed in scenario.senses if not sensed and column != "statements"
        ]
        self._managed = [
            (at, uid, spec, kubelet.weight(scenario, spec), kubelet.limit_cores(scenario, spec))
            for at, (uid, spec) in enumerate(
                zip(kubelet.uids(scenario), scenario.pods, strict=True)
            )
            if spec.managed
        ]

    def read(self, world: World, sensor: StatementSensor, time_s: float) -> Snapshot:
        """The snapshot of a tick. Rates cover the time since this was last called."""
        scenario = self._scenario
        ints = np.empty((7, len(world.tasks)), np.int64)
        floats = np.empty((9, len(world.tasks)), np.float32)
        pod_figures = np.empty((len(world.pods), 3))
        latencies = np.full((len(world.gauges), 5), math.nan)
        count = sensors.read_kernel(world, ints, floats, pod_figures, latencies)
        blocks = _read_engines(world, ints, floats)
        tid, container, parent, rank, demotion_limit, activity, leader = ints[:, :count]
        usage, wait, wakeups, memory, io, statement_s = floats[: sensors.OWN_USAGE, :count]
        tasks = Tasks(
            tid,
            container,
            rank,
            demotion_limit,
            activity,
            usage,
            wait,
            wakeups,
            statement_s,
            memory,
            io,
            parent,
            leader,
        )
        for column in self._unsensed:
            getattr(tasks, column)[:] = -1 if column == "parent" else math.nan
        figures, gauges = pod_figures.tolist(), latencies.tolist()
        splits = _by_pod(world, tid, floats[sensors.OWN_USAGE :, :count])
        pods, containers = [], []
        for row, (at, uid, spec, weight, limit) in enumerate(self._managed):
            slo_s, latency = spec.slo_s if spec.slo_declared else {}, {}
            source = "sensor" if scenario.is_sensed(spec) else spec.latency_source
            for gauge, work_class in enumerate(CLASSES, at * len(CLASSES)):
                p99_s, mean_s, rate, late, age_s = gauges[gauge]
                if not math.isnan(p99_s):
                    late = late if work_class in slo_s else None
                    latency[work_class] = Latency(p99_s, mean_s, rate, late, source, age_s)
            used, throttled, brief_per_s = figures[at]
            statements = None
            if scenario.classes_statements(spec):
                own_splits = _splits(splits[at], spec.work_class.rank)
                statements = Statements(brief_per_s, sensor.running(world, at), own_splits)
            pod = Pod(
                *(uid, spec.work_class, spec.tier, weight, Visibility[spec.sight.upper()]),
                slo_s=slo_s,
                latency=latency,
                statements=statements,
                short_slices=scenario.kernel.short_slices,
                entry=spec.name,
                team=spec.team,
                other=spec.other,
                request_cores=spec.request * scenario.cores,
            )
            pods.append(pod)
            ceiling = spec.ceiling and spec.ceiling * scenario.cores
            containers.append(Container(uid, row, used, self._cpus, limit, throttled, ceiling))
            if spec.sidecar:
                containers.append(Container(f"{uid}/sidecar", row, 0.0, self._cpus))
        return Snapshot(
            time_s=time_s,
            cores=scenario.cores,
            busy_cores=sum(used for used, *_ in figures),
            weight_range=kubelet.WEIGHT_RANGES[scenario.cgroups],
            pods=tuple(pods),
            containers=tuple(containers),
            tasks=tasks,
            blocks=blocks,
        )

    def refresh(self, world: World, sensor: StatementSensor, snapshot: Snapshot) -> Snapshot:
        """The last tick's snapshot, with what the databases and the statement sensor say now."""
        ints = np.empty((7, len(snapshot.tasks)), np.int64)
        floats = np.empty((sensors.OWN_USAGE, len(snapshot.tasks)), np.float32)
        blocks = _read_engines(world, ints, floats)
        rank, demotion_limit, activity, leader = ints[sensors.RANK :]
        tasks = replace(
            snapshot.tasks,
            rank=rank,
            demotion_limit=demotion_limit,
            activity=activity,
            leader=leader,
            statement_s=floats[sensors.STATEMENT],
        )
        pods = tuple(
            replace(pod, statements=pod.statements._replace(running=sensor.running(world, at)))
            if pod.statements and (pod.statements.running or sensor.listed[at])
            else pod
            for pod, (at, *_) in zip(snapshot.pods, self._managed, strict=True)
        )
        time_s = float(world.node["now_s"][0])
        return replace(snapshot, time_s=time_s, pods=pods, tasks=tasks, blocks=blocks)


def _read_engines(world: World, ints: Ints, floats: Floats) -> Ints:
    blocks = np.empty((floats.shape[1], 2), np.int64)
    return blocks[: sensors.read_engines(world, ints, floats, blocks)]


def _by_pod(world: World, tids: Ints, columns: Floats) -> defaultdict[int, Figures]:
    """The figures of the tasks whose first is known."""
    found = defaultdict[int, Figures](dict)
    rows = np.isfinite(columns[0]).nonzero()[0]
    if len(rows):
        pods = world.tasks["pod"][tids[rows] // TID_STRIDE].tolist()
        for at, tid, figures in zip(
            pods, tids[rows].tolist(), columns.T[rows].tolist(), strict=True
        ):
            found[at][tid] = figures
    return found


def _splits(figures: Figures, own_rank: int) -> dict[int, Split]:
    return {
        tid: Split(own_rank, own_cores, own_wait_cores, SLOW_RANK, worker_cores)
        for tid, (own_cores, own_wait_cores, worker_cores) in figures.items()
    }
