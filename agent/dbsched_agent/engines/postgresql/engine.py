"""Polls one PostgreSQL instance."""

import random
import time
from dataclasses import replace
from math import inf
from typing import Any

from dbsched_agent.engines.engine import Engine, Target
from dbsched_agent.engines.findings import Instance, Problem, ProblemError, Role
from dbsched_agent.engines.login import Backoff, read_credentials
from dbsched_agent.engines.postgresql import queries
from dbsched_agent.engines.postgresql.backends import Backends
from dbsched_agent.engines.postgresql.connection import HUNG, RESTARTING, Link
from dbsched_agent.engines.postgresql.queries import Row, Server
from dbsched_agent.engines.postgresql.sessions import MAX_SESSIONS, Sessions
from dbsched_agent.engines.postgresql.tally import Poll
from dbsched_agent.engines.postgresql.view import PostgresView
from dbsched_agent.engines.postgresql.wire import MAX_LOGIN_BYTES, too_large
from dbsched_api.database import Connection, Database
from dbsched_control.snapshot import Activity, Visibility

POLL_S = 0.1
"""Whenever there is work, demoted or not: a rollout compares counts that were sampled alike."""
SLOWEST_POLL_S = 0.5
QUIET_AFTER_S = 5.0
CENSUS_S = 1.0
"""How often idle sessions, the server's state and the Secret are looked at."""
FULL_CENSUS_S = 30.0
BLIND_AFTER_S = 1.5
LOCATE_WITHIN_S = 8.0
"""By then the sensor has long found our own backend."""
FAILOVER_SHOWN_S = 60.0
FEW = 0.1
"""While less than this share of sessions is busy, asking for them one by one is cheaper."""
CPU_BUDGET_CORES = 0.017
"""On a server where polls would cost more, they slow down."""
MAX_ROW_BYTES = 1024
"""Three times what PostgreSQL's longest names add up to."""

_HIDDEN_WAITS = (Activity.LWLOCK_WAIT, Activity.LOG_WAIT)


class PostgresEngine(Engine):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.sessions = Sessions()
        self.backends = Backends(target.threads)
        self._spec = target.entry.connection or Connection()
        self._link: Link | None = None
        self._former: Link | None = None
        """One that we have hung up on, until its backend is known to have exited."""
        self._backoff = Backoff()
        self._instance = Instance()
        self._located = False
        self._hung_pid: int | None = None
        self._failed_over_s = -inf
        self._linked_s = self._answered_s = self._worked_s = self._caught_up_s = -inf
        self._census_s = self._full_census_s = self._census_at = -inf
        self._transactions: int | None = None
        self._cpu_s: float | None = None
        self._pause_s = POLL_S
        if self._spec.secret_name:
            self._keep_polling("sessions", self._poll)

    @property
    def visibility(self) -> Visibility:
        if not self._spec.secret_name:
            return Visibility.NAMES
        return Visibility.LOCKS if self.backends.container and self._answers else Visibility.BLIND

    @property
    def instance(self) -> Instance:
        # A standby cannot tell whether its primary waits for it, so we suppose that it does.
        follows = self.backends.follows_another_server()
        lag_s = self._instance.replication_lag_s if self._answers else None
        return replace(self._instance, synchronous_replica=follows, replication_lag_s=lag_s)

    @property
    def problem(self) -> Problem | None:
        now_s = time.monotonic()
        if self._link and now_s - max(self._answered_s, self._linked_s) > 2 * BLIND_AFTER_S:
            return Problem(*HUNG)
        if not self._problems and now_s - self._failed_over_s < FAILOVER_SHOWN_S:
            return Problem(
                "FailedOver",
                f"This instance has just become a {self._instance.role}. The agent follows by "
                "itself, provided that podSelector does not select by role.",
            )
        return super().problem

    async def close(self) -> None:
        await super().close()
        self._disconnect()
        if self._former:
            self._former.close()

    @property
    def _answers(self) -> bool:
        return time.monotonic() - self._answered_s < BLIND_AFTER_S

    def _new_view(self, entry: Database) -> PostgresView:
        return PostgresView(self, entry, connected=bool(self._spec.secret_name))

    def _waits(self) -> object:
        busy = self.sessions.busy.items()
        hidden = {(pid, each.activity) for pid, each in busy if each.activity in _HIDDEN_WAITS}
        return self.sessions.blocks(), hidden

    async def _poll(self) -> float:
        try:
            return await self._look()
        except Exception as error:
            if self._link and isinstance(error, ProblemError):
                self._backoff.failed(self._link.credentials, error, time.monotonic())
                self._hung_pid = self._link.pid if error.problem.reason == "Timeout" else None
            self._disconnect()
            self._answered_s = -inf
            raise
        finally:
            self._signal()

    async def _look(self) -> float:
        started_s = time.monotonic()
        census = not self._located or started_s - self._census_s >= CENSUS_S - POLL_S / 2
        link = await self._connect() if census or not self._link else self._link
        transactions = await self._read_server(link) if census else None
        await self._read_sessions(link, transactions)
        if census and self._locate(link):
            self._backoff.succeeded()
            self._keep_to_budget(link, started_s - self._census_s)
            self._census_s = started_s
            if not await self._may_stay():
                self._disconnect()
                return 1.0
        quiet = not self._demoted and started_s - self._worked_s > QUIET_AFTER_S
        # Uneven, or polls would keep step with the 100 ms period of a CPU limit.
        pause_s = (SLOWEST_POLL_S if quiet else self._pause_s) * random.uniform(0.7, 1.3)
        return max(pause_s - (time.monotonic() - started_s), POLL_S / 4)

    async def _connect(self) -> Link:
        credentials = read_credentials(self.target.read_secret, self._spec.secret_name or "")
        if self._link and self._link.credentials == credentials:
            return self._link
        self._disconnect()
        self._backoff.check(credentials, time.monotonic())
        await self._await_former_backend(credentials.username)
        link = Link(self.target.host, self._spec, credentials)
        try:
            await link.open()
        except BaseException as error:
            link.hang_up()
            self._former = link
            if isinstance(error, ProblemError):
                self._backoff.failed(credentials, error, time.monotonic())
            raise
        self._link, self._linked_s = link, time.monotonic()
        return link

    async def _await_former_backend(self, user: str) -> None:
        """Each new backend of a hung server would hang too, and keep a slot that clients need."""
        if self._former:
            await self._former.await_exit()
        # No socket tells of a backend behind a mesh's proxy, or of one that an earlier agent left.
        stuck = self._hung_pid and self.backends.cpu_s(self._hung_pid) is not None
        if stuck or self.backends.login_pending(user, self._spec.database):
            raise ProblemError(*HUNG)
        self._former = self._hung_pid = None

    def _disconnect(self) -> None:
        if self._link:
            self._link.hang_up()
            self._former = self._link
        self._link = self._transactions = self._cpu_s = None
        self._located, self._full_census_s = False, -inf

    def _locate(self, link: Link) -> bool:
        self._located = self._located or self.backends.locate(link.pid, link.credentials.username)
        if not self._located and time.monotonic() - self._linked_s > LOCATE_WITHIN_S:
            self.backends.container = None
            raise ProblemError(
                "NotThisServer",
                "The server on this port is none of the pod's processes. Point connection.port "
                "at PostgreSQL itself, and keep poolers out of podSelector.",
            )
        return self._located

    async def _read_server(self, link: Link) -> int:
        """Returns how many transactions others have ended since the last time."""
        server = Server(*(await link.fetch(queries.SERVER))[0])
        if not server.may_see_sessions:
            raise _grant_missing(link.credentials.username)
        now_s, lag_s = time.monotonic(), server.lag_s
        if lag_s == 0:
            self._caught_up_s = now_s
        elif lag_s and server.in_recovery:
            # After a lull the last commit replayed is old, although the standby is not behind.
            lag_s = min(max(lag_s, 0.0), now_s - self._caught_up_s)
        role: Role = "replica" if server.in_recovery else "primary"
        if self._instance.role not in (None, role):
            self._failed_over_s = now_s
        self._instance = replace(self._instance, role=role, replication_lag_s=lag_s)
        before, self._transactions = self._transactions, server.transactions - link.transactions
        return 0 if before is None else self._transactions - before

    async def _read_sessions(self, link: Link, transactions: int | None) -> None:
        sessions, since = self.sessions, inf
        asked = {link.pid, *sessions.busy, *filter(None, map(self.backends.pid, self._demoted))}
        if sessions.startup:
            asked.add(sessions.startup.row.pid)
        full = transactions is not None and time.monotonic() - self._full_census_s > FULL_CENSUS_S
        if transactions is not None:
            since = -inf if full else self._census_at - POLL_S
        sent_at, sent_s = time.time(), time.monotonic()
        if transactions is None and len(asked) < FEW * len(sessions.by_pid):
            records = await link.fetch(queries.BUSY, list(asked))
        else:
            records = await link.fetch(queries.CENSUS, list(asked), since)
        self._check_size(records, link.answer_bytes)
        rows, now_s = list(map(Row._make, records)), time.monotonic()
        now = _own_row(rows, link.pid).statement_at or sent_at
        gap_s = now - sessions.now if 0 < now - sessions.now < 2 * BLIND_AFTER_S else 0.0
        others = [row for row in rows if row.pid != link.pid]
        sightings = sessions.update(others, set(sessions.by_pid) if full else asked, now)
        if transactions is not None:
            self._census_at = now
        if full:
            self._full_census_s = now_s
            # A crash of one backend restarts every process but the postmaster.
            starts = (row.started_at for row in rows if row.backend_type == "checkpointer")
            self._instance = replace(self._instance, started_at=next(starts, None))
        if any(sighting.began for sighting in sightings) or sessions.busy:
            self._worked_s = now_s
        views = [view for view in self._views if isinstance(view, PostgresView)]
        if any(view.timed for view in views):
            self.backends.meter(sessions)
        wake_delay_s = min(max(now - sent_at, 0.0), now_s - sent_s)
        for view in views:
            view.take(Poll(sightings, now, gap_s, wake_delay_s, transactions))
        if waiters := sessions.waiters_to_ask_about():
            startup = sessions.startup.row.pid if sessions.startup else 0
            blockers = dict(await link.fetch(queries.BLOCKERS, waiters, startup))
            for pid in waiters:
                sessions.note_blockers(pid, blockers[pid][:MAX_SESSIONS])
        self._answered_s = now_s

    def _check_size(self, records: list[Any], size_bytes: int) -> None:
        if size_bytes > MAX_LOGIN_BYTES + MAX_ROW_BYTES * len(records):
            raise too_large(f"describes a session in more than {MAX_ROW_BYTES} bytes")
        if len(records) > MAX_SESSIONS:
            raise too_large(f"has more than {MAX_SESSIONS} sessions")
        if len(self.sessions.by_pid) > MAX_SESSIONS:
            self._full_census_s = -inf  # Only that forgets the idle sessions that have ended.

    def _keep_to_budget(self, link: Link, span_s: float) -> None:
        before_s, self._cpu_s = self._cpu_s, self.backends.cpu_s(link.pid)
        if before_s is not None and self._cpu_s is not None:
            load = (self._cpu_s - before_s) / span_s / CPU_BUDGET_CORES
            self._pause_s = min(max(self._pause_s * min(load, 2.0), POLL_S), SLOWEST_POLL_S)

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


def _grant_missing(user: str) -> ProblemError:
    quoted = '"' + user.replace('"', '""') + '"'
    return ProblemError(
        "GrantMissing", f"{user} may not see other sessions. Run: GRANT pg_monitor TO {quoted}"
    )
