"""What can be set on a cgroup. Each knob is a `CgroupKnob`, listed in `CGROUP_KNOBS`."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from dbsched_agent.actuators.report import Knob, Report
from dbsched_agent.linux import cgroupfs
from dbsched_agent.targets import ContainerFiles, PodTarget, Targets
from dbsched_control.plan import Plan, Reason

MAX_QUOTA_CORES = 4096


class Want(NamedTuple):
    pod_uid: str
    knob: Knob
    value: str
    reason: str
    baseline: str
    """The one that the plan was made for."""


class Refused(Exception):
    """The kernel or a promise would not allow what the plan asks."""


Writes = Iterable[tuple[str, str, str]]
"""For each file: its path, the text that it should hold, and the reason."""


class CgroupKnob:
    zero_sum = False
    """A raise must be paid for by lowering the pod's siblings."""
    rewritten_by_kubelet = False
    """In the ordinary course of things, so it is watched only while it holds our write."""

    def for_pod(self, plan: Plan, pod: PodTarget) -> Writes:
        return ()

    def for_container(self, plan: Plan, pod: PodTarget, container: ContainerFiles) -> Writes:
        return ()

    def size(self, text: str) -> float:
        """What orders the writes, since what falls is written first. 0 if order does not matter."""
        return 0.0

    def in_systemd(self, baseline: str) -> str:
        """What systemd has on record for a baseline, and writes to the file when it reloads."""
        return baseline

    def in_words(self, text: str) -> str:
        return text


class Weight(CgroupKnob):
    zero_sum = True

    def for_pod(self, plan: Plan, pod: PodTarget) -> Writes:
        if weight := plan.weights.get(pod.info.uid):
            if not math.isfinite(weight.value):
                raise Refused(f"{weight.value} is not a weight")
            least, greatest = pod.version.weight_range
            yield pod.weight, str(min(max(int(weight.value), least), greatest)), weight.reason

    def size(self, text: str) -> float:
        return float(text)


class Quota(CgroupKnob):
    """It is left alone during a resize: the kubelet's writes must find the quotas that it left."""

    def for_pod(self, plan: Plan, pod: PodTarget) -> Writes:
        """It is only raised, with its containers'. On v1, none could start under a lower one."""
        extra_cores = sum(
            max(quota.value - _limit_cores(pod, pod.quota, *container.quotas), 0.0)
            for container in pod.containers
            if (quota := plan.quotas.get(container.info.id))
            and quota.reason is Reason.THROTTLED
            and quota.value <= MAX_QUOTA_CORES
        )
        if extra_cores and pod.raisable and not pod.info.resizing:
            cores = _limit_cores(pod, pod.quota) + extra_cores
            if cores < math.inf:
                yield pod.quota, _quota_text(pod, pod.quota, cores), Reason.THROTTLED

    def for_container(self, plan: Plan, pod: PodTarget, container: ContainerFiles) -> Writes:
        if pod.info.resizing or container.info.id not in plan.quotas:
            return ()
        cores, reason = plan.quotas[container.info.id]
        if not 0 < cores <= MAX_QUOTA_CORES:
            raise Refused(f"{cores} is not a number of CPUs")
        limit = _limit_cores(pod, pod.quota, *container.quotas)
        if reason is Reason.THROTTLED:
            if cores > limit and not pod.raisable:
                raise Refused("on cgroup v1, a raised limit would block the resizing of a sidecar")
            below = [path for path in container.quotas if _limit_cores(pod, path) < cores]
            return [(path, _quota_text(pod, path, cores), reason) for path in below]
        limited = [path for path in container.quotas if _limit_cores(pod, path) < math.inf]
        caps = {path: _quota_text(pod, path, cores) for path in limited or container.quotas[:1]}
        if any(self.size(text) >= limit for text in caps.values()):
            return ()
        for path, text in caps.items():
            burst_us = cgroupfs.read_flag(f"{os.path.dirname(path)}/{pod.version.burst}")
            if burst_us > int(text.split()[0]):
                raise Refused(f"the kernel allows no quota below its burst of {burst_us} us")
        return [(path, text, reason) for path, text in caps.items()]

    def size(self, text: str) -> float:
        return cgroupfs.quota_cores(text)

    def in_systemd(self, baseline: str) -> str:
        """It is given whole percents of a CPU, rounded up, and the file then the exact quota."""
        if self.size(baseline) == math.inf:
            return baseline
        quota_us, period_us = map(int, baseline.split())
        return f"{math.ceil(100 * quota_us / period_us) * period_us // 100} {period_us}"

    def in_words(self, text: str) -> str:
        return "unlimited" if self.size(text) == math.inf else f"{round(self.size(text), 3):g} CPU"


class Cpuset(CgroupKnob):
    rewritten_by_kubelet = True

    def for_container(self, plan: Plan, pod: PodTarget, container: ContainerFiles) -> Writes:
        if (cpus := plan.cpusets.get(container.info.id)) is None:
            return ()
        if container.cpuset is None:
            raise Refused("it has no cpuset controller")
        if container.info.id in pod.exclusive:
            raise Refused("the kubelet has given it CPUs of its own")
        baseline = cgroupfs.parse_cpus(pod.readings[container.cpuset].baseline)
        if not cpus or (baseline and not set(cpus) <= set(baseline)):
            raise Refused(f"{cpus} is not a part of its CPUs")
        return [(container.cpuset, cgroupfs.format_cpus(cpus), Reason.LOCALITY)]

    def in_words(self, text: str) -> str:
        return f"CPUs {text}" if text else "any CPU"


CGROUP_KNOBS = {Knob.WEIGHT: Weight(), Knob.QUOTA: Quota(), Knob.CPUSET: Cpuset()}


def wants(plan: Plan, targets: Targets, held: Collection[str], report: Report) -> dict[str, Want]:
    """The files that should differ from their baselines, by path. What is refused is reported."""
    return {
        path: Want(uid, knob, value, reason, baseline)
        for uid, pod in targets.items()
        if uid not in held
        for knob, writes in _writes(plan, pod, report)
        for path, value, reason in writes
        if value != (baseline := pod.readings[path].baseline)
    }


def _writes(plan: Plan, pod: PodTarget, report: Report) -> Iterator[tuple[Knob, Writes]]:
    for name, knob in CGROUP_KNOBS.items():
        try:
            yield name, list(knob.for_pod(plan, pod))
        except Refused as error:
            report.refuse(pod.info.uid, name, os.path.dirname(pod.weight), str(error))
    for container in pod.containers:
        try:
            for name, knob in CGROUP_KNOBS.items():
                yield name, list(knob.for_container(plan, pod, container))
        except (Refused, OSError) as error:
            report.refuse(pod.info.uid, name, os.path.dirname(container.thread_list), str(error))


def _limit_cores(pod: PodTarget, *paths: str) -> float:
    """The least of these quotas, without us."""
    return min(cgroupfs.quota_cores(pod.readings[path].baseline) for path in paths)


def _quota_text(pod: PodTarget, path: str, cores: float) -> str:
    # The kubelet's quotas are even. Ours are odd, so that no resize can leave one that looks ours.
    period_us = int(pod.readings[path].baseline.split()[1])
    quota_us = max(round(cores * period_us) - 1, cgroupfs.MIN_QUOTA_US) | 1
    return f"{quota_us} {period_us}"
