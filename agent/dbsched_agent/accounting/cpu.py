"""Where the time of a snapshot's tasks went, by pod and class."""

from math import nan

import numpy as np

from dbsched_agent.accounting.amounts import Amounts, Measure
from dbsched_api.classes import CLASSES
from dbsched_control.signals.attribution import Cells, attribute, sum_by_class
from dbsched_control.snapshot import Activity, Snapshot, Visibility


def cpu_amounts(snapshot: Snapshot, length_s: float) -> Amounts:
    """[snapshot.pods, CLASSES, Measure], for a time in which the snapshot's rates held."""
    tasks, pods, shape = snapshot.tasks, snapshot.pods, (len(snapshot.pods), len(CLASSES))
    pod_of = np.array([container.pod for container in snapshot.containers], np.int64)
    own = np.arange(len(pods)), np.array([pod.work_class.rank for pod in pods], np.int64)

    def by_cell(by_container: Cells) -> Amounts:
        summed = np.zeros(shape)
        np.add.at(summed, pod_of, by_container)
        return summed

    def by_pod(values: list[float]) -> Amounts:
        return np.bincount(pod_of, values, len(pods)).astype(np.float64)

    members, timed, usage, wait = map(by_cell, attribute(snapshot))
    wait[(members > 0) & (timed == 0)] = nan
    wait[np.array([pod.other for pod in pods], np.bool_)] = nan
    sees_waits = np.array([[1.0 if pod.visibility is Visibility.LOCKS else nan] for pod in pods])
    sees_waits = sees_waits.reshape(-1, 1)
    locked = (tasks.activity == Activity.LOCK_WAIT) | (tasks.activity >= Activity.LWLOCK_WAIT)

    team_of = np.unique([pod.team or "" for pod in pods], return_inverse=True)[1]
    received = np.bincount(team_of, usage.sum(axis=1))[team_of]
    half_floor = (np.array([pod.floor for pod in pods]) * received / 2).reshape(-1, 1)
    entry_of = np.unique([pod.entry for pod in pods], return_inverse=True)[1]
    by_entry = np.zeros(shape)
    np.add.at(by_entry, entry_of, usage)
    starved = (by_entry[entry_of] < half_floor) & (wait > np.fmax(2 * half_floor, 0.05))
    present = members > 0
    present[own] = True

    rates = np.full((*shape, len(Measure)), nan)
    rates[..., Measure.PRESENT_S] = present
    rates[..., Measure.TASK_S] = members
    rates[..., Measure.CPU_S] = usage
    rates[..., Measure.WAIT_S] = wait
    rates[..., Measure.LOCK_WAIT_S] = by_cell(sum_by_class(snapshot, locked)) * sees_waits
    rates[..., Measure.IO_WAIT_S] = (
        by_cell(sum_by_class(snapshot, tasks.activity == Activity.IO_WAIT)) * sees_waits
    )
    rates[..., Measure.STARVED_S] = starved
    throttled = by_pod([container.throttled_share for container in snapshot.containers])
    rates[(*own, Measure.THROTTLED_S)] = throttled
    amounts: Amounts = rates * length_s
    amounts[..., Measure.PEAK_DEMAND_CORES] = usage + np.fmax(wait, 0)
    limits = by_pod([container.limit_cores or nan for container in snapshot.containers])
    amounts[(*own, Measure.LIMIT_CORES)] = limits
    return amounts
