"""Polls one ClickHouse server."""

import time
from dataclasses import replace
from math import inf

from dbsched_agent.engines.clickhouse import queries
from dbsched_agent.engines.clickhouse.connection import Link
from dbsched_agent.engines.clickhouse.queries import Finished, Running
from dbsched_agent.engines.clickhouse.view import ClickHouseView
from dbsched_agent.engines.engine import RECHECK_S, Engine, Target
from dbsched_agent.engines.findings import Instance, ProblemError
from dbsched_agent.engines.login import Backoff, read_credentials
from dbsched_api.database import Connection, Database
from dbsched_control.snapshot import Sight

POLL_S = 1.0
LOG_POLL_S = 4.0
FLUSH_S = 7.5
"""How often a stock server writes out its query log."""
BLIND_AFTER_S = 3.0

_OWN_THREADS = ("clickhouse-serv", "BgSchPool")


class ClickHouseEngine(Engine):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._spec = target.entry.connection or Connection()
        self._link: Link | None = None
        self._backoff = Backoff()
        self._instance = Instance()
        self._container: str | None = None
        self._answered_s = self._logged_s = -inf
        self._cursor_us: int | None = None
        if self._spec.secret_name:
            self._keep_polling("running", self._poll_running)

    @property
    def sight(self) -> Sight:
        return Sight.NAMES if self._answers or not self._spec.secret_name else Sight.BLIND

    @property
    def instance(self) -> Instance:
        return self._instance if self._answers else replace(self._instance, replication_lag_s=None)

    async def close(self) -> None:
        await super().close()
        if self._link:
            await self._link.close()

    @property
    def _answers(self) -> bool:
        return time.monotonic() - self._answered_s < BLIND_AFTER_S

    @property
    def _own_views(self) -> list[ClickHouseView]:
        return [view for view in self._views if isinstance(view, ClickHouseView)]

    def _new_view(self, entry: Database) -> ClickHouseView:
        return ClickHouseView(self, entry, connected=bool(self._spec.secret_name))

    async def _poll_running(self) -> float:
        running: list[tuple[Running, list[int]]] = []
        self._keep_polling("log", self._poll_log)
        try:
            running = [(query, self._tids(query)) for query in await self._fetch_running()]
            self._answered_s = time.monotonic()
        except Exception:
            self._answered_s = -inf
            raise
        finally:
            for view in self._own_views:
                view.take_running(running)
            self._signal()
        demoted = any(not self._demoted.isdisjoint(tids) for _, tids in running)
        return RECHECK_S if demoted else POLL_S

    async def _fetch_running(self) -> list[Running]:
        credentials = read_credentials(self.target.read_secret, self._spec.secret_name or "")
        self._backoff.check(credentials, time.monotonic())
        if self._link and self._link.credentials != credentials:
            stale, self._link = self._link, None
            await stale.close()
        self._link = self._link or Link(self.target.host, self._spec, credentials)
        try:
            rows = await self._link.fetch(queries.RUNNING)
        except ProblemError as error:
            self._backoff.failed(credentials, error, time.monotonic())
            raise
        self._backoff.succeeded()
        return list(map(Running._make, rows))

    def _tids(self, query: Running) -> list[int]:
        if self._container is None:
            own = (t for t in self.threads.by_tid.values() if t.name.startswith(_OWN_THREADS))
            self._container = next((thread.container for thread in own), None)
        found = (self.threads.by_ns_tid(self._container or "", each) for each in query.thread_ids)
        return [thread.tid for thread in found if thread]

    async def _poll_log(self) -> float | None:
        if not (link := self._link) or not self._answers:
            # What piles up during an outage would afterwards be taken for the present.
            self._cursor_us = None
            return POLL_S
        ((now_us, uptime_s, lag_s),) = await link.fetch(queries.SERVER)
        known_at, started_at = self._instance.started_at, now_us / 1e6 - uptime_s
        restarted = known_at is None or abs(started_at - known_at) > 5
        self._instance = Instance(None, False, lag_s, started_at if restarted else known_at)

        now_s = time.monotonic()
        if self._cursor_us is None:
            self._cursor_us, self._logged_s = now_us, now_s
        entries = [view.entry for view in self._own_views]
        limits = (rule.cpu_time_over for entry in entries for rule in entry.rules)
        if link is not self._link:
            return POLL_S
        rows = await link.fetch(
            queries.FINISHED,
            since_us=max(self._cursor_us, now_us - int(4 * FLUSH_S * 1e6)),
            cpu_limits_s=sorted({limit.seconds for limit in limits if limit}),
            slos_s=sorted({slo_s for entry in entries for slo_s in entry.slo.p99_s().values()}),
        )
        groups = list(map(Finished._make, rows))
        end_s, span_s = now_s, 0.0
        if groups:
            self._cursor_us = max(group.newest_us for group in groups)
            end_s -= max(now_us - self._cursor_us, 0) / 1e6
            span_s = max(min(now_s - self._logged_s, 60.0), LOG_POLL_S)
            self._logged_s = now_s
        for view in self._own_views:
            view.take_finished(groups, end_s, span_s)
        return LOG_POLL_S
