"""A plan's weights, quotas and cpusets, as the text that each cgroup file should hold."""

import math
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dbsched_agent.actuators.report import Knob, Refusal, Report
from dbsched_agent.linux import cgroupfs
from dbsched_agent.targets import ContainerFiles, PodTarget, Targets
from dbsched_control.plan import Plan, Reason, Setting

MAX_QUOTA_CORES = 4096


class Want(NamedTuple):
    pod_uid: str
    knob: Knob
    value: str
    reason: str
    baseline: str
    """The one that the plan was made for."""


class _Refused(Exception):
    pass


def wants(plan: Plan, targets: Targets, held: Collection[str], report: Report) -> dict[str, Want]:
    """By path. What the kernel or a promise would not allow is left out, and reported."""
    wanted: dict[str, Want] = {}
    if not (plan.weights or plan.quotas or plan.cpusets):
        return wanted
    for uid, pod in targets.items():
        if uid in held:
            continue
        for knob, path, value, reason in _pod_settings(plan, pod, report):
            baseline = pod.readings[path].baseline
            if value != baseline:
                wanted[path] = Want(uid, knob, value, reason, baseline)
    return wanted


def _pod_settings(
    plan: Plan, pod: PodTarget, report: Report
) -> Iterator[tuple[Knob, str, str, str]]:
    files, uid = pod.files, pod.files.info.uid
    if weight := plan.weights.get(uid):
        if math.isfinite(weight.value):
            least, greatest = files.version.weight_range
            value = min(max(int(weight.value), least), greatest)
            yield Knob.WEIGHT, files.weight, str(value), weight.reason
        else:
            cause = f"{weight.value} is not a weight"
            report.refuse(Refusal(uid, Knob.WEIGHT, os.path.dirname(files.weight), cause))

    extra_cores = 0.0
    for container in files.containers:
        knob = Knob.QUOTA
        try:
            # The kubelet's own writes must find the quotas that it left.
            if (quota := plan.quotas.get(container.info.id)) and not files.info.resizing:
                quotas, extra = _quotas(pod, container, quota)
                extra_cores += extra
                yield from ((knob, path, value, quota.reason) for path, value in quotas.items())
            knob = Knob.CPUSET
            if (cpus := plan.cpusets.get(container.info.id)) is not None:
                yield knob, *_cpuset(pod, container, cpus), Reason.LOCALITY
        except (_Refused, OSError) as error:
            folder = os.path.dirname(container.thread_list)
            report.refuse(Refusal(uid, knob, folder, str(error)))
    if extra_cores and (limit := _baseline_cores(pod, files.quota)) < math.inf:
        value_text = _quota_text(pod, files.quota, limit + extra_cores)
        yield Knob.QUOTA, files.quota, value_text, Reason.THROTTLED


def _quotas(
    pod: PodTarget, container: ContainerFiles, setting: Setting
) -> tuple[dict[str, str], float]:
    """A container's quota files, and by how much its pod's must be raised with them.

    A cap never goes on the pod's cgroup: on v1 the next container could not start under it.
    """
    cores = setting.value
    if not 0 < cores <= MAX_QUOTA_CORES:
        raise _Refused(f"{cores} is not a number of CPUs")
    limit = min(_baseline_cores(pod, path) for path in (pod.files.quota, *container.quotas))
    limited = [path for path in container.quotas if _baseline_cores(pod, path) < math.inf]
    if setting.reason is Reason.THROTTLED:
        if cores <= limit:
            return {}, 0.0
        if not pod.raisable:
            raise _Refused("on cgroup v1, a raised limit would block the resizing of a sidecar")
        below = (path for path in limited if _baseline_cores(pod, path) < cores)
        return {path: _quota_text(pod, path, cores) for path in below}, cores - limit
    quotas = {path: _quota_text(pod, path, cores) for path in limited or container.quotas[:1]}
    if any(cgroupfs.quota_cores(text) >= limit for text in quotas.values()):
        return {}, 0.0
    for path, text in quotas.items():
        burst_us = cgroupfs.read_flag(f"{os.path.dirname(path)}/{pod.files.version.burst}")
        if burst_us > int(text.split()[0]):
            raise _Refused(f"the kernel allows no quota below its burst of {burst_us} us")
    return quotas, 0.0


def _baseline_cores(pod: PodTarget, path: str) -> float:
    return cgroupfs.quota_cores(pod.readings[path].baseline)


def _quota_text(pod: PodTarget, path: str, cores: float) -> str:
    # The kubelet's quotas are even. Ours are odd, so that no resize can leave one that looks ours.
    period_us = int(pod.readings[path].baseline.split()[1])
    quota_us = max(round(cores * period_us) - 1, cgroupfs.MIN_QUOTA_US) | 1
    return f"{quota_us} {period_us}"


def _cpuset(pod: PodTarget, container: ContainerFiles, cpus: tuple[int, ...]) -> tuple[str, str]:
    if container.cpuset is None:
        raise _Refused("it has no cpuset controller")
    if container.info.id in pod.exclusive:
        raise _Refused("the kubelet has given it CPUs of its own")
    baseline = cgroupfs.parse_cpus(pod.readings[container.cpuset].baseline)
    if not cpus or (baseline and not set(cpus) <= set(baseline)):
        raise _Refused(f"{cpus} is not a part of its CPUs")
    return container.cpuset, cgroupfs.spell_cpus(cpus)
