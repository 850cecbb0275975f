"""The servers that take queries over HTTP: the ClickHouse engine, and a batch pod's worker."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from bench.suite.workloads import worker
from bench.suite.workloads.workload import Address, Operation, Server, Session
from dbsched_api.classes import WorkClass
from testbed import chdb_front
from testbed.cgroups import Pod
from testbed.cluster.kube import eventually
from testbed.harness import Testbed
from testbed.janitor import Janitor

_STOCK_LOG_FLUSH_MS = 7500
_EVENTS = """
CREATE TABLE events ENGINE = MergeTree ORDER BY id AS
SELECT number AS id, cityHash64(number) % 50000 AS visitor, number % 1000 AS amount
FROM numbers(1000000)
"""
_ROLL_UP = (
    "SELECT visitor, avg(amount * {}), uniq(amount) AS kinds FROM events "
    "GROUP BY visitor ORDER BY kinds DESC LIMIT 10 SETTINGS max_threads = 2"
)

ROLL_UP = Operation(WorkClass.OLAP, lambda random: (_ROLL_UP.format(random.random()),))
JOB = Operation(WorkClass.BACKGROUND, lambda random: (str(random.random()),))


class _Http(Address):
    @asynccontextmanager
    async def sessions(self, user: str, count: int) -> AsyncIterator[list[Session]]:
        async def get(query: str) -> bytes:
            async with client.get(self.url, params={"query": query}) as response:
                return await response.read()

        login = {"X-ClickHouse-User": user, "X-ClickHouse-Key": user}
        async with aiohttp.ClientSession(headers=login, raise_for_status=True) as client:
            yield [get] * count


def _serve(bed: Testbed, pod: Pod, command: Callable[[Path], list[str]]) -> _Http:
    janitor = bed.enter_context(Janitor())
    folder = janitor.folder("dbsched-server-")
    janitor.spawn(pod.main.command(command(folder)), folder / "log")
    file = folder / "port"
    port = eventually(lambda: file.exists() and file.read_text(), f"{pod.name} to listen")
    return _Http(f"http://127.0.0.1:{port}/")


class Worker(Server):
    work_class = WorkClass.BACKGROUND

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        self.address = _serve(bed, pod, lambda at: [sys.executable, "-I", worker.__file__, str(at)])


class Warehouse(Server):
    work_class = WorkClass.OLAP

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        self.address = _serve(bed, pod, lambda at: chdb_front.command(at, _STOCK_LOG_FLUSH_MS))
        self._name = pod.name
        bed.secrets[pod.name] = {"username": b"monitor", "password": b"swordfish"}
        asyncio.run(self._fill())

    async def _fill(self) -> None:
        async with self.address.sessions("app", 1) as [session]:
            await session(_EVENTS)

    def entry(self) -> dict[str, Any]:
        connection = {"secretName": self._name, "port": urlsplit(self.address.url).port}
        return {"engine": "clickhouse", "connection": connection}
