"""One scenario's node: its pods, their servers and pools, and what each request costs there."""

import asyncio
import gc
import selectors
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from bench.suite.client import Client, Pool, Run, Site
from bench.suite.costs import costs_s
from bench.suite.figures import Figures
from bench.suite.peers.peer import Peer
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import SERVERS, Scenario, Size
from bench.trials import real_time
from testbed.cgroups import RealTime, why_unavailable
from testbed.harness import Testbed

T = TypeVar("T")


def why_unplayable() -> str | None:
    return why_unavailable() or RealTime.refusal()


def _precise_loop() -> asyncio.AbstractEventLoop:
    """With epoll a timer is up to a millisecond late, which would count as latency."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector())


class Deployment(Testbed):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.scenario = scenario

    def populate(self) -> None:
        self.add_agent_pod()
        pods = {name: self._add_pod(name) for name in self.scenario.pods}
        self._runner = self.enter_context(asyncio.Runner(loop_factory=_precise_loop))
        exits = AsyncExitStack()
        self.callback(lambda: self._as_client(exits.aclose()))
        pools = self._as_client(self._open(pods, exits))
        costs = {
            name: self._as_client(costs_s(pods[stream.pod], stream, pools[name]))
            for name, stream in self.scenario.streams.items()
        }
        self.site = Site(pods, self.node.root, pools, costs)

    def tidy(self) -> None:
        for pod in self.site.pods.values():
            pod.server.tidy()

    def play(self, run: Run, peer: Peer) -> Figures:
        record = self._as_client(Client(self.site, run, peer).play(self.agent_pod.cgroup))
        return Figures.of(record, run)

    def _as_client(self, work: Coroutine[Any, Any, T]) -> T:
        gc.disable()  # A collection would hold up every request.
        try:
            with real_time():
                return self._runner.run(work)
        finally:
            gc.enable()

    def _add_pod(self, name: str) -> ScenarioPod:
        size, tiers = self.scenario.sizes.get(name, Size()), self.node.qos_cgroups
        pod = self.node.add_pod(name, size.request_cores, size.limit_cores)
        server = SERVERS[name](self, pod)
        return ScenarioPod(
            server=server,
            entry=self.entry(name, server.work_class) | server.entry(),
            size=size,
            cgroup=pod.cgroup,
            container=pod.main.cgroup,
            burstable=tiers["Burstable"] if pod.qos == "Burstable" else None,
            best_effort=tiers["BestEffort"].child(name).make(),
        )

    async def _open(self, pods: dict[str, ScenarioPod], exits: AsyncExitStack) -> dict[str, Pool]:
        streams, sharers, pools = self.scenario.streams, defaultdict(list), dict[str, Pool]()
        for name, stream in streams.items():
            sharers[stream.pod if self.scenario.one_pool else name].append(name)
        for names in sharers.values():
            first, size = streams[names[0]], sum(streams[name].sessions for name in names)
            pool, address = Pool(size), pods[first.pod].server.address
            sessions = address.sessions(first.operation.user, size)
            for session in await exits.enter_async_context(sessions):
                pool.put_nowait(session)
            pools |= dict.fromkeys(names, pool)
        return pools
