"""Polls one ClickHouse server."""

import time
from collections.abc import Iterable
from math import inf

from dbsched_agent.engines.clickhouse import queries
from dbsched_agent.engines.clickhouse.connection import Link
from dbsched_agent.engines.clickhouse.queries import Finished, Running, Runs, Server, Setting
from dbsched_agent.engines.clickhouse.tracker import Query, Tracker
from dbsched_agent.engines.clickhouse.view import ClickHouseView
from dbsched_agent.engines.engine import RECHECK_S, Target
from dbsched_agent.engines.login import Credentials
from dbsched_agent.engines.report import Instance, ProblemError
from dbsched_agent.engines.session_engine import SessionEngine, SessionThreads
from dbsched_agent.linux import procfs
from dbsched_api.database import Database
from dbsched_control.snapshot import Visibility

POLL_S = 1.0
LOG_POLL_S = 4.0
FLUSH_S = 7.5
"""How often a stock server writes out its query log."""
CATCH_UP_S = 600.0
"""For how long merges are left alone after an insert had to wait for them."""
ALERT_FOR_S = 60.0
"""For how long polls stay frequent after a query had a place, so that the next wave is seen."""

_OWN_THREADS = ("clickhouse-serv", "BgSchPool")
_NICES = range(-20, 20)


def _is_hash(query_id: str) -> bool:
    """A rule may also hold another engine's kind of id, which the server would not take."""
    return query_id.isdecimal() and int(query_id) < 2**64


class ClickHouseEngine(SessionEngine[ClickHouseView, Link]):
    blind_after_s = 3.0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._server = SessionThreads(target.threads)
        self._tracker = Tracker(target.threads, self._server)
        self._renices = False
        """The server may set its threads' nice. Without the capability it does not try."""
        self._merges_read_by: Link | None = None
        self._logged_s = self._inserts_waited_s = self._placed_s = -inf
        self._cursor_us: int | None = None
        self._keep_polling("server", self._find_server)

    @property
    def visibility(self) -> Visibility:
        return Visibility.NAMES if self._answers or not self._spec.secret_name else Visibility.BLIND

    def _new_view(self, entry: Database) -> ClickHouseView:
        return ClickHouseView(self, entry, connected=bool(self._spec.secret_name))

    async def _find_server(self) -> float | None:
        own = (each for each in self.threads.by_tid.values() if each.name.startswith(_OWN_THREADS))
        if not (thread := next(own, None)):
            return POLL_S
        self._server.container = thread.container
        try:
            self._renices = procfs.may_renice(thread.pid)
        except procfs.GONE:
            return POLL_S
        if not self._spec.secret_name:
            self._note_nices(_NICES)  # Its settings cannot be read, so any may be the server's.
        return None

    def _note_nices(self, nices: Iterable[int]) -> None:
        """A thread takes its job's nice as it joins the job, and 0 as it leaves."""
        if self._renices and (own := {each for each in nices if each and each in _NICES}):
            self.threads.own_nices.update(own, [0])

    async def _open(self, credentials: Credentials) -> Link:
        return Link(self.target.host, self._spec, credentials)

    async def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.close()

    async def _poll_sessions(self) -> float:
        found: list[Running] = []
        self._keep_polling("log", self._poll_log)
        try:
            link = await self._connect()
            with self._backing_off(link.credentials):
                await self._read_merge_nice(link)
                found = await link.fetch(queries.RUNNING, Running)
            self._backoff.succeeded()
            self._answered_s = time.monotonic()
            self._note_nices(nice for query in found for nice in query.nices)
            self._server.request_missing(each for query in found for each in query.thread_ids)
        finally:
            running = self._tracker.follow(found, closely=self._orders)
            # A thread that has passed to another query leaves its place before it takes a new one.
            self._tell_views([query.without(self._tracker.moved) for query in running])
            self._tell_views(running)
            for view in self.views:
                view.protect_merges(time.monotonic() - self._inserts_waited_s < CATCH_UP_S)
        demoted = any(not self.demoted.isdisjoint(query.tids) for query in running)
        return RECHECK_S if demoted or time.monotonic() - self._placed_s < ALERT_FOR_S else POLL_S

    async def _read_merge_nice(self, link: Link) -> None:
        """Before anything is demoted, or the next merge would pass for a person's renice."""
        if self._server.container is None:
            await self._find_server()
        if self._renices and self._merges_read_by is not link:
            try:
                settings = await link.fetch(queries.MERGE_NICE, Setting)
                self._note_nices(each.nice for each in settings)
            except ProblemError as error:
                # The grant is optional, and old servers have no such table.
                if error.problem.reason not in ("GrantMissing", "QueryLogMissing"):
                    raise
            self._merges_read_by = link

    @property
    def _orders(self) -> bool:
        return any(view.ordered for view in self.views)

    def _tell_views(self, running: list[Query]) -> None:
        """What a poll finds stands in for the events of the statement sensor."""
        changed = set[int]().union(*(view.take_running(running) for view in self.views))
        for tid in changed if self._orders else ():
            if self.target.on_statement(tid, time.monotonic()):
                self._placed_s = time.monotonic()

    async def _poll_log(self) -> float | None:
        if not (link := self._link) or not self._answers:
            # What piles up during an outage would afterwards be taken for the present.
            self._cursor_us = None
            return POLL_S
        ((now_us, uptime_s, lag_s),) = await link.fetch(queries.SERVER, Server)
        known_at, started_at = self._instance.started_at, now_us / 1e6 - uptime_s
        restarted = known_at is None or abs(started_at - known_at) > 5
        self._instance = Instance(None, False, lag_s, started_at if restarted else known_at)

        now_s = time.monotonic()
        if self._cursor_us is None:
            self._cursor_us, self._logged_s = now_us, now_s
        entries = [view.entry for view in self.views]
        rules = [rule for entry in entries for rule in entry.rules]
        limits, ids = (each.cpu_time_over for each in rules), (each.query_id for each in rules)
        since_us = max(self._cursor_us, now_us - int(4 * FLUSH_S * 1e6))
        if link is not self._link:
            return POLL_S
        groups = await link.fetch(
            queries.FINISHED,
            Finished,
            since_us=since_us,
            shapes=sorted({int(each) for each in ids if each and _is_hash(each)}),
            cpu_limits_s=sorted({limit.seconds for limit in limits if limit}),
            slos_s=sorted({slo_s for entry in entries for slo_s in entry.slo.p99_s().values()}),
        )
        self._note_nices(nice for group in groups for nice in group.nices)
        end_s, span_s = now_s, 0.0
        if groups:
            self._cursor_us = max(group.newest_us for group in groups)
            end_s -= max(now_us - self._cursor_us, 0) / 1e6
            span_s = max(min(now_s - self._logged_s, 60.0), LOG_POLL_S)
            self._logged_s = now_s
        if any(group.waited_for_merges for group in groups):
            self._inserts_waited_s = now_s
        for view in self.views:
            view.take_finished([group for group in groups if group.initial], end_s, span_s)
        if groups and self._orders and link is self._link:
            until_us = max(group.newest_us for group in groups)
            self._tracker.learn(
                await link.fetch(queries.RUNS, Runs, since_us=since_us, until_us=until_us)
            )
        return LOG_POLL_S
