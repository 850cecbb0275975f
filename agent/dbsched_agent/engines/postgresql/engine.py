"""Polls one PostgreSQL instance."""

import time
from dataclasses import replace
from itertools import chain
from math import inf
from typing import Any

from dbsched_agent.engines.engine import Target
from dbsched_agent.engines.login import Credentials
from dbsched_agent.engines.postgresql import queries
from dbsched_agent.engines.postgresql.backends import Backends
from dbsched_agent.engines.postgresql.connection import HUNG, RESTARTING, Link
from dbsched_agent.engines.postgresql.queries import Row, Server
from dbsched_agent.engines.postgresql.sensed_view import SensedView
from dbsched_agent.engines.postgresql.sensing import PostgresSensing
from dbsched_agent.engines.postgresql.sessions import MAX_SESSIONS, Sessions
from dbsched_agent.engines.postgresql.tally import Poll
from dbsched_agent.engines.postgresql.wire import MAX_LOGIN_BYTES, too_large
from dbsched_agent.engines.report import Instance, ProblemError
from dbsched_agent.engines.session_engine import POLL_S, Pace
from dbsched_agent.engines.statements.engine import StatementEngine
from dbsched_api.database import Database
from dbsched_control.snapshot import Activity

REFRESH_S = 1.0
"""How often idle sessions, the server's state and the Secret are looked at."""
FULL_REFRESH_S = 30.0
FEW = 0.1
"""While less than this share of sessions is busy, asking for them one by one is cheaper."""
MAX_ROW_BYTES = 1024
"""Three times what PostgreSQL's longest names add up to."""

_HIDDEN_WAITS = (Activity.LWLOCK_WAIT, Activity.LOG_WAIT)


class PostgresEngine(StatementEngine[SensedView, Link]):
    hung = HUNG
    backends: Backends

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.sessions, self.backends, self._pace = Sessions(), Backends(target.threads), Pace()
        self._hung_pid: int | None = None
        self._refreshed_s = self._fully_refreshed_s = self._refreshed_at = -inf
        self._transactions: int | None = None
        self._polled_s = self._caught_up_s = -inf
        self._sensing = PostgresSensing(self, self.knows_holder)

    @property
    def instance(self) -> Instance:
        return replace(
            super().instance,
            # A standby cannot tell whether its primary waits for it, so we suppose that it does.
            synchronous_replica=self.backends.followers.exist(),
            runs_failover_agent=self.backends.failover_agents.exist(),
        )

    def knows_holder(self, waiter: int, since_s: float) -> bool:
        session = self.sessions.busy.get(self.backends.ns_tid(waiter) or 0)
        if session and session.blockers and self._polled_s > since_s:
            return True
        now_s = time.monotonic()
        if self._answers and self._pace.allows(now_s - self._polled_s):
            self._hurry["sessions"].set()
        return False

    def _new_view(self, entry: Database) -> SensedView:
        return SensedView(self, entry, connected=bool(self._spec.secret_name))

    def _waits(self) -> tuple[object, ...]:
        busy = list(self.sessions.busy.items())
        if not any(view.by_poll for view in self.views):
            busy = [(pid, each) for pid, each in busy if each.row.wait_type != "LWLock"]
        hidden = {(pid, each.activity) for pid, each in busy if each.activity in _HIDDEN_WAITS}
        return self.sessions.blocks(), hidden

    async def _poll_sessions(self) -> float:
        started_s = self._polled_s = time.monotonic()
        refresh = not self._located or started_s - self._refreshed_s >= REFRESH_S - POLL_S / 2
        if refresh:
            self.backends.ask_status()
        try:
            link = await self._connect() if refresh or not self._link else self._link
            await self._read_sessions(link, await self._read_server(link) if refresh else None)
            if refresh and self._locate(link):
                self._backoff.succeeded()
                self._pace.charge(self.backends.cpu_s(link.pid), started_s - self._refreshed_s)
                self._refreshed_s = started_s
                if not await self._may_stay():
                    await self._disconnect()
                    return 1.0
        except Exception as error:
            if self._link and isinstance(error, ProblemError):
                self._backoff.failed(self._link.credentials, error, time.monotonic())
                self._hung_pid = self._link.pid if error.problem.reason == "Timeout" else None
            await self._disconnect()
            raise
        if self._sensing.statements is None or any(view.timed for view in self.views):
            return self._pace.pause_s(started_s, bool(self.demoted))
        # The sensor times operations and sees waits begin, so work alone calls for no polls.
        self._pace.worked_s = -inf
        return self._pace.pause_s(started_s, bool(self._demoted_sessions() or any(self._waits())))

    def _new_link(self, credentials: Credentials) -> Link:
        return Link(self.target.host, self._spec, credentials)

    async def _await_former_session(self, user: str) -> None:
        await super()._await_former_session(user)
        # No socket tells of a backend behind a mesh's proxy, or of one that an earlier agent left.
        stuck = self._hung_pid and self.backends.cpu_s(self._hung_pid) is not None
        if stuck or self.backends.login_pending(user, self._spec.database):
            raise ProblemError(*HUNG)
        self._hung_pid = None

    async def _disconnect(self) -> None:
        await super()._disconnect()
        self._pace.charge(None, 0.0)
        self._transactions, self._fully_refreshed_s = None, -inf

    def _locate(self, link: Link) -> bool:
        self._located = self._located or self.backends.locate(link.pid, link.credentials.username)
        self._note_own_thread(link.pid)
        return self._located

    async def _read_server(self, link: Link) -> int:
        """Returns how many transactions others have ended since the last time."""
        server = Server(*(await link.fetch(queries.SERVER))[0])
        if not server.may_see_sessions:
            user = link.credentials.username
            grant = 'GRANT pg_monitor TO "' + user.replace('"', '""') + '"'
            raise ProblemError("GrantMissing", f"{user} may not see other sessions. Run: {grant}")
        now_s, lag_s = time.monotonic(), server.lag_s
        if lag_s == 0:
            self._caught_up_s = now_s
        elif lag_s and server.in_recovery:
            # After a lull the last commit replayed is old, although the standby is not behind.
            lag_s = min(max(lag_s, 0.0), now_s - self._caught_up_s)
        self._note_role("replica" if server.in_recovery else "primary", lag_s)
        before, self._transactions = self._transactions, server.transactions - link.transactions
        return 0 if before is None else self._transactions - before

    async def _read_sessions(self, link: Link, transactions: int | None) -> None:
        sessions, since = self.sessions, inf
        asked = {link.pid, *sessions.busy, *filter(None, map(self.backends.ns_tid, self.demoted))}
        if sessions.startup:
            asked.add(sessions.startup.row.pid)
        full = (
            transactions is not None and time.monotonic() - self._fully_refreshed_s > FULL_REFRESH_S
        )
        if transactions is not None:
            since = -inf if full else self._refreshed_at - POLL_S
        sent_at, sent_s = time.time(), time.monotonic()
        if transactions is None and len(asked) < FEW * len(sessions.by_pid):
            records = await link.fetch(queries.BUSY, list(asked))
        else:
            records = await link.fetch(queries.CHANGED, list(asked), since)
        self._check_size(records, link.answer_bytes)
        rows, now_s = list(map(Row._make, records)), time.monotonic()
        now = _own_row(rows, link.pid).statement_at or sent_at
        gap_s = now - sessions.now if 0 < now - sessions.now < 2 * self.blind_after_s else 0.0
        others = [row for row in rows if row.pid != link.pid]
        updates = sessions.update(others, set(sessions.by_pid) if full else asked, now)
        if transactions is not None:
            self._refreshed_at = now
        if full:
            self._fully_refreshed_s = now_s
            # A crash of one backend restarts every process but the postmaster.
            starts = (row.started_at for row in rows if row.backend_type == "checkpointer")
            self._instance = replace(self._instance, started_at=next(starts, None))
        if any(update.began for update in updates) or sessions.busy:
            self._pace.worked_s = now_s
        if any(view.timed for view in self.views):
            self.backends.meter(sessions)
        wake_delay_s = min(max(now - sent_at, 0.0), now_s - sent_s)
        for view in self.views:
            view.take(Poll(updates, now, gap_s, wake_delay_s, transactions))
        if waiters := sessions.waiters_to_ask_about():
            startup = sessions.startup.row.pid if sessions.startup else 0
            blockers = dict(await link.fetch(queries.BLOCKERS, waiters, startup))
            for pid in waiters:
                sessions.note_blockers(pid, blockers[pid][:MAX_SESSIONS])
        # A session that has only just connected can already be in a lock chain.
        pids = [each.session.row.pid for each in updates]
        self.backends.request_missing(chain(pids, *sessions.blocks()))
        self._answered_s = now_s

    def _check_size(self, records: list[Any], size_bytes: int) -> None:
        if size_bytes > MAX_LOGIN_BYTES + MAX_ROW_BYTES * len(records):
            raise too_large(f"describes a session in more than {MAX_ROW_BYTES} bytes")
        if len(records) > MAX_SESSIONS:
            raise too_large(f"has more than {MAX_SESSIONS} sessions")
        if len(self.sessions.by_pid) > MAX_SESSIONS:
            self._fully_refreshed_s = -inf  # Only that forgets the idle sessions that have ended.

    async def _may_stay(self) -> bool:
        """Never be the session that a smart shutdown waits for."""
        status = await self.backends.status()
        if status == "stopping":
            raise ProblemError(*RESTARTING)
        # With no way to know, we come and go for as long as we are the only session.
        return status is not None or self.backends.any_client(self.sessions)


def _own_row(rows: list[Row], pid: int) -> Row:
    own = next((row for row in rows if row.pid == pid), None)
    if own is None:
        raise ProblemError(
            "NotThisServer",
            "A pooler or proxy answers on this port. Point connection.port at PostgreSQL itself.",
        )
    if own.state == "disabled":
        raise ProblemError("TrackingOff", "Sessions cannot be seen. Turn track_activities on.")
    return own
