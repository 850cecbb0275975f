"""A scenario's pod, as the client and the peers know it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.suite.scenarios import Size
from dbsched_api.classes import WorkClass
from testbed.hierarchy import Cgroup


@dataclass(frozen=True)
class ScenarioPod:
    work_class: WorkClass
    size: Size
    url: str
    cgroup: Cgroup
    container: Cgroup
    burstable: Cgroup | None
    """The Burstable cgroup, if the pod is in it: its weight is the sum of its pods' requests."""
    best_effort: Cgroup
    """A cgroup among the BestEffort pods, for a peer that needs the pod to be there."""

    def usage_s(self) -> float:
        return self.cgroup.usage_s() + self.best_effort.usage_s()

    def runnable_s(self) -> dict[int, float]:
        """How long each of its threads has run or waited to."""
        times_s = {}
        for tid in self.container.tids() + self.best_effort.tids():
            with suppress(FileNotFoundError, ProcessLookupError):
                ran_ns, waited_ns, _ = Path(f"/proc/{tid}/schedstat").read_text().split()
                times_s[tid] = (int(ran_ns) + int(waited_ns)) / 1e9
        return times_s
