"""What has been seen of each session. None of it depends on rules, so every view can share it."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from dbsched_agent.engines.postgresql.queries import SESSION_LOCK, Row, Statement
from dbsched_control.snapshot import BRIEF_LWLOCK_S, Activity

BRIEF_S = 0.02
"""A transaction this short is no report, and a lock wait this short needs no inheritance."""
MEMORY_S = 300.0
"""For how long a write, or a run of brief transactions, says what a session is."""
BRIEF_RUN = 3
REMEMBERED_APPLICATIONS = 8
BLOCKERS_A_POLL = 16
"""pg_blocking_pids holds up the whole lock manager for a moment each time."""
QUEUE_HEADS = 4
ABANDONED_AFTER_S = 1.0
"""A transaction that has waited this long for its client is not waiting for the server."""
MAX_SESSIONS = 20_000

_WORK = (Statement.QUERY, Statement.COMMIT, Statement.WRITE, Statement.SEARCH)
_HOLDER_UNSEEN = ("BufferIO", "BufferIo", "SpinDelay", "ProcSignalBarrier")
_ASKED_FOR = (
    *("PgSleep", "SafeSnapshot", "BackupWaitWalArchive", "Promote"),
    *("CheckpointStart", "CheckpointDone"),
)
"""Waits that are the very purpose of a statement."""


@dataclass(slots=True)
class Session:
    row: Row
    seen_at: float
    wrote_at: float = -inf
    searches: bool = False
    """Its last real statement was a vector search. BEGIN, SET and COMMIT do not change that."""
    brief_at: deque[float] = field(default_factory=lambda: deque(maxlen=BRIEF_RUN))
    """When it was last seen to finish a brief transaction that was not a search."""
    former_applications: dict[str, float] = field(default_factory=dict)
    """The names that it has gone by, and until when."""
    cpu_s: float = 0.0
    """Of its running statement and that statement's workers, since we first saw it."""
    cpu_marks: dict[int, float] = field(default_factory=dict)
    blockers: tuple[int, ...] = ()
    blockers_at: float = -inf
    wait_seen_at: float = inf
    """When it was first seen in its present wait."""
    resumed_at: float = -inf
    """When its transaction was last seen to be paused, or first seen to be no longer."""

    @property
    def active(self) -> bool:
        return self.row.state in ("active", "fastpath function call")

    @property
    def activity(self) -> Activity:
        kind, event = self.row.wait_type, self.row.wait_event
        if kind == "Lock":
            return Activity.LOCK_WAIT
        if self.seen_at - (self.row.statement_at or 0.0) >= BRIEF_LWLOCK_S:
            if event == "WALWrite" and kind == "LWLock":
                return Activity.LOG_WAIT
            if self._waits_for_someone_unseen:
                return Activity.LWLOCK_WAIT
        if kind == "IO":
            return Activity.IO_WAIT
        return Activity.ACTIVE if self.active else Activity.IDLE

    @property
    def paused(self) -> bool:
        """It waits because its client wants it to, which no scheduler could shorten."""
        row = self.row
        if not self.active:
            return self.seen_at - (row.state_at or 0.0) >= ABANDONED_AFTER_S
        # A spare worker waits on a session's lock for as long as the elected one lives.
        if row.wait_type == "Client" or row.wait_event == SESSION_LOCK:
            return self.seen_at - self.wait_seen_at >= ABANDONED_AFTER_S
        return row.wait_event in _ASKED_FOR

    @property
    def age_s(self) -> float | None:
        """Of its transaction, since the last pause. None if there is nothing to time."""
        if not self.row.transaction_at or self.paused or self.resumed_at == self.seen_at:
            return None
        return max(self.seen_at - max(self.row.transaction_at, self.resumed_at), 0.0)

    @property
    def in_recovery_conflict(self) -> bool:
        """Of the startup process: it waits for a snapshot or a pin, whose holder is unseen."""
        row = self.row
        if row.wait_type == "BufferPin" or (row.wait_event or "").startswith("RecoveryConflict"):
            return True
        return self._waits_for_someone_unseen and self.wait_seen_at < self.seen_at

    @property
    def _waits_for_someone_unseen(self) -> bool:
        row = self.row
        return row.wait_type in ("LWLock", "BufferPin") or row.wait_event in _HOLDER_UNSEEN

    def has_written(self, now: float) -> bool:
        return self.row.has_xid or now - self.wrote_at < MEMORY_S

    def runs_transactions(self, now: float) -> bool:
        return len(self.brief_at) == BRIEF_RUN and now - self.brief_at[0] < MEMORY_S


class Update(NamedTuple):
    session: Session
    began: bool
    """It shows a transaction, running or finished, that had not been seen."""
    brief: bool
    """It shows that a brief transaction has finished."""


class Sessions:
    def __init__(self) -> None:
        self.by_pid: dict[int, Session] = {}
        self.busy: dict[int, Session] = {}
        """Those that were in a transaction, or waiting for a lock, at the last poll."""
        self.workers: dict[int, list[int]] = {}
        """The parallel workers of each leader."""
        self.startup: Session | None = None
        """The process that replays WAL. It is in no transaction, so a poll must ask for it."""
        self.now = 0.0
        """The server's time at the last poll."""

    def update(self, rows: Iterable[Row], asked: Collection[int], now: float) -> list[Update]:
        """Take in a poll. A session that was asked for, and is not among the rows, has ended."""
        updates = [self._see(row, now) for row in rows]
        seen = {update.session.row.pid: update.session for update in updates}
        for pid in set(asked) - seen.keys():
            if ended := self.by_pid.pop(pid, None):
                # A client that connects for each transaction is never seen idle.
                ended_row = ended.row._replace(transaction_at=None, statement=Statement.OTHER)
                updates.append(Update(ended, *_progress(ended, ended_row)))
                ended.row = ended_row
        self.now, self.busy, self.workers, self.startup = now, {}, {}, None
        for pid, session in seen.items():
            row = session.row
            if row.transaction_at or row.wait_type == "Lock":
                self.busy[pid] = session
            if row.backend_type == "startup":
                self.startup = session
            if row.leader and row.backend_type == "parallel worker":
                self.workers.setdefault(row.leader, []).append(pid)
        return updates

    def waiters_to_ask_about(self) -> list[int]:
        """New waiters first, and of those the heads of the queues, which lead to the holders."""
        waiting = [
            (session.blockers_at, row.wait_event == "tuple", row.statement_at or 0.0, row.pid)
            for session in self.busy.values()
            if (row := session.row).wait_type == "Lock"
            and self.now - (row.statement_at or 0.0) >= BRIEF_S
        ]
        return [pid for *_, pid in sorted(waiting)[:BLOCKERS_A_POLL]]

    def note_blockers(self, pid: int, blockers: Iterable[int]) -> None:
        """PostgreSQL's list may hold duplicates, the waiter, and 0 for a prepared transaction."""
        session, others = self.by_pid[pid], {*blockers} - {0, pid}
        # Each waiter is blocked by all that are ahead of it, so a long queue has too many pairs.
        rows = (self.busy[each].row for each in others & self.busy.keys())
        event = session.row.wait_event
        queue = sorted(
            (row.wait_event == event, row.statement_at or 0.0, row.pid)
            for row in rows
            if row.wait_type == "Lock"
        )
        others.difference_update(each for *_, each in queue[QUEUE_HEADS:])
        session.blockers, session.blockers_at = tuple(sorted(others)), self.now

    def blocks(self) -> list[tuple[int, int]]:
        """(waiter, blocker) by pid."""
        pairs = [(pid, each) for pid, session in self.busy.items() for each in session.blockers]
        if self.startup and self.startup.in_recovery_conflict:
            pairs += [(self.startup.row.pid, pid) for pid in self.busy]
        return pairs

    def _see(self, row: Row, now: float) -> Update:
        session = self.by_pid.get(row.pid)
        if session is None or session.row.started_at != row.started_at:
            # What it did before we came is no operation of ours to count.
            session = self.by_pid[row.pid] = Session(row, now)
            began, brief = row.transaction_at is not None, False
        else:
            began, brief = _progress(session, row)
            _note_application(session, row.application, now)
        before = session.row
        if row.has_xid or row.statement == Statement.WRITE:
            session.wrote_at = now if row.transaction_at else row.state_at or now
        if row.statement not in (Statement.OTHER, Statement.COMMIT):
            session.searches = row.statement == Statement.SEARCH
        if brief and not session.searches:
            # Reports are rarely brief and hardly ever write, so one that does both settles it.
            session.brief_at.extend([now] * (BRIEF_RUN if session.has_written(now) else 1))
        moved_on = row.statement_at != before.statement_at
        if session.paused and row.transaction_at == before.transaction_at:
            session.resumed_at = now
        if moved_on or row.wait_event != before.wait_event or session.wait_seen_at > now:
            session.wait_seen_at = now
        session.row, session.seen_at = row, now
        if moved_on or not session.active:
            session.cpu_s, session.cpu_marks = 0.0, {}
        if moved_on or row.wait_type != "Lock":
            session.blockers, session.blockers_at = (), -inf
        return Update(session, began, brief)


def _progress(session: Session, row: Row) -> tuple[bool, bool]:
    before = session.row
    began = row.transaction_at not in (None, before.transaction_at)
    if before.transaction_at:
        ended = row.transaction_at != before.transaction_at
        return began, ended and session.seen_at - before.transaction_at < BRIEF_S
    if row.state == "idle" and row.statement_at != before.statement_at and row.statement in _WORK:
        return True, (row.state_at or inf) - (row.statement_at or 0.0) < BRIEF_S
    return began, False


def _note_application(session: Session, application: str, now: float) -> None:
    former, names = session.row.application, session.former_applications
    # Some drivers name a session just after they connect.
    if application != former and (former or names):
        names.pop(former, None)
        names[former] = now
        if len(names) > REMEMBERED_APPLICATIONS:
            del names[next(iter(names))]
