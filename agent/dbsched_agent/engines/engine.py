"""The interface of every engine. As it stands it is the generic one, which sees only names."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np

from dbsched_agent.engines.findings import Counts, Instance, Label, Labels, Problem
from dbsched_agent.engines.ledger import Ledger
from dbsched_agent.engines.rules import Identity, first_match
from dbsched_agent.node.threads import PodThreads, Thread
from dbsched_api.classes import WorkClass
from dbsched_api.database import Database
from dbsched_control.snapshot import Latency, Sight, Standing


@dataclass(frozen=True, slots=True)
class Target:
    """A pod to observe. When its `engine`, `connection` or address changes, open another."""

    entry: Database
    host: str
    """The pod's IP: the only address that an engine connects to."""
    threads: PodThreads
    read_secret: Callable[[str], Mapping[str, bytes] | None]
    """A Secret's present keys, or None if it does not exist. Called about once a second."""
    on_change: Callable[[], None] = lambda: None
    """Called, while any task is demoted, when waits, classes, standings or sight have changed."""


class Engine:
    """Observes one pod in the background. No method waits for the database, except `close`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.threads = target.threads
        self.demoted: frozenset[int] = frozenset()
        self._views: WeakSet[View] = WeakSet()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def sight(self) -> Sight:
        return Sight.NAMES

    @property
    def instance(self) -> Instance:
        return Instance()

    @property
    def problem(self) -> Problem | None:
        return None

    def view(self, entry: Database) -> "View":
        """This pod under one revision's rules and SLOs. Keep it: it counts while it is held."""
        view = self._new_view(entry)
        self._views.add(view)
        return view

    def watch(self, demoted: Collection[int]) -> None:
        """Name the tasks that are demoted now. While there are any, the engine polls fast."""
        self.demoted = frozenset(demoted)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _new_view(self, entry: Database) -> "View":
        return View(self, entry)


class View:
    """Classes a pod's tasks, each when it appears or changes, and keeps each class's latency."""

    def __init__(self, engine: Engine, entry: Database) -> None:
        self.entry = entry
        self._engine = engine
        self._threads = engine.threads
        self._revision: int | None = None
        self._table: dict[int, Label] = {}
        self._dirty: set[int] = set()
        self._blocks: list[tuple[int, int]] = []
        self._cached: Labels | None = None
        self._ledgers: dict[WorkClass, Ledger] = {}

    def labels(self) -> Labels:
        """The latest answer: the same object for as long as nothing changes."""
        self._relabel()
        sight = self._engine.sight
        if self._cached is None or self._cached.sight != sight:
            rows = self._table.values()
            self._cached = Labels(
                tid=np.fromiter(self._table, np.int64),
                rank=np.array([row.work_class.rank for row in rows], np.int64),
                standing=np.array([row.standing for row in rows], np.int64),
                activity=np.array([row.activity for row in rows], np.int64),
                statement_s=np.array([row.statement_s for row in rows], np.float32),
                leader=np.array([row.leader for row in rows], np.int64),
                blocks=np.array(self._blocks, np.int64).reshape(-1, 2),
                sight=sight,
            )
        return self._cached

    def latency(self) -> dict[WorkClass, Latency]:
        """Of the classes that have a fresh figure."""
        now_s = time.monotonic()
        figures = {each: ledger.latency(now_s) for each, ledger in self._ledgers.items()}
        return {each: figure for each, figure in figures.items() if figure}

    def counts(self) -> dict[WorkClass, Counts]:
        """Since this view was made, for each class that has a latency source."""
        return {each: ledger.counts for each, ledger in self._ledgers.items()}

    def stale(self) -> set[WorkClass]:
        """The classes whose latency source has failed, hangs or is yet to answer."""
        now_s = time.monotonic()
        return {each for each, ledger in self._ledgers.items() if not ledger.fresh(now_s)}

    def _label(self, thread: Thread) -> Label | None:
        """What an engine overrides. None leaves the task with its entry's class, and fixed."""
        if not (rule := first_match(self.entry.rules, self._identity(thread))):
            return None
        return Label(rule.work_class, Standing.FIXED if thread.is_main else Standing.READER)

    def _identity(self, thread: Thread) -> Identity:
        return Identity(thread.name, self._threads.by_tid.get(thread.pid, thread).name)

    def _relabel(self) -> None:
        changed: Iterable[int] | None = None
        if self._revision is not None:
            changed = self._threads.changed_since(self._revision)
        self._revision = self._threads.revision
        self._dirty.update([*self._table, *self._threads.by_tid] if changed is None else changed)
        dirty, self._dirty = self._dirty, set()
        for tid in dirty:
            thread = self._threads.by_tid.get(tid)
            label = self._label(thread) if thread else None
            if label != self._table.get(tid):
                self._cached = None
                if label:
                    self._table[tid] = label
                else:
                    del self._table[tid]
