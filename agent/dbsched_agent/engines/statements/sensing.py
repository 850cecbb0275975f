"""One server under the statement sensor: finds its program, and passes on what is seen."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from math import inf
from typing import Generic, Protocol, TypeVar

from dbsched_agent.engines.engine import Target, log_fault
from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.report import SUSPECT, ProblemError
from dbsched_agent.engines.sensor import AFTER_FAULT_S, StatementSensor, Watch
from dbsched_agent.engines.statements.suspects import Suspects
from dbsched_agent.engines.statements.tracker import Statements
from dbsched_agent.engines.statements.view import StatementView
from dbsched_agent.linux import procfs
from dbsched_agent.linux.bpf.requests import END, MARK, MARKS, OVERDUE, SAMPLED, Binary, Event
from dbsched_agent.linux.threads import Thread
from dbsched_api.schedule_status import Problem
from dbsched_control.shapes import EARLY_S
from dbsched_control.snapshot import DemotionLimit

MOST_EVENTS_PER_S = 1500
MOST_IN_VAIN_PER_S = 100
"""Statements that pass the first mark, and end in their session's class all the same."""
RELAX_AFTER_S = 30.0

_NOBODY = Suspects()


class Owner(Protocol):
    target: Target
    demoted: set[int]
    suspects: Suspects

    @property
    def views(self) -> Collection[StatementView]: ...

    @property
    def counts_operations(self) -> bool: ...

    def signal(self) -> None: ...


class Waits(Protocol):
    """Finds who holds up urgent work, while some thread is demoted."""

    kinds: int
    """The locks for which the sensor is to tell of the next wait."""

    def begin(self, writes: bool) -> None: ...

    def ring(self, since_s: float) -> None: ...

    def close(self) -> None: ...


AnyStatements = TypeVar("AnyStatements", bound=Statements)
AnyWaits = TypeVar("AnyWaits", bound=Waits)


class FirstMark:
    """Rises while events would cost the agent too much, as among statements of a few ms each."""

    def __init__(self) -> None:
        self.cpu_s, self.events, self.in_vain = EARLY_S, 0, 0
        self._changed_s = -inf

    def update(self, now_s: float, span_s: float) -> None:
        load = max(self.events / MOST_EVENTS_PER_S, self.in_vain / MOST_IN_VAIN_PER_S) / span_s
        self.events = self.in_vain = 0
        if load > 1:
            self.cpu_s, self._changed_s = 2 * self.cpu_s, now_s
        elif load < 0.25 and now_s - self._changed_s > RELAX_AFTER_S and self.cpu_s > EARLY_S:
            self.cpu_s, self._changed_s = self.cpu_s / 2, now_s


class Sensing(ABC, Generic[AnyStatements, AnyWaits]):
    def __init__(self, engine: Owner) -> None:
        self.statements: AnyStatements | None = None
        self.lock_waits: AnyWaits | None = None
        self.problem: Problem | None = None
        self._engine, self._threads = engine, engine.target.threads
        self._watch: Watch | None = None
        self._server: Thread | None = None
        self._attaching: asyncio.Task[None] | None = None
        self._retry_s = self._ticked_s = -inf
        self._first_mark, self._brief_s = FirstMark(), inf
        self._on_time_s = 0.0
        """With no more CPU time than this a statement is slow in no class, under any revision."""
        self._marks_s: list[float] = []
        self._adoptees: list[int] = []
        self._asked: object = None
        self._lifted: set[int] = set()
        """The threads that would be demoted if they were not suspects."""

    def tick(self, container: str | None) -> None:
        """`container` is the server's, if a login has shown that."""
        now_s, known = time.monotonic(), self._server
        current = known and self._threads.by_tid.get(known.tid)
        if known and not (current and current.start_ticks == known.start_ticks):
            self.close()
            self.problem, self._retry_s = None, -inf
        if not (self._watch or self._attaching) and now_s >= self._retry_s:
            self._server = self._server or self._find_server(container)
            if self._server and (sensor := self._engine.target.sensor):
                self._attaching = asyncio.create_task(self._attach(sensor, self._server))
        for view in self._engine.views:
            view.follow(self.statements)
        if self._watch and self.statements:
            self._first_mark.in_vain = self.statements.settle(self._brief_s, self._on_time_s)
            self._first_mark.update(now_s, max(now_s - self._ticked_s, 0.5))
            self._set_marks()
        self._ticked_s = now_s

    def watch_locks(self) -> None:
        """After the engine has been told which threads a plan demotes."""
        known = self._lifted | self._engine.suspects.tids
        self._lifted = {tid for tid in known if self._is_suspect(tid)}
        self._engine.demoted |= self._lifted
        if self.lock_waits and self._engine.demoted:
            self.lock_waits.begin(self._any_writer_demoted())

    def suspect(self, suspects: Suspects) -> None:
        """Lift these, and let the former suspects yield again."""
        engine = self._engine
        before, engine.suspects = engine.suspects, suspects
        if suspects != before:
            running = self.statements.running if self.statements else {}
            same_kinds = suspects.up_to is before.up_to
            tids = engine.demoted & (suspects.tids ^ before.tids) if same_kinds else engine.demoted
            if DemotionLimit.READER not in (suspects.up_to, before.up_to):
                readers = {tid for tid, each in running.items() if not each.writes}
                tids = tids - (readers - suspects.tids - before.tids)
            self._restate(list(tids), time.monotonic(), writes=False)

    def close(self) -> None:
        for part in (self._watch, self.lock_waits):
            if part:
                part.close()
        self._watch = self.lock_waits = self.statements = self._server = self._asked = None
        self._engine.suspects, self._lifted = Suspects(), set()
        for view in self._engine.views:
            view.follow(None)

    def on_event(self, event: Event) -> None:
        statements = self.statements
        assert statements
        self._first_mark.events += not event.flags & SAMPLED
        if event.kind == MARK:
            if (statement := statements.mark(event)) and not statement.sampled:
                self._restate(statement.threads, event.at_ns / 1e9, statement.writes)
        elif event.kind == END:
            if (statement := statements.end(event)) and not statement.sampled:
                self._restate((event.tid,), event.at_ns / 1e9, writes=True)
        elif self.lock_waits:
            self._asked = None
            self.lock_waits.ring(-inf if event.flags & OVERDUE else event.at_ns / 1e9)

    def on_operations(self, operations: Operations | None) -> None:
        assert self.statements
        for view in self._engine.views:
            if operations and self._engine.counts_operations:
                view.count(operations)
        self.statements.start_afresh()

    def on_lost_events(self) -> None:
        if self.statements:
            self._restate(self.statements.forget(), time.monotonic(), writes=True)

    def on_fault(self, error: Exception) -> None:
        log_fault(error)
        self.close()
        self._retry_s = time.monotonic() + AFTER_FAULT_S
        message = f"Following statements failed with {type(error).__name__}. Please report the log."
        self.problem = Problem(reason="EngineFault", message=message)
        self._engine.target.on_change()

    @abstractmethod
    def _find_server(self, container: str | None) -> Thread | None:
        """The process that lives for as long as the server does."""

    @abstractmethod
    def _binary_of(self, pid: int) -> Binary:
        """Called on a thread. Raises `ProblemError`, or one of `procfs.GONE`."""

    @abstractmethod
    def _follow(self, watch: Watch, container: str) -> tuple[AnyStatements, AnyWaits]: ...

    async def _attach(self, sensor: StatementSensor, server: Thread) -> None:
        """The sensor loads and the program is read, each on a thread. `close` may come between."""
        try:
            if not await sensor.loaded():
                return
            binary = await asyncio.to_thread(self._binary_of, server.pid)
            if self._server is server and sensor.ready():
                self._watch = sensor.watch(self._threads.cgroups[server.container], binary, self)
                self.statements, self.lock_waits = self._follow(self._watch, server.container)
                self.problem = None
                for view in self._engine.views:
                    view.follow(self.statements)
                self._set_marks()
        except ProblemError as error:
            self.problem, self._retry_s = error.problem, time.monotonic() + (error.retry_s or 0.0)
        except (KeyError, *procfs.GONE):
            self._server = None
        except Exception as error:
            self.on_fault(error)
        finally:
            self._attaching = None

    def _any_writer_demoted(self) -> bool:
        demoted, running = self._engine.demoted, self.statements.running if self.statements else {}
        if self._lifted or any(running[tid].writes for tid in demoted & running.keys()):
            return True
        sessions = demoted - running.keys()
        classes = (each for view in self._engine.views for each in view.classes(sessions).values())
        return any(limit is DemotionLimit.WRITER for _, limit in classes)

    def _set_marks(self) -> None:
        views, first_s = self._engine.views, self._first_mark.cpu_s
        self._brief_s = min((view.judge.brief_s for view in views), default=inf)
        self._on_time_s = min((min(view.judge.marks_s) for view in views), default=0.0)
        later_s = {each for view in views for each in view.judge.marks_s if each > first_s}
        self._marks_s = [first_s, *sorted(later_s)][:MARKS]
        self._ask()

    def _ask(self) -> None:
        asked = self._marks_s, self.lock_waits.kinds if self.lock_waits else 0, self._adoptees
        if self._watch and asked != self._asked:
            self._asked = asked
            self._watch.ask(*asked)

    def _restate(self, tids: Iterable[int], at_s: float, writes: bool) -> None:
        engine = self._engine
        for tid in tids:
            if not (engine.target.on_statement(tid, at_s) and self.lock_waits):
                engine.demoted.discard(tid)
                self._lifted.discard(tid)
                continue
            engine.demoted.add(tid)
            self.lock_waits.begin(writes)
            if engine.suspects != _NOBODY and self._is_suspect(tid):
                self._lifted.add(tid)
            else:
                self._lifted.discard(tid)

    def _is_suspect(self, tid: int) -> bool:
        return any(view.work_of(tid) is SUSPECT for view in self._engine.views)
