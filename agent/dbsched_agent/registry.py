"""Which of the node's pods the policy selects, and which of those an off switch holds."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from dbsched_agent.pods import PodInfo
from dbsched_api import labels, stop_keys
from dbsched_api.classes import WorkClass
from dbsched_api.database import Database, Mode
from dbsched_api.revision import Entry, Resolved
from dbsched_api.schedule_status import Problem

DISABLED = "mode: Disabled"
STOP = "dbsched stop"
PROBED_CORES = 0.25
"""A probe shares its container's CPU with the busy threads, and by default has one second."""


@dataclass(frozen=True)
class ManagedPod:
    """A selected pod, with its entry in one revision."""

    info: PodInfo
    entry: Database
    off_switch: str | None = None
    """While one holds it, it is not even watched."""
    excused: str | None = None
    """Why a pod under `otherPods` is left at its baseline for now."""

    @cached_property
    def request_cores(self) -> float:
        """What it is sure of, as far as its baseline would give it that."""
        probed = self.entry.takes_other_pods and self.info.probed
        return max(self.info.request_cores, PROBED_CORES * probed)

    @cached_property
    def slo_s(self) -> dict[WorkClass, float]:
        return self.entry.slo.p99_s()

    def problem(self, reason: str, message: str) -> Problem:
        pod = self.info.full_name
        return Problem(reason=reason, message=message, database=self.entry.name, pod=pod)


def select_pods(
    policy: Resolved | None, pods: Iterable[PodInfo], off_switches: Collection[str]
) -> list[ManagedPod]:
    return [
        ManagedPod(info, entry, _off_switch(entry, info, off_switches))
        for info in pods
        if policy and not info.finished and (entry := entry_for(policy, info))
    ]


def entry_for(policy: Resolved, pod: PodInfo) -> Entry | None:
    return policy.entry_for(pod.namespace, dict(pod.labels), pod.namespace_labels, pod.exempt)


def _off_switch(entry: Database, pod: PodInfo, off_switches: Collection[str]) -> str | None:
    if entry.mode is Mode.DISABLED:
        return DISABLED
    if labels.is_off(dict(pod.annotations)):
        return f"the pod's {labels.OFF} annotation"
    names = {
        "restore": "dbsched restore",
        "node": f"the node's {labels.OFF} annotation",
        stop_keys.FLEET: STOP,
        stop_keys.key(entry.name): STOP,
    }
    return next((name for key, name in names.items() if key in off_switches), None)
