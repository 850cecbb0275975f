"""A ClickHouse pod under one revision's rules: merges by thread name, queries by who runs them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from dbsched_agent.engines.clickhouse.queries import Finished, Running
from dbsched_agent.engines.latency import Distribution, MeasuredLatency
from dbsched_agent.engines.report import Label
from dbsched_agent.engines.rules import Identity, Rules
from dbsched_agent.engines.view import Observer, View
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.database import Database
from dbsched_control.snapshot import Activity, DemotionLimit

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


class ClickHouseView(View):
    def __init__(self, engine: Observer, entry: Database, connected: bool) -> None:
        super().__init__(engine, entry)
        self._query_rules = Rules(
            entry.rules,
            self.matched_rules,
            applies=lambda rule: not (rule.thread_name or rule.process_name),
        )
        self._running: dict[int, Label] = {}
        self._merges_protected = False
        self._windows = {
            each: MeasuredLatency("system.query_log", self.slo_s.get(each), LOG_FRESH_FOR_S)
            for each in CLASSES
            if connected and each not in self._sources
        }
        self._sources |= self._windows

    def take_running(self, queries: Iterable[tuple[Running, list[int]]]) -> None:
        """The queries that run now, oldest first, each with its threads' host tids."""
        self._dirty.update(self._running)
        self._running = {}
        for query, tids in queries:
            limit = DemotionLimit.WRITER if query.elapsed_s >= SETTLED_S else DemotionLimit.FIXED
            label = Label(self._class_of(query), limit, Activity.ACTIVE, query.elapsed_s)
            for tid in tids:
                # A thread that has served several may now be serving the most urgent.
                other = self._running.get(tid)
                if not other or label.work_class.rank < other.work_class.rank:
                    self._running[tid] = label
        self._dirty.update(self._running)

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

    def _class_of(self, query: Running | Finished) -> WorkClass:
        who = Identity("", "", query.user, query.database, query.application)
        rule = self._query_rules.match(who, query.cpu_s)
        return rule.work_class if rule else self.entry.work_class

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
