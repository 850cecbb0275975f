"""What a DBA could do inside one database."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncmy
import asyncpg

from bench.suite.peers.peer import Peer, View
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import MAIN, Scenario, Stream
from bench.suite.workloads.workload import Request

Poll = Callable[[], Awaitable[set[int]]]
"""Returns the threads that should yield."""

_OLDER_THAN = {
    # Whoever has written may hold a row, and whoever waits for one uses no CPU.
    "postgresql": """SELECT pid FROM pg_stat_get_activity(NULL) WHERE state = 'active'
        AND query_start < statement_timestamp() - interval '{ms} ms' AND backend_xid IS NULL
        AND backend_type = 'client backend' AND wait_event_type IS DISTINCT FROM 'Lock'""",
    "mysql": """SELECT (SELECT thread_os_id FROM performance_schema.threads t
                        WHERE t.thread_id = s.thread_id)
        FROM performance_schema.events_statements_current s WHERE end_event_id IS NULL
        AND event_name = 'statement/sql/select' AND timer_wait > {ms} * 1e9
        AND thread_id <> ps_current_thread_id()""",
    "mariadb": """SELECT tid FROM information_schema.processlist
        WHERE command = 'Query' AND time_ms > {ms} AND info LIKE 'SELECT%'
        AND id <> connection_id()""",
}
_REPORTS = "SELECT pid FROM pg_stat_activity WHERE usename = 'analyst' OR query LIKE 'VACUUM%'"


@dataclass(frozen=True)
class _Script(Peer):
    """Polls, demotes the threads that it finds, and restores those that it finds no longer."""

    nice: int | None
    """None is SCHED_IDLE."""
    every_ms: int

    @abstractmethod
    def _poll(self, pod: ScenarioPod) -> AbstractAsyncContextManager[Poll]: ...

    async def steer(self, view: View) -> None:
        own_nice: dict[int, int] = {}

        def demote_only(wanted: set[int]) -> None:
            for tid in wanted ^ own_nice.keys():
                with suppress(ProcessLookupError):
                    if tid in wanted:
                        own_nice[tid] = os.getpriority(os.PRIO_PROCESS, tid)
                    _set_nice(tid, self.nice if tid in wanted else own_nice.pop(tid))

        try:
            async with self._poll(view.pods[view.streams[MAIN].pod]) as poll:
                while True:
                    demote_only(await poll())
                    await asyncio.sleep(self.every_ms / 1000)
        finally:
            demote_only(set())


def _set_nice(tid: int, nice: int | None) -> None:
    os.sched_setscheduler(tid, os.SCHED_IDLE if nice is None else os.SCHED_OTHER, os.sched_param(0))
    if nice is not None:
        os.setpriority(os.PRIO_PROCESS, tid, nice)


@dataclass(frozen=True)
class Renice(_Script):
    """Goes by names: the reports' role and vacuum, or Milvus's threads that build indexes."""

    def suits(self, scenario: Scenario, dialect: str) -> bool:
        return scenario.mixed and (dialect == "milvus" or not scenario.one_pool)

    def _poll(self, pod: ScenarioPod) -> AbstractAsyncContextManager[Poll]:
        async def builders() -> set[int]:
            return {tid for tid in pod.container.tids() if _name(tid).startswith("Knowhere_Build")}

        return nullcontext(builders) if pod.server.dialect == "milvus" else _asking(pod, _REPORTS)


def _name(tid: int) -> str:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{tid}/comm").read_text()
    return ""


@dataclass(frozen=True)
class ByAge(_Script):
    """Goes by how long a statement has run, so it needs neither roles nor pools."""

    older_than_ms: int

    def suits(self, scenario: Scenario, dialect: str) -> bool:
        return scenario.mixed and dialect in _OLDER_THAN

    def _poll(self, pod: ScenarioPod) -> AbstractAsyncContextManager[Poll]:
        return _asking(pod, _OLDER_THAN[pod.server.dialect].format(ms=self.older_than_ms))


@dataclass(frozen=True)
class ResourceGroup(Peer):
    """MySQL's own. The application marks its reports with a hint, so it does tell them apart."""

    nice: int

    def suits(self, scenario: Scenario, dialect: str) -> bool:
        return scenario.mixed and dialect == "mysql"

    async def prepare(self, view: View) -> None:
        async with _mysql(view.pods[view.streams[MAIN].pod]) as cursor:
            await cursor.execute("SELECT * FROM information_schema.resource_groups")
            if "reports" not in {name for name, *_ in await cursor.fetchall()}:
                await cursor.execute("CREATE RESOURCE GROUP reports TYPE = USER")
            await cursor.execute(f"ALTER RESOURCE GROUP reports THREAD_PRIORITY = {self.nice}")

    def rewrite(self, stream: Stream, request: Request) -> Request:
        if stream.work_class.latency_bound or "BEGIN" in request:  # An export holds a row.
            return request
        return tuple(
            each.replace("SELECT", "SELECT /*+ RESOURCE_GROUP(reports) */", 1) for each in request
        )


@asynccontextmanager
async def _asking(pod: ScenarioPod, query: str) -> AsyncIterator[Poll]:
    if pod.server.dialect == "postgresql":
        connection = await asyncpg.connect(pod.server.address.url, user="postgres", ssl=False)

        async def ask_postgres() -> set[int]:
            return {pid for (pid,) in await connection.fetch(query)}

        try:
            yield ask_postgres
        finally:
            connection.terminate()
        return

    async def ask_mysql() -> set[int]:
        await cursor.execute(query)
        return {tid for (tid,) in await cursor.fetchall()}

    async with _mysql(pod) as cursor:
        yield ask_mysql


@asynccontextmanager
async def _mysql(pod: ScenarioPod) -> AsyncIterator[Any]:
    url = urlsplit(pod.server.address.url)
    login: Any = {"user": url.username, "password": url.password, "port": url.port}
    connection = await asyncmy.connect(
        host="127.0.0.1", autocommit=True, allow_public_key_retrieval=True, **login
    )
    try:
        yield connection.cursor()
    finally:
        connection.close()
