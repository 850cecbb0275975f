"""A real server of each engine, with urgent work and work that should yield to it.

To put another engine through `test_every_engine.py`, subclass `Rig` and list it in `RIGS`.
"""

import asyncio
import sys
import time
from pathlib import Path

import asyncpg

from testbed.agent import DIRECT
from testbed.clickhouse import ClickHouse
from testbed.cluster.kube import eventually
from testbed.milvus import Milvus
from testbed.mysql import Mysql
from testbed.postgres import Postgres, free_port

ODD = "r'é\"%_\\ );{"
"""It names the work that yields. It has what SQL, JSON, /proc and Prometheus each must escape."""
NEAR_MISS = "r'é\"xy\\ );{"
"""It names the urgent work, and would match if % and _ were wildcards."""


class Rig:
    """`urgent` and `heavy` each do some work and return. They may fail while the server is away."""

    engine: str
    classes = "oltp", "olap"
    """Of the urgent work, and of the rest."""
    secret = None
    """None for an engine that has no login."""
    port: int
    """Where the agent connects."""

    def __init__(self, pod, exits):
        """Start the server in the pod. `exits` ends it."""

    def fields(self):
        """Its entry's own."""
        return {}

    def start_again(self):
        """In the pod's new container, after the old one was killed."""
        self.db.start()

    def own_nices(self, thread_name):
        """What the server itself may give a thread of this name."""
        return {0}

    def urgent(self):
        raise NotImplementedError

    def heavy(self):
        raise NotImplementedError


class PostgresRig(Rig):
    engine = "postgresql"

    def __init__(self, pod, exits):
        self.db = exits.enter_context(Postgres(container=pod.main, own_pids=True))
        self.port, self.secret = self.db.port, self.db.secret
        for name in (ODD, NEAR_MISS):
            role = name.replace('"', '""')
            self.db.sql(f"CREATE ROLE \"{role}\" LOGIN PASSWORD '{self.db.password}'")

    def fields(self):
        return {"rules": [{"class": "olap", "user": ODD, "application": ODD}]}

    def urgent(self):
        asyncio.run(self._run(NEAR_MISS, "SELECT count(*) FROM generate_series(1, 5000)", 500))

    def heavy(self):
        endless = "SELECT count(*) FROM (SELECT generate_series(1, 1e12)) AS numbers"
        asyncio.run(self._run(ODD, endless, 1))

    async def _run(self, name, sql, times):
        login = {"user": name, "password": self.db.password, "database": "shop"}
        client = await asyncpg.connect(
            host="127.0.0.1", port=self.port, server_settings={"application_name": ODD}, **login
        )
        try:
            for _ in range(times):
                await client.execute(sql)
                await asyncio.sleep(0.005)
        finally:
            client.terminate()


class MysqlRig(Rig):
    engine, flavor = "mysql", "mysql-9"

    def __init__(self, pod, exits):
        self.db = exits.enter_context(Mysql(self.flavor, pod.main, own_pids=True))
        self.port, self.secret = self.db.port, self.db.secret
        for name in (ODD, NEAR_MISS):
            self.db.add_user(name, "ALL ON shop.*")

    def fields(self):
        return {"rules": [{"class": "olap", "user": ODD}]}

    def own_nices(self, thread_name):
        return {0, -20} if thread_name.startswith("ib_pg_flush") else {0}

    def urgent(self):
        asyncio.run(self._run(NEAR_MISS, 2000, 500))

    def heavy(self):
        asyncio.run(self._run(ODD, 10**12, 1))

    async def _run(self, name, hashes, times):
        client = await self.db.connect(name)
        try:
            for _ in range(times):
                await client.cursor().execute(f"SELECT BENCHMARK({hashes}, SHA2(RAND(), 256))")
                await asyncio.sleep(0.005)
        finally:
            client.close()


class MariadbRig(MysqlRig):
    flavor = "mariadb"


class ClickHouseRig(Rig):
    engine = "clickhouse"

    def __init__(self, pod, exits):
        self.db = exits.enter_context(ClickHouse(pod.main))
        self.port, self.secret = self.db.port, self.db.secret
        for name in (ODD, NEAR_MISS):
            self.db.sql(f"CREATE DATABASE {self._quoted(name)}")

    def fields(self):
        return {"rules": [{"class": "olap", "database": ODD}]}

    def own_nices(self, thread_name):
        own = {"MemoryWorker": {0, -20}, "MergeMutate": {0, 3}}
        return own.get(thread_name, {0})

    def urgent(self):
        self.db.sql(
            "SELECT sum(sipHash64(number)) FROM numbers(1e6)", database=self._quoted(NEAR_MISS)
        )

    def heavy(self):
        endless = "SELECT sum(sipHash64(number)) FROM numbers_mt(1e14)"
        self.db.sql(endless, database=self._quoted(ODD), max_threads=2)

    def _quoted(self, name):
        return "`{}`".format(name.replace("\\", "\\\\"))


class MilvusRig(Rig):
    """It names its threads itself, and allows only letters, digits and _ in a collection's name.
    So the oddest name that can reach the agent, as a label in its metrics, is the longest."""

    engine, classes = "milvus", ("vector", "background")
    COLLECTION = "_" * 255

    def __init__(self, pod, exits):
        self.db = exits.enter_context(Milvus("2.3.5", pod.main))
        self.port = self.db.port
        self.db.search_beside_a_build(self.COLLECTION)

    def start_again(self):
        self.db.start()
        self.db.search_beside_a_build(self.COLLECTION)

    def own_nices(self, thread_name):
        return {19} if thread_name.startswith("Knowhere") else {0}

    def urgent(self):
        self.db.search(self.COLLECTION)

    def heavy(self):
        time.sleep(0.1)  # The build needs no client.


class GenericRig(Rig):
    engine = "generic"

    def __init__(self, pod, _):
        self.pod, self.port = pod, free_port()
        self.start_again()

    def fields(self):
        source = {"class": "oltp", "metric": "request_seconds", "port": self.port}
        latency = source | {"labels": {"route": NEAR_MISS}}
        return {"rules": [{"class": "olap", "threadName": ODD}], "latency": [latency]}

    def start_again(self):
        program = Path(__file__).with_name("store.py")
        self.pod.spawn([sys.executable, "-P", program, self.port, NEAR_MISS, ODD], own_pids=True)

        def serves():
            try:
                return DIRECT.open(f"http://127.0.0.1:{self.port}/metrics").close() is None
            except OSError:
                return False

        eventually(serves, "the store to listen")

    def urgent(self):
        time.sleep(0.1)  # The program makes its own load.

    heavy = urgent


RIGS = {
    "postgresql": PostgresRig,
    "mysql": MysqlRig,
    "mariadb": MariadbRig,
    "clickhouse": ClickHouseRig,
    "milvus": MilvusRig,
    "generic": GenericRig,
}
