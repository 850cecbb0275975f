"""A ClickHouse pod under one revision's rules: merges by thread name, queries by who runs them."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dbsched_agent.engines.clickhouse.queries import Finished, Running
from dbsched_agent.engines.clickhouse.tracker import Query
from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.engine import RECHECK_S
from dbsched_agent.engines.latency import MeasuredLatency
from dbsched_agent.engines.report import Caller, EngineReport, Instance, Label, SlowStatement
from dbsched_agent.engines.rules import Identity, Rules, why_classed
from dbsched_agent.engines.view import Observer, View
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database, Rule, SlowStatements
from dbsched_control.plan import Work
from dbsched_control.signals.groups import RANKS
from dbsched_control.snapshot import Activity, DemotionLimit, Statement, Statements

LOG_FRESH_FOR_S = 20.0
SETTLED_S = 1.0
"""The threads of a younger query would be serving another by the time they were demoted."""

_MERGE_THREADS = ("MergeMutate", "Move")
_NEVER_DEMOTED = (
    *("ZooKeeper", "Keeper", "nuraft", "Fetch", "BgSchPool", "IntersrvHandler"),
    *("ThreadPool", "clickhouse-serv"),
)
"""Coordination and replication; the main thread, and idle ones that any job may pick up."""
_SERVICES = (
    *("VFSRead", "VFSWrite", "LoadMarks", "IoUring", "AsyncInsertQue", "UpdQueue"),
    *("ExternalLoader", "DictReload", "DDLWorker", "BackupCoord", "RestoreCoord", "Bg", "Common"),
    *("SystemLogFlush", "AsyncLog", "AsyncMetrics", "MemoryWorker", "Kafka", "PrometheusHndlr"),
)
"""They work for many queries at once, or for the server. Any other thread of a query is its own."""


class _Text(NamedTuple):
    shape: str
    tags: Mapping[str, str] = {}


class ClickHouseView(View):
    def __init__(self, engine: Observer, entry: Database, connected: bool) -> None:
        super().__init__(engine, entry)
        self._query_rules = Rules(
            entry.rules,
            self.matched_rules,
            applies=lambda rule: not (rule.thread_name or rule.process_name),
        )
        yields = connected and entry.slow_statements is SlowStatements.YIELD
        self.ordered = {each for each in self.slo_s if yields and not each.latency_bound}
        """The classes whose queries may be put in order."""
        self._running: dict[int, Label] = {}
        self._teams: dict[int, tuple[Query, tuple[int, ...]]] = {}
        """The queries that may have a place, by their first busy thread, each with its others."""
        self._work: dict[int, Work | None] = {}
        self._polled_s = 0.0
        self._merges_protected = False
        self._windows = {
            each: MeasuredLatency("system.query_log", self.slo_s.get(each), LOG_FRESH_FOR_S)
            for each in CLASSES
            if connected and each not in self._sources
        }
        self._sources |= self._windows

    def take_running(self, queries: Sequence[Query]) -> set[int]:
        """The queries that run now, oldest first. Returns the threads whose work has changed."""
        self._dirty.update(self._running)
        self._running, self._teams, self._polled_s = {}, {}, time.monotonic()
        labels = [self._label_of(query) for query in queries]
        for query, label in zip(queries, labels, strict=True):
            for tid in query.tids:
                # One that has served several has most likely left the older, but may now be
                # serving the most urgent.
                if label.work_class.rank <= self._running.get(tid, label).work_class.rank:
                    self._running[tid] = label
        for query, label in zip(queries, labels, strict=True):
            if label.demotion_limit and label.work_class in self.ordered:
                self._form_team(query, label)
        self._dirty.update(self._running)
        before, self._work = self._work, {tid: self.work_of(tid) for tid in self._running}
        return {tid for tid, _ in before.items() ^ self._work.items()}

    def work_of(self, tid: int, ordered: Container[int] = RANKS) -> Work | None:
        thread = self._threads.by_tid.get(tid)
        if not (label := thread and self._label(thread)):
            return None
        rank, in_team = label.work_class.rank, tid in self._teams or label.leader >= 0
        return Work(rank, label.demotion_limit, in_team and rank in ordered)

    def running(self) -> dict[int, Statement]:
        found, since_s = {}, time.monotonic() - self._polled_s
        for tid, ((row, shape, *_), others) in self._teams.items():
            label = self._running[tid]
            times_s = row.cpu_s, row.elapsed_s + since_s, shape.expected_s
            found[tid] = Statement(
                label.work_class.rank, label.demotion_limit, *times_s, shape.spread, others, False
            )
        return found

    def caller_of(self, tid: int) -> Caller | None:
        if tid not in self._teams:
            return None
        row = self._teams[tid][0].row
        return Caller(row.user, row.application, str(row.shape))

    def report(self, instance: Instance) -> EngineReport:
        report = super().report(instance)
        if not self.ordered:
            return report
        running = self.running()
        slow = [
            SlowStatement(tid, CLASSES[each.rank], each.cpu_s, each.age_s, self._cause(tid))
            for tid, each in running.items()
        ]
        return report._replace(
            statements=Statements(0.0, running),
            work_of=self.work_of,
            running=self.running,
            slow=slow,
        )

    def protect_merges(self, protected: bool) -> None:
        if protected != self._merges_protected:
            self._merges_protected = protected
            self._relabel_all()

    def take_finished(self, groups: Iterable[Finished], end_s: float, span_s: float) -> None:
        by_class = defaultdict(list)
        for group in groups:
            # The log rounds down to whole milliseconds.
            by_class[self._class_of(group)].append((group.duration_s or 0.0005, group.queries))
        for work_class, window in self._windows.items():
            columns = np.array(by_class[work_class], float).reshape(-1, 2).T
            window.add(end_s, span_s, Distribution(*columns))

    def _rule_for(self, query: Running | Finished) -> Rule | None:
        who = Identity("", "", query.user, query.database, query.application)
        return self._query_rules.match(who, query.cpu_s, _Text(str(query.shape)))

    def _class_of(self, query: Running | Finished) -> WorkClass:
        rule = self._rule_for(query)
        return rule.work_class if rule else self.entry.work_class

    def _cause(self, tid: int) -> str:
        return why_classed(self.entry, self._rule_for(self._teams[tid][0].row))

    def _label_of(self, query: Query) -> Label:
        work_class, age_s = self._class_of(query.row), query.row.elapsed_s
        settled = age_s >= SETTLED_S
        if work_class in self.ordered:
            # A second is too much of an SLO to wait, and here the next poll is soon.
            settled |= age_s >= RECHECK_S or query.shape.expected_s >= RECHECK_S
        limit = DemotionLimit.WRITER if settled else DemotionLimit.FIXED
        return Label(work_class, limit, Activity.ACTIVE, age_s)

    def _form_team(self, query: Query, label: Label) -> None:
        """Of those of its busy threads that no other query, and no name, has a claim to."""
        threads = filter(None, map(self._threads.by_tid.get, sorted(query.busy)))
        if team := [thread.tid for thread in threads if self._label(thread) is label]:
            first, *others = team
            self._teams[first] = query, tuple(others)
            self._running |= dict.fromkeys(others, label._replace(leader=first))

    def _label(self, thread: Thread) -> Label | None:
        if thread.name.startswith(_NEVER_DEMOTED):
            return None
        merges = thread.name.startswith(_MERGE_THREADS)
        if merges and self._merges_protected:
            return Label(WorkClass.BACKGROUND, DemotionLimit.FIXED)
        if by_name := super()._label(thread):
            return Label(by_name.work_class, min(by_name.demotion_limit, DemotionLimit.WRITER))
        if merges:
            return Label(WorkClass.BACKGROUND, DemotionLimit.WRITER)
        return None if thread.name.startswith(_SERVICES) else self._running.get(thread.tid)
