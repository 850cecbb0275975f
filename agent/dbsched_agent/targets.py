"""What the sensor and the actuator tell each other. The loop only carries it across."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dbsched_agent.linux.cgroupfs import Version
from dbsched_agent.linux.threads import Thread
from dbsched_agent.pods import ContainerInfo, PodInfo
from dbsched_control.plan import ThreadSetting


class ContainerFiles(NamedTuple):
    info: ContainerInfo
    usage: str
    thread_list: str
    quotas: tuple[str, ...]
    """Its own, then that of the subgroup in which some runtimes put its processes."""
    cpuset: str | None
    effective_cpus: str


class FileValue(NamedTuple):
    """What a cgroup file held when it was last read."""

    value: str
    baseline: str
    """What it would be without us, which is what the plan was made for."""


class PodTarget(NamedTuple):
    """Where a pod's cgroups were found, and what the sensor last read in them."""

    info: PodInfo
    version: Version
    weight: str
    """A path, like the next."""
    quota: str
    containers: tuple[ContainerFiles, ...]
    readings: Mapping[str, FileValue] = {}
    """By path."""
    threads: Mapping[int, Thread] = {}
    exclusive: Collection[str] = ()
    """The ids of its containers to which the kubelet has given CPUs of their own."""
    raisable: bool = True
    """Whether a raised limit is sure not to obstruct a resize."""
    own_nices: Collection[int] = ()
    """Those that the database gives its own threads, which are therefore no person's writes."""


Targets = Mapping[str, PodTarget]
"""The pods that may be written to, by uid."""


class Switch(NamedTuple):
    """What one thread should have, now that its statement has turned slow or ended."""

    pod_uid: str
    container_id: str
    tid: int
    setting: ThreadSetting | None


class InForce(NamedTuple):
    """The settings of ours that are in place."""

    files: Mapping[str, FileValue] = {}
    """By path."""
    tids: Collection[int] = ()

    def reading(self, path: str, value: str) -> FileValue:
        ours = self.files.get(path)
        return ours if ours and ours.value == value else FileValue(value, value)
