"""A plan, written to a simulated node. What the kernel would refuse is refused."""

import math
from functools import cache

import numpy as np

from dbsched_control.plan import ATTRIBUTES, Plan
from dbsched_training.twin import kubelet
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.world import World
from dbsched_training.twin.scenario import Scenario

_POLICIES = {"other": core.SCHED_OTHER, "batch": core.SCHED_BATCH, "idle": core.SCHED_IDLE}
_LEVELS = {level: (each.weight, _POLICIES[each.policy]) for level, each in ATTRIBUTES.items()}
_LEAST_QUOTA_CORES = 0.01


class Settings:
    def __init__(self, scenario: Scenario) -> None:
        self._cores = scenario.cores
        self._weight_range = kubelet.WEIGHT_RANGES[scenario.cgroups]
        self._baselines = {
            uid: (at, kubelet.weight(scenario, pod), kubelet.limit_cores(scenario, pod) or math.inf)
            for at, (uid, pod) in enumerate(zip(kubelet.uids(scenario), scenario.pods, strict=True))
            if pod.managed
        }
        self._sees_locks = np.array([pod.sight == "locks" for pod in scenario.pods])

    def write(self, world: World, plan: Plan, before: Plan) -> None:
        if unknown := {*plan.weights, *plan.quotas} - self._baselines.keys():
            raise ValueError(f"the plan sets {min(unknown)}, which is not a managed pod")
        if plan.weights != before.weights:
            self._write_weights(world, plan)
        if plan.quotas != before.quotas:
            self._write_quotas(world, plan)
        if plan.cpusets:
            raise ValueError("the twin has one NUMA node, so a plan has no cause to set a cpuset")
        if plan.threads != before.threads:
            self._write_threads(world, plan)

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

    def _write_threads(self, world: World, plan: Plan) -> None:
        tasks = world.tasks
        weights, policies, affinities = tasks["weight"], tasks["policy"], tasks["affinity"]
        weights[:], policies[:], affinities[:] = core.NORMAL_WEIGHT, core.SCHED_OTHER, core.ANY_CPU
        generations, pods, watched = tasks["generation"], tasks["pod"], world.pods["watched"]
        watched[:] = False
        for tid, setting in plan.threads.items():
            level, cpus = setting.level, setting.cpus
            index, generation = divmod(tid, core.TID_STRIDE)
            if generations[index] == generation:
                weights[index], policies[index] = _LEVELS[level]
                watched[pods[index]] = True
                if cpus is not None:
                    affinities[index] = _mask(cpus, self._cores)
        watched *= self._sees_locks


@cache
def _mask(cpus: tuple[int, ...], cores: int) -> int:
    if not cpus or not all(0 <= cpu < cores for cpu in cpus):
        raise ValueError(f"the affinity {cpus} is not a set of this node's {cores} CPUs")
    return int(np.uint64(sum(1 << cpu for cpu in set(cpus))).astype(np.int64))
