"""Joins what the kernel shows of threads with what engines say of them, as a snapshot's table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dbsched_agent.engines.report import Labels
from dbsched_agent.sensors.table import Table, find
from dbsched_control.snapshot import Activity, DemotionLimit, Floats, Ints, Tasks


class Place(NamedTuple):
    """One container of the snapshot."""

    slot: int
    rank: int
    """Of the threads that its engine does not class."""
    memory_bytes: float


class Frame:
    """The columns that change only when threads or containers come and go."""

    def __init__(self, table: Table, places: Sequence[Place], slot_count: int) -> None:
        self.version, self.places = table.version, places
        by_slot = np.full(slot_count, -1, np.int64)
        by_slot[[place.slot for place in places]] = range(len(places))
        container = by_slot[table.slot]
        self.rows: Ints = (container >= 0).nonzero()[0]
        self.tid: Ints = table.tid[self.rows]
        self.container: Ints = container[self.rows]
        self.parent = find(self.tid, table.parent_tid[self.rows])
        self.rank: Ints = np.array([place.rank for place in places], np.int64)[self.container]
        memory_bytes = np.array([place.memory_bytes for place in places], np.float32)
        self.memory_bytes: Floats = memory_bytes[self.container]
        self._labels: Sequence[Labels] | None = None
        self._labelled: tuple[dict[str, np.ndarray], Ints, Ints]

    def tasks(self, table: Table, labels: Sequence[Labels]) -> tuple[Tasks, Ints]:
        """The table of tasks, and the lock waits between its rows."""
        last = self._labels
        if last is None or list(map(id, last)) != list(map(id, labels)):
            self._labels, self._labelled = labels, self._scatter(labels)
        columns, blocks, engaged = self._labelled
        table.engaged[engaged] = True
        rows = self.rows
        tasks = Tasks(
            tid=self.tid,
            container=self.container,
            parent=self.parent,
            usage_cores=table.usage_cores[rows],
            wait_cores=table.wait_cores[rows],
            wakeups_per_s=table.wakeups_per_s[rows],
            memory_share=table.resident_bytes[rows] / self.memory_bytes,
            io_bytes_per_s=table.io_bytes_per_s[rows],
            **columns,
        )
        return tasks, blocks

    def _scatter(self, labels: Sequence[Labels]) -> tuple[dict[str, np.ndarray], Ints, Ints]:
        count = len(self.tid)
        columns: dict[str, np.ndarray] = {
            "rank": self.rank.copy(),
            "demotion_limit": np.full(count, DemotionLimit.FIXED, np.int64),
            "activity": np.full(count, Activity.UNKNOWN, np.int64),
            "statement_s": np.full(count, np.nan, np.float32),
            "leader": np.full(count, -1, np.int64),
        }
        blocks = np.empty((0, 2), np.int64)
        if labels:
            rows = find(self.tid, np.concatenate([each.tid for each in labels]))
            present = rows >= 0
            rows = rows[present]
            for name, column in columns.items():
                column[rows] = np.concatenate([getattr(each, name) for each in labels])[present]
            workers = (columns["leader"] >= 0).nonzero()[0]
            columns["leader"][workers] = find(self.tid, columns["leader"][workers])
            blocks = find(self.tid, np.concatenate([each.blocks for each in labels]))
            blocks = blocks[(blocks >= 0).all(axis=1)]
        return columns, blocks, self.rows[columns["activity"] > Activity.IDLE]
