"""The statements that the sensor has told of. None of it depends on rules, so views share it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from dbsched_agent.engines.statements.text import Text
from dbsched_agent.linux.bpf.requests import COMMITTED, EXITED, HAS_XID, SAMPLED, Event
from dbsched_agent.linux.threads import PodThreads
from dbsched_control.shapes import Shape, Shapes


@dataclass(slots=True, eq=False)
class Running:
    """One statement, on its session's thread and on its parallel workers."""

    session: int
    text: Text
    shape: Shape
    application: str | None
    started_at: int
    """As its events have it."""
    began_s: float
    writes: bool
    """It may, or its transaction has."""
    has_xid: bool = False
    """Its transaction has."""
    sampled: bool = True
    """It was told of only as a sample, and has passed no mark."""
    alone: bool = False
    """All of the request's CPU time is its own, which in a pipeline it need not be."""
    partial: bool = False
    """It began before the sensor came. By what is left of it, a report could pass as fast."""
    cpu_s: float = 0.0
    most_workers: int = 0
    threads: dict[int, tuple[float, float]] = field(default_factory=dict)
    """For each thread now at work on it: the CPU time that it had had before, and has since."""

    def charge(self, tid: int, so_far_s: float) -> None:
        before_s, charged_s = self.threads[tid]
        if so_far_s > charged_s:
            self.cpu_s += so_far_s - charged_s
            self.threads[tid] = before_s, so_far_s


class Ended(NamedTuple):
    """A transaction with a statement that was told of, and so is in no histogram."""

    heaviest: Running
    event: Event


class Statements(ABC):
    def __init__(self, threads: PodThreads, container: str) -> None:
        self.running: dict[int, Running] = {}
        """By the tid of each thread that works on one."""
        self.heaviest: dict[int, Running] = {}
        """By session: the ended statement of its open transaction that used most CPU."""
        self.ended: list[Ended] = []
        """Since the last tick, like the next."""
        self.workers_s: dict[int, float] = {}
        """By session: the CPU time of its parallel workers that have ended."""
        self._threads, self._container, self._shapes = threads, container, Shapes()
        self._met: set[int] = set()
        self._finished: list[Running] = []
        self._exited: list[int] = []

    def mark(self, event: Event) -> Running | None:
        """A statement has got this far. None if its thread has ended since. It still counts."""
        tid, flags, lives = event.tid, event.flags, self._meet(event.tid)
        statement = self.running.get(tid)
        if statement is None or statement.started_at != event.started_at:
            if (session := self._session_of(event)) is None:
                return None
            statement = self.running.get(session) if session != tid else None
            statement = self.running[tid] = statement or self._begin(session, event)
            before_s = (event.thread_cpu_ns - event.statement_cpu_ns) / 1e9
            statement.threads.setdefault(tid, (before_s, 0.0))
            workers = len(statement.threads) - (session in statement.threads)
            statement.most_workers = max(statement.most_workers, workers)
        else:
            statement.alone = True
        statement.charge(tid, event.statement_cpu_ns / 1e9)
        statement.has_xid |= bool(flags & HAS_XID)
        statement.writes |= statement.has_xid
        statement.sampled &= bool(flags & SAMPLED)
        return statement if lives else None

    def end(self, event: Event) -> Running | None:
        """A thread's part in a statement is over, and perhaps its transaction."""
        tid, statement = event.tid, self.running.pop(event.tid, None)
        if statement:
            statement.charge(tid, event.statement_cpu_ns / 1e9)
            del statement.threads[tid]
            if statement.session != tid:
                used_s = self.workers_s.get(statement.session, 0.0)
                self.workers_s[statement.session] = used_s + event.statement_cpu_ns / 1e9
            elif not event.flags & EXITED:
                statement.alone |= statement.started_at == event.started_at
                self._finished.append(statement)
                if statement.cpu_s >= self.heaviest.get(tid, statement).cpu_s:
                    self.heaviest[tid] = statement
        if event.flags & EXITED:
            self.heaviest.pop(tid, None)
            self._exited.append(tid)
        elif event.flags & COMMITTED and (heaviest := self.heaviest.pop(tid, None)):
            self.ended.append(Ended(heaviest, event))
        return statement

    def settle(self, brief_s: float, on_time_s: float) -> int:
        """Each tick, do what no event need wait for. Returns how many passed a mark in vain."""
        for statement in self.running.values():
            self.catch_up(statement)
        finished, self._finished, now_s = self._finished, [], time.monotonic()
        for statement in finished:
            if not statement.partial and (statement.alone or statement.cpu_s <= brief_s):
                statement.shape.add_at(statement.cpu_s, now_s, on_time_s)
        return sum(each.cpu_s <= brief_s and not each.sampled for each in finished)

    def start_afresh(self) -> None:
        """Once every view has counted the tick."""
        for tid in self._met.intersection(self._exited):
            self._met.discard(tid)
            self._threads.drop(tid)
        self.ended, self.workers_s, self._exited = [], {}, []

    def forget(self) -> list[int]:
        """After events were lost, any of these may have ended. Returns their threads."""
        tids = list(self.running)
        self.running.clear()
        self.heaviest.clear()
        self._exited += [tid for tid in self._met if self._threads.cpu_s(tid) is None]
        return tids

    def catch_up(self, statement: Running) -> None:
        """Between its events, only its threads' clocks show how far it has got."""
        for tid, (before_s, _) in statement.threads.items():
            statement.charge(tid, (self._cpu_s(tid) or 0.0) - before_s)

    @abstractmethod
    def _begin(self, session: int, event: Event) -> Running: ...

    def _meet(self, tid: int) -> bool:
        """Whether the thread still exists. It may be too new for the agent to have listed it."""
        if tid not in self._threads.by_tid and self._threads.meet(tid, self._container):
            self._met.add(tid)
        return tid in self._threads.by_tid

    def _session_of(self, event: Event) -> int | None:
        """The thread of the client that the event's thread works for."""
        return event.tid

    def _cpu_s(self, tid: int) -> float | None:
        return self._threads.cpu_s(tid)
