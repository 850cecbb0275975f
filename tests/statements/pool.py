"""A real PostgreSQL with one role, some brief traffic, and the real agent."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress

import asyncpg

from dbsched_agent.linux.sched_attr import slice_ns
from testbed.harness import CPUS, Testbed
from tests.waiting import until

ENDLESS = "SELECT count(*) FROM (SELECT generate_series(1, 100000000000)) AS endless"
SLO = {"oltp": {"p99": "50ms"}}
NORMAL, IDLE, NICE_10 = (os.SCHED_OTHER, 0), (os.SCHED_IDLE, 17), (os.SCHED_BATCH, 10)


def priority(session):
    pid = session if isinstance(session, int) else session.get_server_pid()
    return os.sched_getscheduler(pid), os.getpriority(os.PRIO_PROCESS, pid)


def untouched(session):
    return (priority(session), slice_ns(session.get_server_pid())) == (NORMAL, slice_ns(1))


class Pool(Testbed):
    __test__ = False

    def populate(self):
        self.add_agent_pod(1)
        self.pod = self.node.add_pod("orders")
        self.db = self.postgres(self.pod, settings={"autovacuum": "off"})
        self._sessions, self._tasks = [], []

    def policy(self, mode="Enforce", **fields):
        entries = [self.entry("orders", "oltp", slo=SLO, **fields)]
        return {"mode": mode, "databases": entries, "model": {"builtin": "rules"}}

    @asynccontextmanager
    async def running(self, policy=None, **fields):
        """Until the agent has seen enough brief work to have slow statements yield to it."""
        with self.agent(policy or self.policy(**fields)) as agent:
            agent.start()
            self.spawn(self.chatter(await self.session()))

            def measured():
                pods = agent.live().pods
                return (
                    pods
                    and pods[0].sensed
                    and (work := pods[0].classes.get("oltp"))
                    and work.latency
                )

            await until(measured, every_s=0.2)
            yield agent

    async def session(self, **options):
        self._sessions.append(await asyncpg.connect(self.db.url(), **options))
        return self._sessions[-1]

    def spawn(self, work):
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def start(self, sql=ENDLESS, session=None):
        session = session or await self.session()
        self.spawn(session.execute(sql))
        return session

    async def backlog(self, lowest=IDLE):
        """A wave of reports. For minutes after it, a statement that only reads goes lowest."""
        wave = [await self.start() for _ in range(4 * CPUS)]
        await until(lambda: all(priority(each) == lowest for each in wave))
        for each in wave:
            await self.cancel(each)

    async def cancel(self, session):
        self.db.sql(f"SELECT pg_cancel_backend({session.get_server_pid()})")
        await until(lambda: self._state(session).startswith("idle"))
        await asyncio.sleep(0.05)

    async def end_sessions(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for session in self._sessions:
            session.terminate()
        self._sessions, self._tasks = [], []
        with suppress(RuntimeError):
            self.db.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'"
            )

    def _state(self, session):
        return self.db.sql(
            f"SELECT state FROM pg_stat_activity WHERE pid = {session.get_server_pid()}"
        )

    async def chatter(self, session):
        while True:
            await session.execute("SELECT count(*) FROM generate_series(1, 3000)")
            await asyncio.sleep(0.005)
