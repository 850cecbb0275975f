"""Which of the node's pods the policy selects, and which of those an off switch holds."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from dbsched_agent.pods import PodInfo
from dbsched_api import labels, stop_keys
from dbsched_api.classes import WorkClass
from dbsched_api.database import Database, Mode
from dbsched_api.revision import Resolved
from dbsched_api.schedule_status import Problem

DISABLED = "mode: Disabled"
STOP = "dbsched stop"


@dataclass(frozen=True)
class ManagedPod:
    """A selected pod, with its entry in one revision."""

    info: PodInfo
    entry: Database
    off_switch: str | None = None
    """While one holds it, it is not even watched."""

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
        if policy
        and not info.finished
        and (entry := policy.entry_for(info.namespace, dict(info.labels)))
    ]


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
