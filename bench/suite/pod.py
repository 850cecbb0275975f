"""A scenario's pod, as the client and the peers know it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.suite.scenarios import Size
from bench.suite.workloads.workload import Server
from dbsched_api.classes import WorkClass
from testbed.hierarchy import Cgroup


@dataclass(frozen=True)
class ScenarioPod:
    server: Server
    entry: Mapping[str, Any]
    """In a policy, less its SLOs and rules."""
    size: Size
    cgroup: Cgroup
    container: Cgroup
    burstable: Cgroup | None
    """The Burstable cgroup, if the pod is in it: its weight is the sum of its pods' requests."""
    best_effort: Cgroup
    """A cgroup among the BestEffort pods, for a peer that needs the pod to be there."""

    @property
    def work_class(self) -> WorkClass:
        return self.server.work_class

    def usage_s(self) -> float:
        return self.cgroup.usage_s() + self.best_effort.usage_s()
