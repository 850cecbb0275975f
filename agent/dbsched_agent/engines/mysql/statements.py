"""MySQL's statements: the sensor says when one has passed a mark, and a poll says what it is.

Until then it is *unnamed*, and does not yield. Its thread may be one of replication, or may have
gone to another user's connection since the last poll.
"""

import time
from collections.abc import Collection

from dbsched_agent.engines.mysql import dialect
from dbsched_agent.engines.mysql.queries import Row
from dbsched_agent.engines.statements.text import Text
from dbsched_agent.engines.statements.tracker import Running, Statements
from dbsched_agent.linux.bpf.requests import ADOPTED, EXITED, Event
from dbsched_agent.linux.threads import PodThreads
from dbsched_control.shapes import EARLY_S, Shape

_UNKNOWN = dialect.read(b"", b"", 0)


def text_of(row: Row) -> Text:
    return dialect.read(row.head or b"", row.tail or b"", row.digest or 0)


class MysqlStatements(Statements):
    def __init__(self, threads: PodThreads, container: str) -> None:
        super().__init__(threads, container)
        self.unnamed: dict[int, Event] = {}
        """By thread, the latest mark of each."""
        self._answered: dict[int, Running] = {}
        """Those that seem to have ended, which their threads' next events will show."""
        self._others: dict[int, Event] = {}
        """The requests that a poll has shown to be no statements, such as a replica's stream."""
        self._row: Row | None = None
        self._marked_s: dict[int, float] = {}
        self._glimpsed: dict[int, tuple[Row, float]] = {}

    def knows(self, tid: int) -> bool:
        return any(tid in each for each in (self.running, self.unnamed, self._answered))

    def mark(self, event: Event) -> Running | None:
        tid = event.tid
        self._marked_s[tid] = time.monotonic()
        self._resume(tid)
        if (known := self.running.get(tid)) and known.started_at == event.started_at:
            return super().mark(event)
        self.running.pop(tid, None)
        if tid not in self._others and self._meet(tid):
            self.unnamed[tid] = event
        return None

    def answer(self, tid: int) -> None:
        if statement := self.running.pop(tid, None):
            self._answered[tid] = statement

    def end(self, event: Event) -> Running | None:
        self._resume(event.tid)
        self._others.pop(event.tid, None)
        if event.flags & EXITED:  # Without a login, or an answer, no poll would come to prune it.
            self._marked_s.pop(event.tid, None)
            self._glimpsed.pop(event.tid, None)
        if marked := self.unnamed.pop(event.tid, None):
            super().mark(marked)  # It is in no histogram, so it must be counted, by its CPU alone.
        return super().end(event)

    def name(self, marked: Event, row: Row | None) -> Running | None:
        """Take what a poll that began after this mark shows of its thread."""
        tid, latest = marked.tid, self.unnamed.get(marked.tid)
        if latest is None or latest.started_at != marked.started_at:
            return None
        del self.unnamed[tid]
        # No session lists the threads that read a replica's acknowledgements or a group's messages.
        if not (row and row.is_client):
            self._others[tid] = latest
            return None
        # It has ended, and its thread has yet to reach the read that will show that.
        ended = not row.runs_statement
        self._row = None if ended else row
        statement, self._row = super().mark(latest), None
        if ended:
            self.answer(tid)
        elif statement:
            self.catch_up(statement)
        return None if ended else statement

    def abandon(self, tids: Collection[int]) -> None:
        """Their sessions have ended, and no event has said so."""
        for tid in tids:
            del self.running[tid]

    def note_holders(self, tids: Collection[int], at_s: float) -> None:
        """No poll shows that a transaction has written, until another waits for it."""
        for statement in filter(None, map(self.running.get, tids)):
            if statement.began_s < at_s:
                statement.writes = statement.shape.has_held_locks = True

    def glimpse(self, tid: int, row: Row, at_s: float) -> None:
        """A statement that a poll saw by chance is a sample of its shape, if it stays brief."""
        just_ended = row.digest and not row.idle_s and row.age_s < EARLY_S
        if just_ended or (row.runs_statement and row.head and not self.knows(tid)):
            self._glimpsed[tid] = row, at_s

    def sample(self, before_s: float, asleep: Collection[int]) -> None:
        """Take those glimpsed before then that have passed no mark, and cannot be about to."""
        for tid, (row, at_s) in list(self._glimpsed.items()):
            if at_s < before_s:
                del self._glimpsed[tid]
                brief = not row.runs_statement or self._marked_s.get(tid, 0.0) < at_s
                if brief and tid not in asleep and row.age_s < EARLY_S:
                    self._shapes[text_of(row).shape].add_at(EARLY_S / 2, time.monotonic(), EARLY_S)
        self._marked_s = {tid: at_s for tid, at_s in self._marked_s.items() if at_s > before_s}

    def forget(self) -> list[int]:
        for each in (self.unnamed, self._answered, self._others, self._marked_s, self._glimpsed):
            each.clear()
        return super().forget()

    def _resume(self, tid: int) -> None:
        if statement := self._answered.pop(tid, None):
            self.running[tid] = statement

    def _begin(self, session: int, event: Event) -> Running:
        row, partial = self._row, bool(event.flags & ADOPTED)
        said = text_of(row) if row else _UNKNOWN
        shape = self._shapes[said.shape] if row and (row.head or row.digest) else Shape()
        began_s = time.monotonic() - row.age_s if row and partial else event.began_s
        application = row.application if row else None
        writes = said.may_write or shape.has_held_locks
        return Running(
            session, said, shape, application, event.started_at, began_s, writes, partial=partial
        )
