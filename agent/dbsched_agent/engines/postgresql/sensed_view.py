"""A PostgreSQL pod's clients as the statement sensor needs them: by session, or else by title."""

from math import inf

from dbsched_agent.engines.postgresql import classing, titles
from dbsched_agent.engines.postgresql.sessions import Update
from dbsched_agent.engines.postgresql.tally import Poll
from dbsched_agent.engines.postgresql.view import PostgresView
from dbsched_agent.engines.report import Label
from dbsched_agent.engines.rules import Identity
from dbsched_agent.engines.statements.tracker import Statements
from dbsched_agent.engines.statements.verdicts import Client
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import WorkClass
from dbsched_control.plan import Work
from dbsched_control.snapshot import Activity, DemotionLimit


class SensedView(PostgresView):
    def follow(self, statements: Statements | None) -> None:
        if statements is not self._statements:
            self._clients = {}
        super().follow(statements)

    def _time(self, poll: Poll, seen: list[tuple[Update, WorkClass]]) -> None:
        self._clients_by_tid.clear()
        if self._statements is None:
            super()._time(poll, seen)
            return
        thread_of = self._engine.backends.thread
        self._note_overdue(
            (thread.tid, work_class, age_s)
            for (session, *_), work_class in seen
            if (age_s := session.age_s) and (thread := thread_of(session.row.pid))
        )

    def _went_unseen(self, tid: int) -> bool:
        """Or it was seen only before it had a title, or as it exited."""
        thread = self._threads.by_tid.get(tid)
        return thread is None or not thread.title.startswith(titles.PROGRAM)

    def _find_client(self, thread: Thread) -> Client | None:
        session = self._engine.sessions.by_pid.get(thread.ns_tid) if self._by_sessions else None
        if session and session.row.state != "starting":  # That may be a second out of date.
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

    def _label(self, thread: Thread) -> Label | None:
        label = super()._label(thread)
        if label and not self.by_poll and label.activity > Activity.LOCK_WAIT:
            session = self._engine.sessions.busy.get(thread.ns_tid)
            if session and session.row.wait_type == "LWLock":
                # The sensor finds the holders, so there is no need to lift all who might be.
                return label._replace(activity=Activity.LOCK_WAIT)
        return label
