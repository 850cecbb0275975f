"""Pods, as much of them as the agent needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

STATUS_LAG_S = 15.0
"""A container and its cgroup go first, and its pod's status says so up to this much later."""

Size = tuple[float, float]
"""A CPU request and limit in cores, each 0 if there is none."""


@dataclass(frozen=True, slots=True)
class ContainerInfo:
    """A running container."""

    name: str
    id: str
    """Without the runtime's prefix."""
    request_cores: float = 0.0
    memory_limit_bytes: float | None = None


@dataclass(frozen=True, slots=True)
class PodInfo:
    uid: str
    namespace: str
    name: str
    cgroup_uid: str
    """What its cgroup is named after. For a static pod that is not the API's uid."""
    containers: tuple[ContainerInfo, ...]
    """Those that are running, sidecars last."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    ip: str | None = None
    running: bool = True
    """Its init containers are done, and it has not finished."""
    finite: bool = False
    """It runs to completion, as a Job's pod does."""
    finished: bool = False
    """It has completed, failed or been evicted, and will never run again."""
    ready: bool = True
    terminating: bool = False
    restarts: int = 0
    runtime_class: str | None = None
    has_sidecars: bool = False
    """More than one of its containers is meant to run at a time."""
    cpu_sizes: tuple[Size, ...] = ()
    """Every request and limit: the pod's own, then its containers' as asked for and as applied.
    Only a resize changes them."""
    resizing: bool = False
    """The kubelet is about to rewrite its cgroups, or is doing so."""
    weight_is_request: bool = False
    """The kubelet reads its weight back into its status, where the scheduler takes it for its
    request: from Kubernetes 1.37, and in 1.36 for a pod with pod-level resources."""
    exempt: bool = True
    """It is one of those that `otherPods` never takes."""
    namespace_labels: Mapping[str, str] | None = None
    """None unless a selector needs them, and they have been read."""
    probed: bool = False
    starting_until_s: float = 0.0
    """The Unix time until which a liveness probe allows for a container's start."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def request_cores(self) -> float:
        pod_level = self.cpu_sizes[0][0] if self.cpu_sizes else 0.0
        return pod_level or sum(container.request_cores for container in self.containers)
