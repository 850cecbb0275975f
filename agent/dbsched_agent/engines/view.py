"""A pod's work under one revision's rules and SLOs."""

import time
from collections.abc import Collection, Mapping
from functools import partial
from itertools import count
from typing import Any, Protocol, TypeVar

import numpy as np

from dbsched_agent.engines.latency import LatencyWindow, MeasuredLatency
from dbsched_agent.engines.operations import Operations, SensedLatency, late_after_s
from dbsched_agent.engines.programs import NEVER_DEMOTED, program_of
from dbsched_agent.engines.report import (
    Caller,
    Counted,
    Counts,
    EngineReport,
    Instance,
    Label,
    Labels,
)
from dbsched_agent.engines.rules import Identity, Rules
from dbsched_agent.linux.threads import PodThreads, Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database, Histogram
from dbsched_control.snapshot import DemotionLimit, Latency, Visibility

HISTOGRAM_FRESH_FOR_S = 10.0

_serials = count()


class Observer(Protocol):
    threads: PodThreads

    @property
    def visibility(self) -> Visibility: ...


class View:
    """Classes each task when it appears or changes. This base class goes by its name alone."""

    def __init__(self, engine: Observer, entry: Database) -> None:
        self.entry = entry
        self.slo_s = entry.slo.p99_s()
        self.histograms: list[tuple[Histogram, MeasuredLatency]] = []
        self.matched_rules: set[int] = set()
        """By their index in the entry, the rules that have matched since this view was made."""
        self._sources: dict[WorkClass, LatencyWindow[Any]] = {}
        self._name_rules = Rules(
            entry.rules, self.matched_rules, applies=lambda rule: not rule.needs_sessions
        )
        self.measured: dict[WorkClass, SensedLatency] = {}
        """The sources of the statement sensor, while it runs."""
        self._observer, self._serial = engine, next(_serials)
        self._threads = engine.threads
        self._revision: int | None = None
        self._table: dict[int, Label] = {}
        self._dirty: set[int] = set()
        self._cached: Labels | None = None
        self._cached_for: object = None
        self._counted: Counted | None = None
        for histogram in entry.latency:
            self._read_histogram(histogram)

    def report(self, instance: Instance) -> EngineReport:
        figures = self.latency(), instance, self.counts(), self._serial, self.stale()
        current = self._threads.by_tid, bool(self.measured)
        rules = frozenset(self.matched_rules)
        return EngineReport(
            self.labels(),
            *figures,
            rules,
            *current,
            session_id=self.session_id,
            caller_of=self.caller_of,
            counted=self._counted,
            overdue_s={each: own.overdue_s for each, own in self.measured.items() if own.overdue_s},
            waits=self._server_waits(),
        )

    def caller_of(self, tid: int) -> Caller | None:
        return None

    def session_id(self, tid: int) -> int | None:
        return thread.ns_tid if (thread := self._threads.by_tid.get(tid)) else None

    def sense(self, sensed: bool) -> None:
        """Take latency from the statement sensor, or do so no longer. A pod's histogram wins."""
        if sensed != bool(self.measured):
            self.measured = {
                each: SensedLatency(each, self.slo_s.get(each)) for each in CLASSES if sensed
            }
            own = {histogram.work_class: window for histogram, window in self.histograms}
            self._sources = {**self._estimates(), **self.measured, **own}
            self._serial = next(_serials)
            self._relabel_all()

    def count(self, operations: Operations) -> None:
        self._relabel()
        ranks = operations.ranks(self._counted_as)
        late_s = partial(late_after_s, slo_s=self.slo_s)
        self._take(operations, operations.by_class(ranks, late_s, {}))

    def labels(self) -> Labels:
        """The latest answer: the same object for as long as nothing changes."""
        self._relabel()
        visibility, blocks = self._observer.visibility, self._blocks()
        if not self._cached or (visibility, blocks) != self._cached_for:
            rows = self._table.values()
            self._cached_for = visibility, blocks
            self._cached = Labels(
                tid=np.fromiter(self._table, np.int64),
                rank=np.array([row.work_class.rank for row in rows], np.int64),
                demotion_limit=np.array([row.demotion_limit for row in rows], np.int64),
                activity=np.array([row.activity for row in rows], np.int64),
                statement_s=np.array([row.statement_s for row in rows], np.float32),
                leader=np.array([row.leader for row in rows], np.int64),
                blocks=np.array(blocks, np.int64).reshape(-1, 2),
                visibility=visibility,
            )
        return self._cached

    def latency(self) -> dict[WorkClass, Latency]:
        """Of the classes that have a fresh figure."""
        now_s = time.monotonic()
        figures = {each: source.latency(now_s) for each, source in self._sources.items()}
        return {each: figure for each, figure in figures.items() if figure}

    def counts(self) -> dict[WorkClass, Counts]:
        """Since this view was made, for each class that has a latency source."""
        return {each: source.counts for each, source in self._sources.items()}

    def stale(self) -> set[WorkClass]:
        """The classes whose latency source has failed, hangs or is yet to answer."""
        now_s = time.monotonic()
        return {each for each, source in self._sources.items() if not source.fresh(now_s)}

    def classes(self, tids: Collection[int]) -> dict[int, tuple[WorkClass, DemotionLimit]]:
        """The present class and demotion limit of those of these tasks that have a label."""
        if tids:
            self._relabel(only=tids)
        return {tid: label[:2] for tid in tids if (label := self._table.get(tid))}

    def _take(self, operations: Operations, counted: Counted) -> None:
        self._counted = counted
        for work_class, window in self.measured.items():
            window.add(operations.end_s, operations.span_s, counted.ended[work_class])

    def _estimates(self) -> Mapping[WorkClass, LatencyWindow[Any]]:
        return {}

    def _counted_as(self, tid: int) -> WorkClass | None:
        """That of a thread's operations; None if they are nobody's."""
        label = self._table.get(tid)
        return label.work_class if label else self.entry.work_class

    def _label(self, thread: Thread) -> Label | None:
        """None leaves the task with its entry's class, and fixed."""
        if not (rule := self._name_rules.match(self._identity(thread))):
            return None
        process = self._threads.by_tid.get(thread.pid, thread)
        fixed = thread.is_main or program_of(process) in NEVER_DEMOTED
        return Label(rule.work_class, DemotionLimit.FIXED if fixed else DemotionLimit.READER)

    def _server_waits(self) -> list[str]:
        return []

    def _blocks(self) -> list[tuple[int, int]]:
        return []

    def _identity(self, thread: Thread) -> Identity:
        return Identity(thread.name, self._threads.by_tid.get(thread.pid, thread).name)

    def _read_histogram(self, histogram: Histogram) -> None:
        slo_s = self.slo_s.get(histogram.work_class)
        window = MeasuredLatency(histogram.metric, slo_s, HISTOGRAM_FRESH_FOR_S)
        self.histograms.append((histogram, window))
        self._sources[histogram.work_class] = window

    def _relabel_all(self) -> None:
        self._revision = None

    def _find_dirty(self) -> None:
        """Note the threads whose labels may have changed."""
        changed = self._threads.changed_since(self._revision)
        self._dirty.update([*self._table, *self._threads.by_tid] if changed is None else changed)
        self._revision = self._threads.revision

    def _relabel(self, only: Collection[int] | None = None) -> None:
        """Bring the cache of labels up to date."""
        self._find_dirty()
        while due := list(self._dirty if only is None else self._dirty.intersection(only)):
            self._dirty.difference_update(due)
            self._label_each(due)

    def _label_each(self, tids: list[int]) -> None:
        for tid in tids:
            thread = self._threads.by_tid.get(tid)
            label = self._label(thread) if thread else None
            if label != self._table.get(tid):
                self._cached = None
                if label:
                    self._table[tid] = label
                else:
                    del self._table[tid]


AnyView = TypeVar("AnyView", bound=View)
