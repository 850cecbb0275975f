"""Simulated agents that use the API server as real ones do.

Each has its own watch on its own NodeSchedule. It reports when its spec changes, as soon as that
allows, after each window while it holds a candidate, and otherwise after every third.
"""

import asyncio
import json
import random
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import aiohttp

from dbsched_agent.telemetry.status import QUIET_WINDOWS
from dbsched_api.kube.client import SCHEDULES
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import MAX_WINDOWS
from testbed.cluster.control_plane import ControlPlane
from testbed.reports import SimulatedAgent

_GENERATION = re.compile(rb'"generation":(\d+)')
_BRIEF = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@asynccontextmanager
async def session_for(plane: ControlPlane) -> AsyncIterator[aiohttp.ClientSession]:
    login = plane.authority.issue("agents", ["system:masters"])
    trust = ssl.create_default_context(cafile=plane.authority.certificate)
    trust.load_cert_chain(login.certificate, login.key)
    async with aiohttp.ClientSession(
        plane.server,
        connector=aiohttp.TCPConnector(ssl=trust, limit=0),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:
        yield session


class Agent:
    def __init__(self, session: aiohttp.ClientSession, number: int) -> None:
        self.name = f"node{number}"
        self.spec: ScheduleSpec | None = None
        self.reports = 0
        self._session, self._simulated = session, SimulatedAgent(number, {})
        self._generation, self._changed = 0, asyncio.Event()
        self._confirming: asyncio.TimerHandle | None = None
        self._chance = random.Random(number)

    def host(self, database: str, role: str) -> None:
        self._simulated.teams[database] = own = SimulatedAgent(self._chance.getrandbits(32), {})
        own.role = role

    async def join(self) -> None:
        async with self._session.post("/api/v1/nodes", json={"metadata": {"name": self.name}}):
            pass

    async def watch(self) -> None:
        query = {"watch": "true", "fieldSelector": f"metadata.name={self.name}"}
        while True:
            async with self._session.get(
                SCHEDULES, params=query, raise_for_status=False
            ) as response:
                if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                    await asyncio.sleep(1)  # The server's watch cache is still filling.
                    continue
                response.raise_for_status()
                async for line in response.content:
                    # Most events echo a report. A thousand agents share one core here.
                    found = _GENERATION.search(line)
                    if found and (generation := int(found[1])) > self._generation:
                        spec = json.loads(line)["object"]["spec"]
                        self._take(ScheduleSpec.model_validate(spec), generation)

    async def report(self) -> None:
        await self._changed.wait()
        stagger, quiet_for = self._chance.uniform(0, 0.25), 0
        while spec := self.spec:
            news = self._changed.is_set()
            self._changed.clear()
            status = self._simulated.report(spec, self._generation, time.time())
            quiet_for += 1
            counting = spec.candidate or any(each.counted for each in spec.team_databases)
            if news or counting or quiet_for >= QUIET_WINDOWS:
                await self._send(status.wire())
                quiet_for = 0
            wait_s = spec.window_s - (time.time() - stagger * spec.window_s) % spec.window_s
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait_s)

    def _take(self, spec: ScheduleSpec, generation: int) -> None:
        if self.spec is None:  # Begin with a full status, like an agent that has run for a while.
            for age in range(MAX_WINDOWS, 0, -1):
                self._simulated.report(spec, generation, time.time() - age * spec.window_s)
        self.spec, self._generation = spec, generation
        if self._confirming:
            self._confirming.cancel()
        loop = asyncio.get_running_loop()
        self._confirming = loop.call_later(spec.confirm_after_s, self._changed.set)

    async def _send(self, status: object) -> None:
        async with self._session.patch(
            f"{SCHEDULES}/{self.name}/status",
            json=[{"op": "add", "path": "/status", "value": status}],
            headers={"Content-Type": "application/json-patch+json", "Accept": _BRIEF},
        ) as response:
            await response.read()
        self.reports += 1
