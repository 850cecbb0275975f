"""Plays one run. It has real-time priority, and so has a peer's control loop, which runs here."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from time import monotonic

from bench.suite.arrivals import Arrivals, Dealer, Log, level
from bench.suite.peers.peer import Peer, View
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import SLO_S, Stream
from bench.suite.workloads.workload import Request, Session
from testbed.hierarchy import Cgroup

EVERY_S = 0.1
Pool = asyncio.Queue[Session]
"""The one that has been idle longest is taken, which leaves a polling peer most time."""


@dataclass(frozen=True)
class Site:
    """What stays from one run to the next. The last two are by stream."""

    pods: Mapping[str, ScenarioPod]
    node: Cgroup
    pools: Mapping[str, Pool]
    costs_s: Mapping[str, Sequence[float]]
    """Of each request in its deck, as measured when the scenario was set up."""


@dataclass(frozen=True)
class Run:
    streams: Mapping[str, Stream]
    warm_up_s: float
    seconds: float
    seed: str
    speed: float = 1.0
    """What rates are multiplied by, so that a load in cores stays one."""


@dataclass(frozen=True)
class Record:
    logs: Mapping[str, Log]
    busy_cores: float
    """With the clients and the agent."""
    agent_cores: float
    ended_s: float


class Client:
    def __init__(self, site: Site, run: Run, peer: Peer) -> None:
        self._site, self._run, self._peer = site, run, peer
        self._logs = {name: Log() for name in run.streams}
        self._dealers = {
            name: Dealer(stream, site.costs_s[name], f"{run.seed} {name}")
            for name, stream in run.streams.items()
        }
        self._waiting = {
            name: asyncio.Queue[tuple[int, Request] | None]()
            for name, stream in run.streams.items()
            if stream.cores
        }
        self._over = False
        self._zero_s = monotonic() + run.warm_up_s
        self._view = View(site.pods, site.node, run.streams, self._logs, self._now_s)

    async def play(self, agent: Cgroup) -> Record:
        """The load goes on until all that was due in the measured time is done or late."""
        streams, seconds = self._run.streams, self._run.seconds
        await self._peer.prepare(self._view)
        try:
            async with asyncio.TaskGroup() as group:
                loops = [self._peer.steer(self._view), self._schedule()]
                tasks = [group.create_task(each) for each in loops]
                for name, stream in streams.items():
                    for _ in range(stream.sessions):
                        group.create_task(self._serve(name) if stream.cores else self._repeat(name))
                await self._until(0)
                busy_s, agent_s = self._view.busy_s(), agent.usage_s()
                await self._until(seconds)
                busy_s, agent_s = self._view.busy_s() - busy_s, agent.usage_s() - agent_s
                while any(map(self._undecided, self._waiting)):
                    await asyncio.sleep(EVERY_S)
                self._over = True
                for task in tasks:
                    task.cancel()
                for name, waiting in self._waiting.items():
                    for _ in range(streams[name].sessions):
                        waiting.put_nowait(None)
        finally:
            self._peer.undo(self._view)
        return Record(self._logs, busy_s / seconds, agent_s / seconds, self._now_s())

    def _now_s(self) -> float:
        return monotonic() - self._zero_s

    async def _until(self, time_s: float) -> None:
        await asyncio.sleep(time_s - self._now_s())

    def _undecided(self, name: str) -> bool:
        log, slo_s = self._logs[name], SLO_S[self._run.streams[name].work_class]
        return math.inf in log.ended_s[log.rows(self._now_s() - slo_s, self._run.seconds)]

    async def _schedule(self) -> None:
        run = self._run
        sources = {
            name: Arrivals(run.streams[name], fmean(self._site.costs_s[name]), f"{run.seed} {name}")
            for name in self._waiting
        }
        for start_s in count(-run.warm_up_s, EVERY_S):
            await self._until(start_s - EVERY_S / 2)
            for name, source in sources.items():
                pace = run.speed * level(run.streams[name], start_s + EVERY_S / 2, run.seconds)
                for due_s in source.during(start_s, EVERY_S, pace).tolist():
                    self._waiting[name].put_nowait(self._deal(name, due_s))

    def _deal(self, name: str, due_s: float) -> tuple[int, Request]:
        request, cost_s = self._dealers[name].deal()
        stream = self._run.streams[name]
        return self._logs[name].add(due_s, cost_s), self._peer.rewrite(stream, request)

    async def _serve(self, name: str) -> None:
        while (dealt := await self._waiting[name].get()) and not self._over:
            await self._until(self._logs[name].due_s[dealt[0]])
            await self._perform(name, *dealt)

    async def _repeat(self, name: str) -> None:
        while not self._over:
            if level(self._run.streams[name], self._now_s(), self._run.seconds):
                await self._perform(name, *self._deal(name, self._now_s()))
            else:
                await asyncio.sleep(EVERY_S / 2)

    async def _perform(self, name: str, row: int, request: Request) -> None:
        log, pool = self._logs[name], self._site.pools[name]
        session = await pool.get()
        log.began_s[row] = self._now_s()
        await session(*request)
        log.ended_s[row] = self._now_s()
        pool.put_nowait(session)
