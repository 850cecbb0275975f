"""What a peer is, and what it may see."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.suite.arrivals import Log
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import Scenario, Stream
from bench.suite.usage import clients_s
from bench.suite.workloads.workload import Request
from testbed.harness import AGENT_REQUEST_CORES
from testbed.hierarchy import Cgroup


@dataclass(frozen=True)
class View:
    """More than the agent has: the clients' own logs, as they are written."""

    pods: Mapping[str, ScenarioPod]
    node: Cgroup
    streams: Mapping[str, Stream]
    logs: Mapping[str, Log]
    now_s: Callable[[], float]

    def busy_s(self) -> float:
        """All CPU time so far: the pods', and that of the clients, among whom this runs."""
        return self.node.usage_s() + clients_s()

    def request(self, cores: Mapping[str, float]) -> None:
        """Weigh pods as the kubelet would for these requests, the Burstable cgroup included."""
        more_cores, burstable = 0.0, None
        for name, pod in self.pods.items():
            request_cores = cores.get(name, pod.size.request_cores)
            pod.cgroup.set_request(request_cores)
            if pod.burstable:
                more_cores, burstable = more_cores + request_cores, pod.burstable
        if burstable:
            burstable.set_request(more_cores + AGENT_REQUEST_CORES)


@dataclass(frozen=True)
class Peer:
    """As it stands, the kernel alone. Its fields are its configuration."""

    def suits(self, scenario: Scenario, dialect: str) -> bool:
        """Whether it has anything to do there, with that as the main server."""
        return len(scenario.pods) > 1

    async def prepare(self, view: View) -> None:
        """Before the first request."""

    async def steer(self, view: View) -> None:
        """Act from the start of the warm-up, and go on until cancelled if need be."""

    def rewrite(self, stream: Stream, request: Request) -> Request:
        return request

    def undo(self, view: View) -> None:
        view.request({})


@dataclass(frozen=True)
class Both(Peer):
    between_pods: Peer
    inside: Peer

    def __repr__(self) -> str:
        return " + ".join(repr(each) for each in (self.between_pods, self.inside) if each != Peer())

    async def prepare(self, view: View) -> None:
        await self.inside.prepare(view)

    async def steer(self, view: View) -> None:
        await asyncio.gather(self.between_pods.steer(view), self.inside.steer(view))

    def rewrite(self, stream: Stream, request: Request) -> Request:
        return self.inside.rewrite(stream, request)

    def undo(self, view: View) -> None:
        self.between_pods.undo(view)
