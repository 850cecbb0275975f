"""What the workloads on PostgreSQL share."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg

from bench.suite.workloads.workload import Address, Server, Session
from dbsched_api.classes import WorkClass
from testbed.cgroups import Pod
from testbed.harness import Testbed

_WAL_MIB, _SEGMENT_MIB = 256, 16
_SETTINGS = {
    "shared_buffers": "256MB",
    "min_wal_size": "1GB",
    "max_wal_size": "4GB",
    "max_parallel_workers_per_gather": 0,
    "jit": "off",
}


class PostgresAddress(Address):
    @asynccontextmanager
    async def sessions(self, user: str, count: int) -> AsyncIterator[list[Session]]:
        async with AsyncExitStack() as exits:
            connections = []
            for _ in range(count):
                connections.append(await asyncpg.connect(self.url, user=user, ssl=False))
                exits.callback(connections[-1].terminate)
            yield [each.execute for each in connections]


class PostgresServer(Server):
    work_class = WorkClass.OLTP
    dialect = "postgresql"
    scale = 1
    """Of pgbench's tables."""

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        self.database = bed.postgres(pod, scale=self.scale, in_memory=True, settings=_SETTINGS)
        self.database.trust_clients()
        self.address: Address = PostgresAddress(self.database.url())
        # Creating a segment stalls every commit, which a server that recycles them is spared.
        switch = "SELECT pg_logical_emit_message(true, '', ''); SELECT pg_switch_wal();"
        self.database.sql(switch * (_WAL_MIB // _SEGMENT_MIB))

    def tidy(self) -> None:
        self.database.sql("CHECKPOINT")
