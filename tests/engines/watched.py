"""A real PostgreSQL under the real sensor and its engine, with clients."""

import asyncio
from contextlib import suppress

import asyncpg

from dbsched_control.snapshot import Visibility
from testbed.observed import Observed, entry
from tests.engines.builders import table, words
from tests.waiting import until

ANALYST = {"class": "olap", "user": "analyst"}


class Watched(Observed):
    def __init__(self, db, rules=(ANALYST,), secret=None, **connection):
        connection = {"secretName": "monitor", "port": db.port, **connection}
        slo = {"oltp": {"p99": "200ms"}}
        spec = entry("postgresql", connection=connection, rules=rules, slo=slo)
        super().__init__(db.pod, spec, secret or dict(db.secret), tick_s=0.05)
        self.db, self._clients, self._statements = db, [], []

    async def __aexit__(self, *_):
        await super().__aexit__()
        for client in self._clients:
            client.terminate()
        await asyncio.gather(*self._statements, return_exceptions=True)
        if self._clients:
            end = (
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename != 'postgres'"
            )
            with suppress(RuntimeError):  # The test may have shut it down.
                self.db.sql(end)

    async def client(self, user="app", port=None, database="shop", application="shop"):
        url, settings = self.db.url(user, database, port), {"application_name": application}
        self._clients.append(await asyncpg.connect(url, server_settings=settings))
        return self._clients[-1]

    def start(self, client, statement):
        self._statements.append(asyncio.create_task(client.execute(statement)))

    def tid(self, client):
        """Of a connection, or of a pid as the server knows it."""
        pid = client if isinstance(client, int) else client.get_server_pid()
        thread = self.threads.by_ns_tid("main", pid)
        return thread and thread.tid

    def label(self, client):
        return table(self.view).get(self.tid(client))

    def blocks(self):
        return set(map(tuple, self.view.labels().blocks.tolist()))

    async def says(self, client, expected):
        await until(lambda: words(self.label(client)) == expected)

    async def first_label(self, client):
        """The first that rests on its session."""
        await self.sees()
        return await until(lambda: words(self.label(client)))

    async def sees(self):
        await until(lambda: self.engine.visibility is Visibility.LOCKS and not self.engine.problem)
