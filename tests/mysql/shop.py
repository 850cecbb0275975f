"""A real MySQL or MariaDB with one user, some brief traffic, and the real agent."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress

from asyncmy.errors import MySQLError

from dbsched_agent.linux import procfs
from testbed.harness import Testbed
from tests.waiting import until

ENDLESS = "SELECT BENCHMARK(100000000000, SQRT(RAND()))"
SLO = {"oltp": {"p99": "50ms"}}
NORMAL, NICE_10 = (os.SCHED_OTHER, 0), (os.SCHED_BATCH, 10)
IDLE = os.SCHED_IDLE, 17
_TABLES = """
    CREATE TABLE stock (id int PRIMARY KEY, amount int);
    INSERT INTO stock VALUES (1, 0), (2, 0), (3, 0);
    CREATE TABLE orders (id int PRIMARY KEY)
"""


def priority(tid):
    return os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid)


class Session:
    def __init__(self, connection, tid):
        self.connection, self.id, self.tid = connection, connection.thread_id(), tid

    async def run(self, sql, *arguments):
        cursor = self.connection.cursor()
        await cursor.execute(sql, arguments or None)
        return await cursor.fetchall()

    @property
    def priority(self):
        return priority(self.tid)

    async def yields(self, to=NICE_10):
        await until(lambda: self.priority == to, every_s=0.005)

    async def recovers(self):
        await until(lambda: self.priority == NORMAL, every_s=0.005)


class Shop(Testbed):
    __test__ = False

    def __init__(self, flavor, **options):
        super().__init__()
        self._flavor, self._options = flavor, options

    def populate(self):
        self.add_agent_pod(1)
        self.pod = self.node.add_pod("orders")
        self.db = self.mysql(self.pod, self._flavor, own_pids=True, tls=True, **self._options)
        self.db.sql(_TABLES)
        self._sessions, self._tasks = [], []

    def threads(self):
        return [int(tid) for tid in os.listdir(f"/proc/{self.db.pid}/task")]

    def policy(self, mode="Enforce", **fields):
        entries = [self.entry("orders", "oltp", slo=SLO, **fields)]
        return {"mode": mode, "databases": entries, "model": {"builtin": "rules"}}

    @asynccontextmanager
    async def running(self, **fields):
        """Until the agent has seen enough brief work to have slow statements yield to it."""
        with self.agent(self.policy(**fields)) as agent:
            agent.start()
            self.spawn(self._chatter(await self.session()))

            def measured():
                pods = agent.live().pods
                return pods and (work := pods[0].classes.get("oltp")) and work.latency

            await until(measured, every_s=0.2)
            yield agent

    async def session(self, user="app", **options):
        connection = await self.db.connect(user, **options)
        where = "information_schema.PROCESSLIST WHERE ID"
        where = where if self.db.is_mariadb else "performance_schema.threads WHERE PROCESSLIST_ID"
        column = "TID" if self.db.is_mariadb else "THREAD_OS_ID"
        [(own,)] = self.db.sql(f"SELECT {column} FROM {where} = {connection.thread_id()}")
        tid = next(tid for tid in self.threads() if _ns_tid(tid) == own)
        self._sessions.append(Session(connection, tid))
        return self._sessions[-1]

    def spawn(self, work):
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def start(self, sql=ENDLESS, session=None):
        session = session or await self.session()
        session.task = self.spawn(session.run(sql))
        return session

    async def cancel(self, session):
        self.db.sql(f"KILL QUERY {session.id}")
        await asyncio.gather(session.task, return_exceptions=True)

    async def end_sessions(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for session in self._sessions:
            session.connection.close()
            with suppress(MySQLError):
                self.db.sql(f"KILL {session.id}")
        self._sessions, self._tasks = [], []

    async def _chatter(self, session):
        while True:
            await session.run("SELECT BENCHMARK(3000, SQRT(RAND())) AS brief")
            await asyncio.sleep(0.005)


def _ns_tid(tid):
    with suppress(*procfs.GONE):
        return procfs.ids(tid)[1]
