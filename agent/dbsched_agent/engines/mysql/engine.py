"""Polls one MySQL or MariaDB instance: twice a second, and whenever the sensor has a question."""

import time
from collections.abc import Iterable
from dataclasses import replace
from math import inf

from dbsched_agent.budget import Budget
from dbsched_agent.engines.engine import Target
from dbsched_agent.engines.login import Credentials
from dbsched_agent.engines.mysql import queries
from dbsched_agent.engines.mysql.connection import HUNG, Link
from dbsched_agent.engines.mysql.locks import LATCHED_AFTER_S, LockChains
from dbsched_agent.engines.mysql.queries import Row
from dbsched_agent.engines.mysql.sensing import MysqlSensing
from dbsched_agent.engines.mysql.sessions import RECENT_S, Sessions, is_server, row_of
from dbsched_agent.engines.mysql.view import MysqlView
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.session_engine import (
    CPU_BUDGET_CORES,
    POLL_S,
    SLOWEST_POLL_S,
    SessionThreads,
)
from dbsched_agent.engines.statements.engine import StatementEngine
from dbsched_agent.engines.statements.suspects import Suspects
from dbsched_api.database import Database
from dbsched_api.schedule_status import Problem

SERVER_EVERY_S = 1.0
"""How often the server's role and the Secret are looked at."""
VARIABLES_EVERY_S = 30.0
"""A server joins a replication group after it has started."""
STUCK_AFTER_S = 1.0
"""Without the sensor, a statement this old may be waiting for a row."""

_THREAD_POOL = Problem(
    reason="ThreadPool",
    message="The server uses a thread pool, which moves sessions between threads and queues them "
    "where priorities do not reach. So no statement yields, latency is unknown, and the pod is "
    "only ranked as a whole. Set thread_handling = one-thread-per-connection, or use engine: "
    "generic.",
)


class MysqlEngine(StatementEngine[MysqlView, Link]):
    hung = HUNG
    _sensing: MysqlSensing

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.sessions, self.chains = Sessions(), LockChains()
        self.backends = SessionThreads(target.threads)
        self._sensing = MysqlSensing(self, self._hurry["sessions"].set)
        self._budget, self._pooled = Budget(CPU_BUDGET_CORES, SLOWEST_POLL_S), False
        self._naming = Budget(CPU_BUDGET_CORES, SLOWEST_POLL_S)
        """A budget apart, or a convoy of lock waits would keep new reports from yielding."""
        self._own_cpu_s: dict[int, float] = {}
        self._refreshed_s = self._read_server_s = -inf

    @property
    def problem(self) -> Problem | None:
        return super().problem or (_THREAD_POOL if self._pooled else None)

    def tick(self) -> None:
        if self._pooled:
            self._sensing.close()
        elif self.backends.container or not self._spec.secret_name:
            super().tick()

    def _new_view(self, entry: Database) -> MysqlView:
        return MysqlView(self, entry)

    def _new_link(self, credentials: Credentials) -> Link:
        return Link(self.target.host, self._spec, credentials)

    def _waits(self) -> object:
        return self.chains.pairs

    async def _poll_sessions(self) -> float:
        if pause_s := min(
            self._budget.pause_s, self._naming.pause_s if self._sensing.marks() else inf
        ):
            return pause_s
        started_s, link = time.monotonic(), self._link
        everyone = not self._located or started_s - self._refreshed_s >= SLOWEST_POLL_S
        try:
            if not link or started_s - self._read_server_s >= SERVER_EVERY_S:
                link, self._read_server_s = await self._connect(), started_s
                await self._read_server(link)
            await self._read_sessions(link, everyone)
        except Exception as error:
            if self._link and isinstance(error, ProblemError):
                self._backoff.failed(self._link.credentials, error, time.monotonic())
            await self._disconnect()
            raise
        self._refreshed_s = started_s if everyone else self._refreshed_s
        # The sensor tells of one long wait at a time, so others are looked for.
        pause_s = min(POLL_S, self.chains.due_s) if self.demoted or not self._located else inf
        return max(min(pause_s, self._refreshed_s + SLOWEST_POLL_S - time.monotonic()), 0.001)

    async def _open(self, credentials: Credentials) -> Link:
        link = self._link = await super()._open(credentials)
        variables, known = link.variables, self._instance.started_at
        self._pooled = variables.get("thread_handling") != "one-thread-per-connection"
        started_at = time.time() - int((await link.fetch(queries.UPTIME))[0][1])
        if known is None or abs(started_at - known) > 2:  # Uptime is in whole seconds.
            self._instance = replace(self._instance, started_at=started_at)
        return link

    async def _disconnect(self) -> None:
        await super()._disconnect()
        self.chains, self._own_cpu_s, self._read_server_s = LockChains(), {}, -inf

    async def _read_server(self, link: Link) -> None:
        [(read_only,)] = await link.fetch(queries.READ_ONLY)
        channels = await link.fetch(queries.channels(link.flavor, link.version))
        columns = [i for i, name in enumerate(link.columns) if name.startswith("Seconds_Behind")]
        lags_s = [float(row[i]) for row in channels for i in columns if row[i] is not None]
        self._note_role(
            "replica" if channels or read_only else "primary", max(lags_s, default=None)
        )
        # Galera and Group Replication slow every member to the pace of the slowest.
        if time.monotonic() - link.variables_read_s > VARIABLES_EVERY_S:
            await link.read_variables()
        variables = link.variables
        in_group = variables.get("wsrep_on") == "ON" or variables.get(
            "group_replication_group_name"
        )
        self._instance = replace(self._instance, synchronous_replica=bool(channels or in_group))

    async def _read_sessions(self, link: Link, everyone: bool) -> None:
        marks, locks = self._sensing.marks(), not self._budget.pause_s
        asleep = self._sensing.asleep() if locks or everyone else set()
        backends, sessions, sent_s = self.backends, self.sessions, time.monotonic()
        asked = self._ns_tids([*asleep, *(each.tid for each in marks)])
        asked |= {row.tid for row in self.chains.waiters.values() if locks}
        if not (everyone or asked):
            self._sensing.answers(marks, {})
            return
        rows = await self._fetch_rows(link, asked, everyone)
        if everyone:
            self._locate(link, rows)
        sessions.update((row for row in rows if row.id != link.id), None if everyone else asked)
        backends.request_missing(row.tid for row in rows if row.runs_statement)
        by_tid = {thread.tid: row for row in rows if (thread := backends.thread(row.tid))}
        for view in self.views:
            view.take(everyone)
        self._sensing.answers(marks, by_tid)
        if everyone:
            self._sensing.reconcile(by_tid, asleep, sent_s)
        self._charge(self._naming if marks else self._budget)
        if locks:
            await self._follow_locks(link, rows)
            self._charge(self._budget)
        self._answered_s = time.monotonic()

    async def _follow_locks(self, link: Link, rows: list[Row]) -> None:
        sensing, chains, sessions = self._sensing, self.chains, self.sessions.by_tid
        if not sensing.statements:
            old = {row.tid for row in rows if row.age_s > STUCK_AFTER_S}
            await chains.update(link, sessions, old, ())
            return
        stuck = self._ns_tids(sensing.asleep(LATCHED_AFTER_S) - self.demoted)
        await chains.update(link, sessions, self._ns_tids(sensing.asleep()), stuck)
        ids = {holder for _, holder in chains.pairs}
        holders = (self.backends.thread(tid) for tid, row in sessions.items() if row.id in ids)
        if sensing.statements:
            sensing.statements.note_holders([each.tid for each in holders if each], chains.asked_s)
        sensing.suspect(Suspects(chains.suspected))

    def _ns_tids(self, tids: Iterable[int]) -> set[int]:
        return set(filter(None, map(self.backends.ns_tid, tids)))

    async def _fetch_rows(self, link: Link, tids: set[int], everyone: bool) -> list[Row]:
        rules = [rule for view in self.views for rule in view.entry.rules]
        named, recent_s = any(rule.application for rule in rules), RECENT_S if everyone else None
        ids = {holder for _, holder in self.chains.pairs}  # One may have long been idle.
        rows = list(map(row_of, await link.fetch(link.flavor.ask_for(tids, ids, recent_s, named))))
        cut = [r.id for r in rows if r.tid in tids and len(r.head or b"") > queries.SHOWN_BYTES]
        if cut and link.flavor is queries.MYSQL and any(rule.tags for rule in rules):
            whole = {id_: ends for id_, *ends in await link.fetch(queries.whole_text(cut))}
            for index, row in enumerate(rows):
                head, tail = whole.get(row.id, (None, None))
                # The head stays, so that a shape of our own is the same with tags and without.
                rows[index] = row._replace(tail=tail or head)
        return rows

    def _locate(self, link: Link, rows: list[Row]) -> None:
        """Find the thread that works when we ask, which proves that the server is this pod's."""
        own = next((row for row in rows if row.id == link.id), None)
        if own is None or own.user != link.credentials.username:
            raise ProblemError(
                "NotThisServer",
                "A router or proxy answers on this port. Point connection.port at MySQL itself.",
            )
        for container in () if self._located else self.threads.cgroups:
            self.threads.request_missing(container, [own.tid])
            thread = self.threads.by_ns_tid(container, own.tid)
            if thread and is_server(thread, self.threads):
                cpu_s = self.threads.cpu_s(thread.tid) or 0.0
                if cpu_s > self._own_cpu_s.setdefault(thread.tid, cpu_s) or self._pooled:
                    self._located, self.backends.container = True, container
                    self._backoff.succeeded()
        self._note_own_thread(own.tid)

    def _charge(self, budget: Budget) -> None:
        """Polls slow down where they would cost the server more than their budget."""
        tid = None if self._pooled else self.monitor_tid
        if tid and (cpu_s := self.threads.cpu_s(tid)):
            budget.spend(cpu_s - self._own_cpu_s.get(tid, cpu_s))
            self._own_cpu_s[tid] = cpu_s
