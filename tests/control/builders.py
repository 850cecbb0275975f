"""Snapshots for tests, described pod by pod."""

from dataclasses import dataclass, field, replace

import numpy as np

from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import (
    Activity,
    Container,
    DemotionLimit,
    Latency,
    Pod,
    QosClass,
    Snapshot,
    Tasks,
    Visibility,
)

OLTP, VECTOR, OLAP, BACKGROUND = WorkClass


@dataclass
class Task:
    tid: int
    work_class: WorkClass
    usage: float = 0.0
    wait: float = 0.0
    demotion_limit: DemotionLimit = DemotionLimit.FIXED
    activity: Activity = Activity.ACTIVE
    blocked_by: tuple[int, ...] = ()
    leader: int | None = None
    parent: int | None = None


@dataclass
class Workload:
    """A pod with one container, both called `name`."""

    name: str
    work_class: WorkClass
    tasks: list[Task]
    weight: int = 1024
    qos_class: QosClass = QosClass.BURSTABLE
    p99_over_slo: float | None = None
    pod: dict = field(default_factory=dict)
    container: dict = field(default_factory=dict)


def snapshot(*workloads, time_s=0.0, cores=4, unmanaged=0.0):
    pods, containers = [], []
    for index, each in enumerate(workloads):
        pod = Pod(
            each.name,
            each.work_class,
            each.qos_class,
            each.weight,
            Visibility.LOCKS,
            entry=each.name,
        )
        if each.p99_over_slo is not None:
            p99_s = 0.05 * each.p99_over_slo
            latency = Latency(p99_s, p99_s / 4, 500.0, 0.1 * (p99_s > 0.05), "test", 0.0)
            pod = replace(pod, slo_s={each.work_class: 0.05}, latency={each.work_class: latency})
        pods.append(replace(pod, **each.pod))
        usage = sum(task.usage for task in each.tasks)
        container = Container(each.name, index, usage, tuple(range(cores)))
        containers.append(replace(container, **each.container))
    placed = [(task, index) for index, each in enumerate(workloads) for task in each.tasks]
    placed.sort(key=lambda pair: pair[0].tid)
    tasks = [task for task, _ in placed]
    row = {task.tid: index for index, task in enumerate(tasks)}
    blocks = [(row[task.tid], row[tid]) for task in tasks for tid in task.blocked_by]
    return Snapshot(
        time_s=time_s,
        cores=cores,
        busy_cores=unmanaged + sum(task.usage for task in tasks),
        weight_range=(2, 262144),
        pods=tuple(pods),
        containers=tuple(containers),
        tasks=Tasks.of(
            tid=[task.tid for task in tasks],
            container=[index for _, index in placed],
            rank=[task.work_class.rank for task in tasks],
            demotion_limit=[task.demotion_limit for task in tasks],
            activity=[Activity.LOCK_WAIT if t.blocked_by else t.activity for t in tasks],
            usage_cores=[task.usage for task in tasks],
            wait_cores=[task.wait for task in tasks],
            leader=[row.get(task.leader, -1) for task in tasks],
            parent=[row.get(task.parent, -1) for task in tasks],
        ),
        blocks=np.array(blocks, np.int64).reshape(-1, 2),
    )


def steady(controller, state, seconds, policy=None, start_s=0):
    """Show a controller the same state every second, and give its last decision."""
    for second in range(start_s, start_s + seconds):
        decision = controller.tick(replace(state, time_s=float(second)), policy)
    return decision


def strained_database(**changes):
    """Transactions that wait for CPU as long as they run."""
    return replace(Workload("db", OLTP, [Task(1, OLTP, 0.5, 1.0)]), **changes)


def busy(name, work_class, tid, **changes):
    return replace(Workload(name, work_class, [Task(tid, work_class, 1.7, 2.0)]), **changes)
