"""A plan, written to a simulated node. What the kernel would refuse is refused."""

import copy
import math
from functools import cache
from typing import Self

import numpy as np

from dbsched_control.plan import ATTRIBUTES, Plan, PriorityLevel, Reason, ThreadSetting
from dbsched_control.snapshot import Ints
from dbsched_training.twin import kubelet
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.world import World
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.statements import Event, StatementSensor

_POLICIES = {"other": core.SCHED_OTHER, "batch": core.SCHED_BATCH, "idle": core.SCHED_IDLE}
_LEVELS = {level: (each.weight, _POLICIES[each.policy]) for level, each in ATTRIBUTES.items()}
_LEAST_QUOTA_CORES = 0.01
_BASELINE = ThreadSetting(PriorityLevel.NORMAL, None, Reason.YIELD)
_THREAD_FIELDS = ["weight", "policy", "affinity", "short_slice"]


class Settings:
    def __init__(self, scenario: Scenario) -> None:
        self._cores, self._short_slices = scenario.cores, scenario.kernel.short_slices
        self._uids = kubelet.uids(scenario)
        self._weight_range = kubelet.WEIGHT_RANGES[scenario.cgroups]
        self._baselines = {
            uid: (at, kubelet.weight(scenario, pod), kubelet.limit_cores(scenario, pod) or math.inf)
            for at, (uid, pod) in enumerate(zip(self._uids, scenario.pods, strict=True))
            if pod.managed
        }
        self._sees_locks = np.array([pod.sight == "locks" for pod in scenario.pods])
        self._plan = Plan()
        self._threads: dict[int, ThreadSetting] = {}
        """What is in force, by tid: the plan's, and what its standing orders have changed since."""
        self._changed: list[int] = []

    def copy(self) -> Self:
        other = copy.copy(self)
        other._threads, other._changed = self._threads.copy(), self._changed.copy()
        return other

    def take_changed(self) -> Ints:
        """The tasks that have been written since the last call, for `advance`."""
        changed, self._changed = self._changed, []
        return np.array(changed, np.int64)

    def write(self, world: World, sensor: StatementSensor, plan: Plan) -> None:
        before = self._plan
        if unknown := {*plan.weights, *plan.quotas} - self._baselines.keys():
            raise ValueError(f"the plan sets {min(unknown)}, which is not a managed pod")
        if plan.weights != before.weights:
            self._write_weights(world, plan)
        if plan.quotas != before.quotas:
            self._write_quotas(world, plan)
        if plan.cpusets:
            raise ValueError("the twin has one NUMA node, so a plan has no cause to set a cpuset")
        if (plan.weights, plan.quotas) != (before.weights, before.quotas):
            self._changed += range(len(world.tasks))
        self._plan = plan
        self._write_threads(world, {**self._newcomers(world, sensor), **plan.threads})

    def follow_orders(self, world: World, sensor: StatementSensor, events: list[Event]) -> None:
        """Give sessions and their workers what the plan's standing order has for their work."""
        for pod in {event.pod for event in events}:
            if not (order := self._plan.standing.get(self._uids[pod])):
                continue
            settings = {
                tid: order.settings.get(event.work)
                for event in events
                if event.pod == pod and event.tid not in order.inheriting
                for tid in (event.tid, *event.workers)
            }
            if order.orders:
                settings |= order.arrange(sensor.running(world, pod))
            in_force = self._threads.get
            for tid, setting in [each for each in settings.items() if each[1] != in_force(each[0])]:
                self._write_thread(world, tid, setting)
                if setting and _is_watched(setting):
                    world.pods["watched"][pod] = True

    def _newcomers(self, world: World, sensor: StatementSensor) -> dict[int, ThreadSetting]:
        """For the threads of slow statements that began after the tick, which no plan can name."""

        def is_new(tid: int) -> bool:
            index, generation = divmod(tid, core.TID_STRIDE)
            return bool(rows[index] == core.NONE or generations[index] != generation)

        rows, generations = world.tasks["row"].tolist(), world.tasks["row_generation"].tolist()
        settings: dict[int, ThreadSetting] = {}
        for pod, listed in sensor.listed.items():
            order = self._plan.standing.get(self._uids[pod])
            for _, tid, work, workers, *_ in listed.values():
                setting = order.settings.get(work) if order and is_new(tid) else None
                if setting := setting or self._plan.threads.get(tid):
                    settings |= dict.fromkeys(filter(is_new, (tid, *workers)), setting)
        return settings

    def _write_weights(self, world: World, plan: Plan) -> None:
        weights, (least, most) = world.groups["weight"], self._weight_range
        for uid, (at, baseline, _) in self._baselines.items():
            weight = plan.weights[uid].value if uid in plan.weights else baseline
            if not least <= weight <= most:
                raise ValueError(f"the weight {weight} of {uid} is not within {least} to {most}")
            weights[at] = weight

    def _write_quotas(self, world: World, plan: Plan) -> None:
        quota_s, runtime_s = world.groups["quota_s"], world.groups["runtime_s"]
        for uid, (at, _, limit) in self._baselines.items():
            cores = plan.quotas[uid].value if uid in plan.quotas else limit
            if uid in plan.quotas and not cores >= _LEAST_QUOTA_CORES:
                raise ValueError(f"the quota {cores} of {uid} is under 1 ms a period")
            if quota_s[at] != cores * core.PERIOD_S:
                quota_s[at] = runtime_s[at] = cores * core.PERIOD_S  # A write refills it.

    def _write_threads(self, world: World, wanted: dict[int, ThreadSetting]) -> None:
        if wanted == self._threads:
            return
        for tid in sorted(wanted.keys() | self._threads.keys()):
            self._write_thread(world, tid, wanted.get(tid))
        watched = world.pods["watched"]
        indices = [tid // core.TID_STRIDE for tid, each in wanted.items() if _is_watched(each)]
        watched[:] = False
        watched[world.tasks["pod"][indices]] = True
        watched *= self._sees_locks

    def _write_thread(self, world: World, tid: int, setting: ThreadSetting | None) -> None:
        """None is its baseline. A thread that has gone is passed over."""
        if setting == self._threads.get(tid):
            return
        level, cpus, _, short_slice, *_ = setting or _BASELINE
        affinity = core.ANY_CPU if cpus is None else _mask(cpus, self._cores)
        if short_slice and not self._short_slices:
            raise ValueError("the plan sets a short slice, which this kernel does not have")
        if setting:
            self._threads[tid] = setting
        else:
            del self._threads[tid]
        index, generation = divmod(tid, core.TID_STRIDE)
        if world.tasks["generation"][index] == generation:
            world.tasks[_THREAD_FIELDS][index] = (*_LEVELS[level], affinity, short_slice)
            self._changed.append(index)


def _is_watched(setting: ThreadSetting) -> bool:
    """A short slice alone cannot make anyone wait longer for a lock."""
    return setting.reason is not Reason.WAKE_UP


@cache
def _mask(cpus: tuple[int, ...], cores: int) -> int:
    if not cpus or not all(0 <= cpu < cores for cpu in cpus):
        raise ValueError(f"the affinity {cpus} is not a set of this node's {cores} CPUs")
    return int(np.uint64(sum(1 << cpu for cpu in set(cpus))).astype(np.int64))
