"""Snapshots of a simulated node. They hold what an agent could see there, and nothing else."""

import math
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
    Tasks,
    Visibility,
)
from dbsched_training.twin import kubelet
from dbsched_training.twin.core import sensors
from dbsched_training.twin.core.world import World
from dbsched_training.twin.scenario import Scenario


class View:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._cpus = tuple(range(scenario.cores))
        self._unsensed = [column for column, sensed in scenario.senses if not sensed]
        self._managed = [
            (at, uid, spec, kubelet.weight(scenario, spec), kubelet.limit_cores(scenario, spec))
            for at, (uid, spec) in enumerate(
                zip(kubelet.uids(scenario), scenario.pods, strict=True)
            )
            if spec.managed
        ]

    def read(self, world: World, time_s: float) -> Snapshot:
        """The snapshot of a tick. Rates cover the time since this was last called."""
        scenario = self._scenario
        ints = np.empty((7, len(world.tasks)), np.int64)
        floats = np.empty((6, len(world.tasks)), np.float32)
        pod_figures = np.empty((len(world.pods), 2))
        latencies = np.full((len(world.gauges), 5), math.nan)
        count = sensors.read_kernel(world, ints, floats, pod_figures, latencies)
        blocks = _read_engines(world, ints, floats[sensors.STATEMENT])
        tid, container, parent, rank, demotion_limit, activity, leader = ints[:, :count]
        usage, wait, wakeups, memory, io, statement_s = floats[:, :count]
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
        pods, containers = [], []
        for row, (at, uid, spec, weight, limit) in enumerate(self._managed):
            slo_s, latency = spec.slo_s if spec.slo_declared else {}, {}
            for gauge, work_class in enumerate(CLASSES, at * len(CLASSES)):
                p99_s, mean_s, rate, late, age_s = gauges[gauge]
                if not math.isnan(p99_s):
                    late = late if work_class in slo_s else None
                    latency[work_class] = Latency(
                        p99_s, mean_s, rate, late, spec.latency_source, age_s
                    )
            sight = Visibility[spec.sight.upper()]
            pods.append(
                Pod(uid, spec.work_class, spec.tier, weight, sight, slo_s, latency, entry=spec.name)
            )
            used, throttled = figures[at]
            ceiling = spec.ceiling and spec.ceiling * scenario.cores
            containers.append(Container(uid, row, used, self._cpus, limit, throttled, ceiling))
            if spec.sidecar:
                containers.append(Container(f"{uid}/sidecar", row, 0.0, self._cpus))
        return Snapshot(
            time_s=time_s,
            cores=scenario.cores,
            busy_cores=sum(used for used, _ in figures),
            weight_range=kubelet.WEIGHT_RANGES[scenario.cgroups],
            pods=tuple(pods),
            containers=tuple(containers),
            tasks=tasks,
            blocks=blocks,
        )


def refresh(world: World, snapshot: Snapshot) -> Snapshot:
    """The last tick's snapshot, with what the databases say now."""
    ints = np.empty((7, len(snapshot.tasks)), np.int64)
    statement_s = np.empty(len(snapshot.tasks), np.float32)
    blocks = _read_engines(world, ints, statement_s)
    rank, demotion_limit, activity, leader = ints[sensors.RANK :]
    tasks = replace(
        snapshot.tasks,
        rank=rank,
        demotion_limit=demotion_limit,
        activity=activity,
        leader=leader,
        statement_s=statement_s,
    )
    return replace(snapshot, time_s=float(world.node["now_s"][0]), tasks=tasks, blocks=blocks)


def _read_engines(world: World, ints: Ints, statement_s: Floats) -> Ints:
    blocks = np.empty((len(statement_s), 2), np.int64)
    return blocks[: sensors.read_engines(world, ints, statement_s, blocks)]
