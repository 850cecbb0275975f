"""Koordinator's CPU suppress, with its cfsQuota policy. Its cpuset policy never leaves the
best-effort pods fewer than two CPUs, which is all of this node."""

import asyncio
from dataclasses import dataclass

from bench.suite.peers.peer import Peer, View
from bench.suite.pod import ScenarioPod
from testbed.harness import CPUS
from testbed.hierarchy import Cgroup

LEAST_CORES = 0.02


def next_quota(quota_cores: float | None, budget_cores: float) -> float:
    """It shrinks at once, grows by a tenth of the node at most, and ignores small changes."""
    if budget_cores <= LEAST_CORES or quota_cores is None:
        return max(budget_cores, LEAST_CORES)
    if abs(budget_cores - quota_cores) < 0.01 * CPUS:
        return quota_cores
    return min(budget_cores, quota_cores + 0.1 * CPUS)


@dataclass(frozen=True)
class Suppress(Peer):
    """Analytics and batch pods are declared best-effort, and share what the others leave."""

    threshold: float
    """Of the node. Koordinator's default is 0.65."""

    async def steer(self, view: View) -> None:
        pods = _best_effort(view)
        for pod in pods:
            _move(pod.container, pod.best_effort)

        def others_s() -> float:
            return view.busy_s() - sum(pod.usage_s() for pod in pods)

        quota_cores, before_s = None, others_s()
        while pods:
            await asyncio.sleep(1)
            used_s = others_s()
            wanted = next_quota(quota_cores, self.threshold * CPUS - (used_s - before_s))
            if wanted != quota_cores:
                _tier(view).set_limit(wanted)
            quota_cores, before_s = wanted, used_s

    def undo(self, view: View) -> None:
        _tier(view).set_limit(None)
        for pod in _best_effort(view):
            _move(pod.best_effort, pod.container)


def _best_effort(view: View) -> list[ScenarioPod]:
    return [pod for pod in view.pods.values() if not pod.work_class.latency_bound]


def _tier(view: View) -> Cgroup:
    return view.node.child("kubepods").child("besteffort")


def _move(source: Cgroup, target: Cgroup) -> None:
    """These pods have one process, whose first thread has the lowest id but for a wrap-around."""
    for tid in source.tids()[:1]:
        target.add(tid)
