"""What the kernel holds for some pods, read with no help from the agent."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from testbed.cgroups import Pod

Setting = tuple[str, object]


def settings(pods: Sequence[Pod]) -> set[Setting]:
    """Every weight and quota, and each distinct priority and affinity of their threads."""
    found: set[Setting] = set()
    for pod in pods:
        found.add(("weight", (pod.name, pod.cgroup.weight())))
        for container in pod.containers:
            found.add(("quota", (container.id, container.cgroup.quota_us())))
            for tid in container.cgroup.tids():
                with suppress(ProcessLookupError):
                    priority = os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid)
                    found.add(("priority", priority))
                    found.add(("affinity", frozenset(os.sched_getaffinity(tid))))
    return found


def seconds_until_restored(
    pods: Sequence[Pod], baseline: set[Setting], since_s: float, patience_s: float
) -> float:
    """Infinite if that takes longer than `patience_s`."""
    while settings(pods) - baseline:
        if time.monotonic() - since_s > patience_s:
            return float("inf")
        time.sleep(0.01)
    return time.monotonic() - since_s
