"""One MySQL under the statement sensor, which calls for a poll whenever it has a question."""

import time
from collections.abc import Callable, Mapping

from dbsched_agent.engines.mysql.queries import Row
from dbsched_agent.engines.mysql.sessions import PROGRAMS
from dbsched_agent.engines.mysql.statements import MysqlStatements
from dbsched_agent.engines.sensor import Watch
from dbsched_agent.engines.statements.sensing import Owner, Sensing
from dbsched_agent.engines.statements.suspects import LONG_S
from dbsched_agent.linux.bpf.requests import ANSWER, MARK, MYSQL, Binary, Event
from dbsched_agent.linux.threads import Thread

ADOPT_AFTER_S = 1.0
SURELY_MARKED_AFTER_S = 0.4
"""By then a statement that was awake has had the CPU time for a mark, or has ended."""


class Alarm:
    """While some thread is demoted, the sensor tells of the next long wait of one that is not."""

    def __init__(self, ask: Callable[[], None], poll_now: Callable[[], None]) -> None:
        self.kinds, self._ask, self._poll_now = 0, ask, poll_now

    def begin(self, writes: bool) -> None:
        self.kinds = 1
        self._ask()

    def ring(self, since_s: float) -> None:
        self.kinds = 0
        self._poll_now()

    def close(self) -> None:
        self.kinds = 0


class MysqlSensing(Sensing[MysqlStatements, Alarm]):
    def __init__(self, engine: Owner, poll_now: Callable[[], None]) -> None:
        super().__init__(engine)
        self._poll_now = poll_now

    def marks(self) -> list[Event]:
        """Of the statements that are yet to be named."""
        return list(self.statements.unnamed.values()) if self.statements else []

    def asleep(self, for_s: float = LONG_S) -> set[int]:
        """The threads that have slept this long in a request."""
        since_ns = time.monotonic_ns() - for_s * 1e9
        waits = self._watch.lock_waits() if self._watch else ()
        return {each.tid for each in waits if each.since_ns < since_ns}

    def answers(self, marks: list[Event], rows: Mapping[int, Row]) -> None:
        """Of the poll that followed `marks`. Rows are by the host's ids for their threads."""
        if self._watch:
            self._watch.drain()  # A statement may have ended before the poll saw its thread.
        if not (self.statements and self.lock_waits):
            return
        for event in marks:
            if statement := self.statements.name(event, rows.get(event.tid)):
                self._restate(statement.threads, event.at_ns / 1e9, writes=True)
        if self._engine.demoted:
            self.lock_waits.begin(writes=True)

    def reconcile(self, rows: Mapping[int, Row], asleep: set[int], sent_s: float) -> None:
        """With all the sessions at work, after `answers`."""
        if not (statements := self.statements):
            return
        ended = [
            tid
            for tid, each in statements.running.items()
            if each.began_s < sent_s and not (tid in rows and rows[tid].runs_statement)
        ]
        statements.abandon(ended)
        self._restate(ended, sent_s, writes=True)
        statements.sample(sent_s - SURELY_MARKED_AFTER_S, asleep)
        for tid, row in rows.items():
            statements.glimpse(tid, row, sent_s)
        old = (tid for tid, row in rows.items() if row.runs_statement and row.age_s > ADOPT_AFTER_S)
        self._adoptees = [tid for tid in old if not (statements.knows(tid) or rows[tid].paused)]
        self._ask()

    def on_event(self, event: Event) -> None:
        assert self.statements
        if event.kind == ANSWER:
            self.statements.answer(event.tid)
            self._restate((event.tid,), event.at_ns / 1e9, writes=True)
            return
        super().on_event(event)
        if event.kind == MARK and event.tid in self.statements.unnamed:
            self._poll_now()

    def _find_server(self, container: str | None) -> Thread | None:
        processes = (each for each in self._threads.by_tid.values() if each.tid == each.pid)
        servers = (each for each in processes if each.name in PROGRAMS)
        return next((each for each in servers if container in (None, each.container)), None)

    def _binary_of(self, pid: int) -> Binary:
        return Binary(MYSQL)

    def _follow(self, watch: Watch, container: str) -> tuple[MysqlStatements, Alarm]:
        return MysqlStatements(self._threads, container), Alarm(self._ask, self._poll_now)
