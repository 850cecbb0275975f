"""A PostgreSQL pod under one revision's rules, with what the statement sensor adds to polls."""

import time
from collections.abc import Container
from math import inf
from typing import Protocol

from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.postgresql import classing
from dbsched_agent.engines.postgresql.lock_waits import Suspects
from dbsched_agent.engines.postgresql.sessions import Update
from dbsched_agent.engines.postgresql.statements import Statements
from dbsched_agent.engines.postgresql.tally import Poll
from dbsched_agent.engines.postgresql.totals import Totals
from dbsched_agent.engines.postgresql.verdicts import Client, Judge
from dbsched_agent.engines.postgresql.view import PostgresView, SessionObserver
from dbsched_agent.engines.report import SUSPECT, EngineReport, Instance, Label
from dbsched_agent.engines.rules import Identity
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database
from dbsched_control import snapshot
from dbsched_control.plan import Work
from dbsched_control.signals.groups import RANKS
from dbsched_control.snapshot import Activity, DemotionLimit, Statement


class SensedObserver(SessionObserver, Protocol):
    monitor_tid: int | None
    suspects: Suspects


class SensedView(PostgresView):
    _engine: SensedObserver

    def __init__(self, engine: SensedObserver, entry: Database, connected: bool) -> None:
        super().__init__(engine, entry, connected)
        self.judge = Judge(entry, self._rules)
        self._totals = Totals(self.judge, self._client)
        self._statements: Statements | None = None
        self._clients_by_tid: dict[int, Client | None] = {}
        self._suspects = Suspects()
        self._stated: set[int] = set()
        """The threads whose labels the sensor had a part in, when they were last made."""

    def follow(self, statements: Statements | None) -> None:
        """Go by the statement sensor, or with None by polls alone."""
        self._clients_by_tid.clear()
        if statements is not self._statements:
            self._statements, self._clients = statements, {}
            self.by_poll = not (statements and self.judge.schedules)
            self.sense(statements is not None)
            self._relabel_all()

    def work_of(self, tid: int, ordered: Container[int] = RANKS) -> Work | None:
        """On the path of every event, so it makes no label."""
        work = self._work_unless_suspect(tid, ordered)
        if work and work.demotion_limit and self._engine.suspects.include(tid, work.demotion_limit):
            may_be_ordered = work.by_statement and not CLASSES[work.rank].latency_bound
            if may_be_ordered or work.rank > self.entry.work_class.rank:
                return SUSPECT
        return work

    def _work_unless_suspect(self, tid: int, ordered: Container[int] = RANKS) -> Work | None:
        statement = self._statements.running.get(tid) if self._statements else None
        if (client := self._client(statement.session if statement else tid)) is None:
            return None
        return self.judge.work(statement, client, ordered) if statement else client.work

    def running(self) -> dict[int, Statement]:
        """By session: those that are scheduled by themselves, with their CPU times as of now."""
        found, now_s, suspects = {}, time.monotonic(), self._engine.suspects
        for tid, each in self._statements.running.items() if self._statements else ():
            if (
                tid == each.session
                and (client := self._client(tid))
                and (work := self.judge.work(each, client)).by_statement
            ):
                each.catch_up()
                spared = any(suspects.include(one, work.demotion_limit) for one in each.threads)
                found[tid] = Statement(
                    work.rank,
                    DemotionLimit.FIXED if spared else work.demotion_limit,
                    each.cpu_s,
                    max(now_s - each.began_s, 0.0),
                    each.shape.expected_s,
                    each.shape.spread,
                    tuple(one for one in each.threads if one != tid),
                    work.rank != client.work.rank,
                )
        return found

    def count(self, operations: Operations) -> None:
        assert self._statements
        ranks = operations.ranks(self._counted_as)
        for work_class, ended in self._totals.add(operations, ranks, self._statements).items():
            self.measured[work_class].add(operations.end_s, operations.span_s, ended)

    def report(self, instance: Instance) -> EngineReport:
        report, totals = super().report(instance), self._totals
        if self._statements is None:
            return report
        running, now_s = self._statements.running, time.monotonic()
        slow = (
            self.judge.describe(each, self._client(tid), now_s)
            for tid, each in running.items()
            if tid == each.session
        )
        spared = [each._replace(suspect=self.work_of(each.tid) is SUSPECT) for each in slow if each]
        report = report._replace(
            slow=spared, regressed=dict(totals.regressed), slow_runs=totals.slow_runs
        )
        if self.by_poll:
            return report
        brief_per_s = round(totals.brief_per_s, 2)
        return report._replace(
            statements=snapshot.Statements(
                brief_per_s, self.running(), totals.splits, self.judge.yields
            ),
            work_of=self.work_of,
            running=self.running,
            monitor_tid=self._engine.monitor_tid,
        )

    def _time(self, poll: Poll, seen: list[tuple[Update, WorkClass]]) -> None:
        """The sensor counts a transaction when it ends. Polls show those that are stuck."""
        self._clients_by_tid.clear()
        if (statements := self._statements) is None:
            super()._time(poll, seen)
            return
        for window in self.measured.values():
            window.overdue_s = []
        for (session, *_), work_class in seen:
            if (age_s := session.age_s) and (
                thread := self._engine.backends.thread(session.row.pid)
            ):
                statement = statements.running.get(thread.tid)
                heaviest = statements.heaviest.get(thread.tid, statement)
                if heaviest and (client := self._client(thread.tid)):
                    # One of a slow shape is counted as brief only if it ends that way.
                    runs_as, counted_as, _, after_s = self.judge(heaviest, client)
                    regressed = after_s and heaviest.shape.was_fast(after_s)
                    work_class = counted_as if regressed else runs_as
                if age_s > self.slo_s.get(work_class, inf):
                    self.measured[work_class].overdue_s.append(age_s)

    def _counted_as(self, tid: int) -> WorkClass | None:
        if client := self._client(tid):
            return CLASSES[client.work.rank]
        # A client that connects for each transaction has gone before anyone has seen it.
        return None if tid in self._threads.by_tid else self.entry.work_class

    def _client(self, tid: int) -> Client | None:
        """Who a thread serves, unless that is the agent, a failover agent or the server itself."""
        if tid in self._clients_by_tid:
            return self._clients_by_tid[tid]
        thread = self._threads.by_tid.get(tid)
        if thread is None or tid == self._engine.monitor_tid:
            return None
        client = self._clients_by_tid[tid] = self._find_client(thread)
        return client

    def _find_client(self, thread: Thread) -> Client | None:
        if self._by_sessions and (session := self._engine.sessions.by_pid.get(thread.ns_tid)):
            if not classing.is_client(session):
                return None
            who, label = classing.identity(session.row), self._own_label(session)
            if self.by_poll:
                label, _ = classing.class_client(self.entry, self._rules, session, inf, False)
            return Client(who, Work(label.work_class.rank, label.demotion_limit, False))
        # Its title was first read when it may still have been logging in.
        title = self._title(thread) or self._title(self._threads.reread(thread.tid) or thread)
        if not (title and title.kind == "client"):
            return None
        by_title = self._by_title(self._threads.by_tid[thread.tid])
        label = by_title or Label(self.entry.work_class, DemotionLimit.FIXED)
        who = Identity("postgres", "postgres", title.user, title.database)
        return Client(who, Work(label.work_class.rank, label.demotion_limit, False))

    def _relabel(self) -> None:
        before, self._stated = (
            self._stated,
            set(self._statements.running if self._statements else ()),
        )
        self._dirty |= before | self._stated
        if self._suspects != self._engine.suspects:
            self._suspects = self._engine.suspects
            self._relabel_all()
        super()._relabel()

    def _label(self, thread: Thread) -> Label | None:
        label, tid = super()._label(thread), thread.tid
        statement = self._statements.running.get(tid) if self._statements else None
        if statement and not self.by_poll and (work := self._work_unless_suspect(tid)):
            label = Label(
                CLASSES[work.rank],
                DemotionLimit(work.demotion_limit),
                max(label.activity, Activity.ACTIVE) if label else Activity.ACTIVE,
                max(time.monotonic() - statement.began_s, 0.0),
                -1 if statement.session == tid else statement.session,
            )
        if label and not self.by_poll:
            if self._engine.suspects.include(tid, label.demotion_limit):
                label = label._replace(demotion_limit=DemotionLimit.FIXED)
            session = self._engine.sessions.busy.get(thread.ns_tid)
            if (
                session
                and session.row.wait_type == "LWLock"
                and label.activity > Activity.LOCK_WAIT
            ):
                # The sensor finds the holders, so there is no need to lift all who might be.
                label = label._replace(activity=Activity.LOCK_WAIT)
        return label
