"""Searches of one collection of a standalone Milvus, and builds of other collections' indexes."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any

import aiohttp

from bench.suite.workloads.workload import Address, Operation, Request, Server, Session
from dbsched_api.classes import WorkClass
from testbed.cgroups import Pod, RealTime
from testbed.harness import Testbed
from testbed.milvus import FINISHED, VERSIONS, Milvus, checked, hnsw

SEARCHED = "products"
BUILT = ("archive_0", "archive_1")
"""A collection has one index, so this many builds can be under way in one pool."""

_QUESTIONS = 50
_BUILT_ROWS = 3000
_POLL_S = 0.05


def _search(draw: Random) -> Request:
    return "search", draw.randrange(_QUESTIONS)


def _build(draw: Random) -> Request:
    return ("build",)


SEARCH = Operation(WorkClass.VECTOR, _search)
"""Of 20 vectors, with an ef of 512."""
BUILD = Operation(WorkClass.BACKGROUND, _build)
"""Builds an index, and drops it. On two CPUs, Milvus runs one build at a time, on one of them."""


class _Client:
    def __init__(self, http: aiohttp.ClientSession, questions: tuple[str, ...]) -> None:
        self._http, self._questions = http, questions
        self._unindexed = asyncio.Queue[str]()
        for name in BUILT:
            self._unindexed.put_nowait(name)

    async def perform(self, action: str, *arguments: Any) -> object:
        return await getattr(self, action)(*arguments)

    async def search(self, question: int) -> object:
        return await self._call("POST", "search", self._questions[question])

    async def build(self) -> None:
        name = await self._unindexed.get()
        try:
            column = {"collection_name": name, "field_name": "vector"}
            await self._call("POST", "index", json.dumps(column | {"extra_params": hnsw(48, 2000)}))
            body = json.dumps(column)
            while (await self._call("GET", "index/state", body)).get("state") != FINISHED:
                await asyncio.sleep(_POLL_S)
            await self._call("DELETE", "index", body)
        finally:
            self._unindexed.put_nowait(name)

    async def _call(self, method: str, path: str, body: str) -> Any:
        async with self._http.request(method, f"/api/v1/{path}", data=body) as response:
            return checked(json.loads(await response.read()))


@dataclass(frozen=True)
class MilvusAddress(Address):
    questions: tuple[str, ...] = field(repr=False)
    """The bodies of searches, made beforehand to spare the client's CPU."""

    @asynccontextmanager
    async def sessions(self, user: str, count: int) -> AsyncIterator[list[Session]]:
        headers = {"Content-Type": "application/json"}
        connector = aiohttp.TCPConnector(limit=count, keepalive_timeout=3600)
        async with aiohttp.ClientSession(
            self.url, connector=connector, headers=headers, raise_for_status=True
        ) as http:
            yield [_Client(http, self.questions).perform] * count


class MilvusServer(Server):
    work_class, dialect = WorkClass.VECTOR, "milvus"

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        # By default it looks for finished builds, and starts the next, only once a second.
        settings = {"indexCoord.scheduler.interval": 20}
        database = Milvus(VERSIONS[0], pod.main, RealTime.PREFIX, settings)
        self.database = bed.enter_context(database)
        database.create(SEARCHED, 20_000)
        database.build(SEARCHED, 16, 64, wait=True)
        database.load(SEARCHED)
        for name in BUILT:
            database.create(name, _BUILT_ROWS)
        questions = (json.dumps(database.question(SEARCHED, 20, 512)) for _ in range(_QUESTIONS))
        self.address = MilvusAddress(f"http://127.0.0.1:{database.port}", tuple(questions))

    def entry(self) -> dict[str, Any]:
        return {"engine": "milvus", "connection": {"port": self.database.port}}
