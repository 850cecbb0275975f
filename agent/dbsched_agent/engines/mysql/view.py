"""A MySQL pod under one revision's rules.

No session is ever demoted as a whole, since its thread may be another connection's before any poll
could show that. Only a statement is, until the sensor sees it end.
"""

from math import nan
from typing import Protocol

import numpy as np

from dbsched_agent.engines.mysql.locks import LockChains
from dbsched_agent.engines.mysql.queries import Row
from dbsched_agent.engines.mysql.sessions import Sessions, is_server
from dbsched_agent.engines.mysql.statements import text_of
from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.report import Caller, Label
from dbsched_agent.engines.rules import Identity
from dbsched_agent.engines.session_engine import SessionThreads
from dbsched_agent.engines.statements.suspects import LONG_S
from dbsched_agent.engines.statements.verdicts import Client
from dbsched_agent.engines.statements.view import SensedObserver, StatementView
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES
from dbsched_control.plan import Work
from dbsched_control.snapshot import Activity, DemotionLimit


class SessionObserver(SensedObserver, Protocol):
    sessions: Sessions
    backends: SessionThreads
    chains: LockChains


class MysqlView(StatementView):
    _engine: SessionObserver
    _paused: frozenset[int] = frozenset()
    """The threads that were seen in SLEEP or GET_LOCK, until that statement has been counted."""

    def take(self, everyone: bool) -> None:
        """After a poll, which may have asked only for some sessions."""
        sessions, thread_of = self._engine.sessions, self._engine.backends.thread
        for changed in filter(None, map(thread_of, sessions.changed)):
            self._dirty.add(changed.tid)
            self._clients_by_tid.pop(changed.tid, None)
        if not (everyone and self._statements):
            return
        running = [
            (thread.tid, row)
            for row in sessions.by_tid.values()
            if row.runs_statement and (thread := thread_of(row.tid))
        ]
        self._paused |= {tid for tid, row in running if row.paused}
        self._note_overdue(
            (tid, CLASSES[client.work.rank], row.age_s)
            for tid, row in running
            if not row.paused and (client := self._client(tid))
        )

    def session_id(self, tid: int) -> int | None:
        return row.id if (row := self._row_of(tid)) else None

    def caller_of(self, tid: int) -> Caller | None:
        """A statement that waits for a lock may have passed no mark, but a poll has seen it."""
        caller, row = super().caller_of(tid), self._row_of(tid)
        if caller and not caller.shape and row and row.head:
            said = text_of(row)
            return caller._replace(shape=said.shape, tags=said.kept_tags)
        return caller

    def count(self, operations: Operations) -> None:
        if self._paused:
            mean_ns = operations.sums["elapsed"] / operations.sums["operations"]
            slept = np.isin(operations.tid, list(self._paused)) & (mean_ns > LONG_S * 1e9)
            ended = set(operations.tid[slept].tolist())
            self._paused = frozenset(self._paused.intersection(self._threads.by_tid) - ended)
            operations = operations.without(slept)
        super().count(operations)

    @property
    def _schedules_statements(self) -> bool:
        return self.judge.yields or any(rule.needs_sessions for rule in self.entry.rules)

    def _row_of(self, tid: int) -> Row | None:
        return self._engine.sessions.by_tid.get(self._engine.backends.ns_tid(tid) or 0)

    def _find_client(self, thread: Thread) -> Client | None:
        row = self._engine.sessions.last_on(thread.ns_tid)
        if not is_server(thread, self._threads) or (row and not row.is_client):
            return None
        program = self._identity(thread).process_name
        names = (row.user, row.database or "", row.application) if row else ()
        who = Identity(program, program, *names)
        rule = self._rules.match(who) if row else None
        work_class = rule.work_class if rule else self.entry.work_class
        return Client(who, Work(work_class.rank, DemotionLimit.FIXED, False))

    def _session_label(self, thread: Thread) -> Label | None:
        # Purge, page cleaners, log writers and replication have no label, whatever a rule says.
        if not is_server(thread, self._threads):
            return super()._session_label(thread)
        row = self._row_of(thread.tid)
        if not (row and (client := self._client(thread.tid))):
            return None
        activity = Activity.ACTIVE if row.runs_statement else Activity.IDLE
        if row.waits_for_metadata or any(row.id == each for each, _ in self._engine.chains.pairs):
            activity = Activity.LOCK_WAIT
        age_s = row.age_s if row.runs_statement else nan
        return Label(CLASSES[client.work.rank], DemotionLimit.FIXED, activity, age_s)

    def _blocks(self) -> list[tuple[int, int]]:
        engine = self._engine
        if not engine.chains.pairs:
            return []
        rows = engine.sessions.by_tid.values()
        tids = {row.id: each.tid for row in rows if (each := engine.backends.thread(row.tid))}
        return [(tids[a], tids[b]) for a, b in engine.chains.pairs if a in tids and b in tids]
