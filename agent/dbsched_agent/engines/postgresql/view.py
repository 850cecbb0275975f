"""A PostgreSQL pod under one revision's rules: by sessions where we see them, else by titles."""

import time
from collections.abc import Mapping
from math import nan
from typing import Protocol

from dbsched_agent.engines.engine import Target
from dbsched_agent.engines.postgresql import classing, lineage, names
from dbsched_agent.engines.postgresql.backends import Backends
from dbsched_agent.engines.postgresql.estimate import Estimate
from dbsched_agent.engines.postgresql.sessions import Session, Sessions, Update
from dbsched_agent.engines.postgresql.tally import Poll, Tally
from dbsched_agent.engines.postgresql.titles import Title, parse_title
from dbsched_agent.engines.report import Label
from dbsched_agent.engines.statements.view import SensedObserver, StatementView
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database
from dbsched_control.snapshot import DemotionLimit, Visibility


class SessionObserver(SensedObserver, Protocol):
    target: Target
    sessions: Sessions
    backends: Backends


class PostgresView(StatementView):
    _engine: SessionObserver

    def __init__(self, engine: SessionObserver, entry: Database, connected: bool) -> None:
        super().__init__(engine, entry, names.MATCHERS)
        self._has_limits = any(rule.cpu_time_over for rule in entry.rules)
        self._connected = connected
        self._by_sessions = False
        self._clients: dict[int, Label] = {}
        self._last_reports: dict[int, WorkClass] = {}
        self._shared_until: dict[tuple[str | None, str | None, str], float] = {}
        estimated = [each for each in CLASSES if connected and each not in self._sources]
        self._tally = Tally(estimated, self.slo_s)
        self._sources |= self._tally.estimates

    @property
    def timed(self) -> bool:
        """Whether polls must measure the CPU time of statements."""
        return self._has_limits and self.by_poll

    def take(self, poll: Poll) -> None:
        """Class the sessions that a poll saw, and time their transactions."""
        sessions, timed = self._engine.sessions, []
        for update in poll.updates:
            session = update.session
            if thread := self._engine.backends.thread(session.row.pid):
                self._dirty.add(thread.tid)
            if classing.is_client(session):
                timed.append((update, self._timed_as(session, self._classify(session))))
        self._time(poll, timed)
        if poll.transactions is not None:
            for memory in (self._clients, self._last_reports):
                for pid in memory.keys() - sessions.by_pid.keys():
                    del memory[pid]
            for origin in [each for each, until in self._shared_until.items() if until < poll.now]:
                del self._shared_until[origin]

    def _time(self, poll: Poll, seen: list[tuple[Update, WorkClass]]) -> None:
        self._tally.add(poll, seen, time.monotonic())

    def _estimates(self) -> Mapping[WorkClass, Estimate]:
        return self._tally.estimates

    def _own_label(self, session: Session) -> Label:
        row = session.row
        label = self._clients.get(row.pid) or self._classify(session)
        if (row.user, row.database, row.address) not in self._shared_until:
            return label
        # Its next statement may be anyone's, so only the sensor can say when to demote it.
        keeps_class = self.by_poll or label.work_class.latency_bound
        work_class = label.work_class if keeps_class else self.entry.work_class
        return Label(work_class, DemotionLimit.FIXED)

    def _classify(self, session: Session) -> Label:
        row, now = session.row, self._engine.sessions.now
        label, changes_class = classing.class_client(
            self.entry, self._rules, session, now, self.by_poll
        )
        self._clients[row.pid] = label
        if changes_class:
            # Until the next poll, a transaction there would run at the last report's priority.
            origin = row.user, row.database, row.address
            if origin not in self._shared_until:
                self._dirty.update(self._table)
            self._shared_until[origin] = now + classing.SHARED_FOR_S
        return label

    def _timed_as(self, session: Session, label: Label) -> WorkClass:
        """A report is not a slow transaction for the time that it takes to reach `cpuTimeOver`."""
        pid = session.row.pid
        if not self.timed or session.runs_transactions(session.seen_at):
            return label.work_class
        if session.cpu_s and label.work_class.rank > self.entry.work_class.rank:
            self._last_reports[pid] = label.work_class
        return self._last_reports.get(pid, label.work_class)

    def _find_dirty(self) -> None:
        by_sessions = self._engine.visibility is Visibility.LOCKS
        if by_sessions != self._by_sessions:
            self._by_sessions = by_sessions
            self._relabel_all()
        super()._find_dirty()

    def _session_label(self, thread: Thread) -> Label | None:
        # Every backend would inherit the postmaster's demotion, so no rule on names reaches it.
        if not lineage.is_server(thread, self._threads.by_tid):
            return self._by_name(thread)
        return self._by_session(thread) if self._by_sessions else self._by_title(thread)

    def _by_name(self, thread: Thread) -> Label | None:
        label, processes = super()._session_label(thread), self._threads.by_tid
        if label is None or lineage.does_wal_work(thread, processes):
            return None
        if client := lineage.client_behind(thread, processes):
            # Its client chose its name, and holds on to its locks until it has finished.
            return label._replace(demotion_limit=DemotionLimit.READER, leader=client.tid)
        return None if lineage.does_failover_work(thread, processes) else label

    def _by_session(self, thread: Thread) -> Label | None:
        sessions, backends = self._engine.sessions, self._engine.backends
        session = sessions.by_pid.get(backends.ns_tid(thread.tid) or 0)
        if session is None:
            return None
        row, owner, leader = session.row, session, None
        if row.backend_type == "parallel worker" and row.leader in sessions.by_pid:
            owner, leader = sessions.by_pid[row.leader], backends.thread(row.leader)
        if owner.row.backend_type == "autovacuum worker":
            work_class, demotion_limit, *_ = classing.class_autovacuum(owner)
        elif classing.is_client(owner):
            work_class, demotion_limit, *_ = self._own_label(owner)
        else:
            return None
        since = owner.row.statement_at
        statement_s = max(sessions.now - since, 0.0) if owner.active and since else nan
        leader_tid = leader.tid if leader else -1
        return Label(work_class, demotion_limit, session.activity, statement_s, leader_tid)

    def _by_title(self, thread: Thread) -> Label | None:
        title, leader = self._title(thread), None
        if title and title.kind == "worker":
            self._threads.request_missing(thread.container, [title.leader])
            leader = self._threads.by_ns_tid(thread.container, title.leader)
            title = self._title(leader) if leader else None
        label = title and classing.class_title(self.entry, self._rules, title, self.by_poll)
        if not label:
            return None
        demotion_limit = DemotionLimit.FIXED if self._connected else label.demotion_limit
        return label._replace(demotion_limit=demotion_limit, leader=leader.tid if leader else -1)

    def _title(self, thread: Thread) -> Title | None:
        """None also for a session that may be a failover agent's."""
        title, engine = parse_title(thread.title), self._engine
        runs_one = engine.backends.failover_agents.exist()
        if title and classing.may_be_failover_agent(title, engine.target.host, runs_one):
            return None
        return title

    def _server_waits(self) -> list[str]:
        """Those of reports would say nothing about the work that they hold up."""
        waits = []
        for pid, session in self._engine.sessions.busy.items() if self._by_sessions else ():
            row = session.row
            if row.wait_type not in (None, "Lock") and classing.is_client(session):
                thread = self._engine.backends.thread(pid)
                label = self._table.get(thread.tid) if thread else None
                if label and label.work_class.rank <= self.entry.work_class.rank:
                    waits += [] if session.paused else [f"{row.wait_type}:{row.wait_event}"]
        return waits

    def _blocks(self) -> list[tuple[int, int]]:
        if not self._by_sessions:
            return []
        thread = self._engine.backends.thread
        pairs = (
            (thread(waiter), thread(holder)) for waiter, holder in self._engine.sessions.blocks()
        )
        return [(waiter.tid, holder.tid) for waiter, holder in pairs if waiter and holder]
