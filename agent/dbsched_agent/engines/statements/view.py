"""A pod under one revision's rules, with what the statement sensor adds to its sessions."""

import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from math import inf
from typing import Protocol

from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.report import SUSPECT, Caller, EngineReport, Instance, Label
from dbsched_agent.engines.rules import MATCHERS, Identity, Matchers, Rules
from dbsched_agent.engines.statements.suspects import Suspects
from dbsched_agent.engines.statements.totals import Totals
from dbsched_agent.engines.statements.tracker import Statements
from dbsched_agent.engines.statements.verdicts import Client, Judge
from dbsched_agent.engines.view import Observer, View
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database
from dbsched_control import snapshot
from dbsched_control.plan import Work
from dbsched_control.signals.groups import RANKS
from dbsched_control.snapshot import Activity, DemotionLimit, Statement


class SensedObserver(Observer, Protocol):
    monitor_tid: int | None
    suspects: Suspects


class StatementView(View, ABC):
    def __init__(
        self, engine: SensedObserver, entry: Database, matchers: Matchers = MATCHERS
    ) -> None:
        super().__init__(engine, entry)
        self.by_poll = True
        """Whether polls alone class its threads."""
        self._engine, self._rules = engine, Rules(entry.rules, self.matched_rules, matchers)
        self.judge = Judge(entry, self._rules)
        self._totals = Totals(self.judge, self._counted_client)
        own_work = Work(entry.work_class.rank, DemotionLimit.FIXED, False)
        self._stranger = Client(Identity("", ""), own_work)
        self._statements: Statements | None = None
        self._clients_by_tid: dict[int, Client | None] = {}
        self._suspects = Suspects()
        self._stated: set[int] = set()
        """The threads whose labels the sensor had a part in, when they were last made."""

    def follow(self, statements: Statements | None) -> None:
        """Go by the statement sensor, or with None by polls alone."""
        self._clients_by_tid.clear()
        if statements is not self._statements:
            self._statements = statements
            self.by_poll = not (statements and self._schedules_statements)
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
        if self._statements is None:
            return {}
        found, now_s, suspects = {}, time.monotonic(), self._engine.suspects
        for tid, each in self._statements.running.items():
            if (
                tid == each.session
                and (client := self._client(tid))
                and (work := self.judge.work(each, client)).by_statement
            ):
                self._statements.catch_up(each)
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
        self._totals.add(operations, ranks, self._statements)
        self._take(operations, self._totals.counted)

    def caller_of(self, tid: int) -> Caller | None:
        """With the statement that it runs, or else the heaviest of its open transaction."""
        known = self._statements
        statement = (known.running.get(tid) or known.heaviest.get(tid)) if known else None
        client = self._client(statement.session if statement else tid)
        return client.caller(statement) if client else None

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

    @property
    def _schedules_statements(self) -> bool:
        return self.judge.schedules

    def _note_overdue(self, open_: Iterable[tuple[int, WorkClass, float]]) -> None:
        """The sensor counts operations when they end. These are open: thread, class and age."""
        assert self._statements
        for window in self.measured.values():
            window.overdue_s = []
        for tid, work_class, age_s in open_:
            heaviest = self._statements.heaviest.get(tid, self._statements.running.get(tid))
            if heaviest and (client := self._client(tid)):
                # One of a slow shape is counted as brief only if it ends that way.
                runs_as, counted_as, _, after_s = self.judge(heaviest, client)
                regressed = after_s and heaviest.shape.was_fast(after_s)
                work_class = counted_as if regressed else runs_as
            if age_s > self.slo_s.get(work_class, inf):
                self.measured[work_class].overdue_s.append(age_s)

    def _counted_as(self, tid: int) -> WorkClass | None:
        return CLASSES[client.work.rank] if (client := self._counted_client(tid)) else None

    def _counted_client(self, tid: int) -> Client | None:
        return self._client(tid) or (self._stranger if self._went_unseen(tid) else None)

    def _went_unseen(self, tid: int) -> bool:
        """A client that connects for each transaction has gone before anyone has seen it."""
        return tid not in self._threads.by_tid

    def _client(self, tid: int) -> Client | None:
        """Who a thread serves, unless that is the agent, a failover agent or the server itself."""
        if tid in self._clients_by_tid:
            return self._clients_by_tid[tid]
        thread = self._threads.by_tid.get(tid)
        if thread is None or tid == self._engine.monitor_tid:
            return None
        client = self._clients_by_tid[tid] = self._find_client(thread)
        return client

    @abstractmethod
    def _find_client(self, thread: Thread) -> Client | None: ...

    def _session_label(self, thread: Thread) -> Label | None:
        """What the thread's label is without the sensor."""
        return super()._label(thread)

    def _find_dirty(self) -> None:
        before, self._stated = (
            self._stated,
            set(self._statements.running if self._statements else ()),
        )
        self._dirty |= before | self._stated
        if self._suspects != self._engine.suspects:
            self._suspects = self._engine.suspects
            self._relabel_all()
        super()._find_dirty()

    def _label(self, thread: Thread) -> Label | None:
        label, tid = self._session_label(thread), thread.tid
        statement = self._statements.running.get(tid) if self._statements else None
        if statement and not self.by_poll and (work := self._work_unless_suspect(tid)):
            label = Label(
                CLASSES[work.rank],
                DemotionLimit(work.demotion_limit),
                max(label.activity, Activity.ACTIVE) if label else Activity.ACTIVE,
                max(time.monotonic() - statement.began_s, 0.0),
                -1 if statement.session == tid else statement.session,
            )
        if label and not self.by_poll and self._engine.suspects.include(tid, label.demotion_limit):
            label = label._replace(demotion_limit=DemotionLimit.FIXED)
        return label
