"""Every managed thread as a row of numpy columns, kept from tick to tick."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from dbsched_control.snapshot import Bools, Floats, Ints

Times = NDArray[np.float64]


class Table:
    """Rows are in ascending order of `tid`. A rate is NaN until it has been measured."""

    tid: Ints
    slot: Ints
    """Its container's place in the tracker."""
    known: Bools
    """It has been identified, and its pod's `PodThreads` has it."""
    parent_tid: Ints
    engaged: Bools
    """Since the last tick, its engine has said that it is at work."""

    read_s: Times
    run_ns: Ints
    wait_ns: Ints
    slices: Ints
    usage_cores: Floats
    wait_cores: Floats
    wakeups_per_s: Floats
    runnable: Bools
    """It was, when its state was last looked at."""
    probed_s: Times

    detailed_s: Times
    detailed_ns: Ints
    """The sum of `run_ns` and `wait_ns` when its name, memory and I/O were last read."""
    resident_bytes: Floats
    io_bytes: Times
    io_bytes_per_s: Floats

    def __init__(self) -> None:
        self.version = 0
        """Grows whenever rows come or go, or learn their parents."""
        for name, column in _blank(0).items():
            setattr(self, name, column)

    def __len__(self) -> int:
        return len(self.tid)

    def update(self, gone: Collection[int], tids: Sequence[int], slots: Sequence[int]) -> None:
        """Take out some rows and put in others."""
        kept = np.ones(len(self), np.bool_)
        kept[self.rows(gone)] = False
        new = _blank(len(tids))
        new["tid"][:], new["slot"][:] = tids, slots
        sources = np.concatenate([kept.nonzero()[0], len(self) + np.arange(len(tids))])
        order = sources[np.concatenate([self.tid[kept], new["tid"]]).argsort(kind="stable")]
        for name, column in new.items():
            setattr(self, name, np.concatenate([getattr(self, name), column])[order])
        self.version += 1

    def rows(self, tids: Collection[int]) -> Ints:
        """Those of the threads that are in the table."""
        rows = find(self.tid, np.fromiter(tids, np.int64, len(tids)))
        return rows[rows >= 0]


def find(ascending: Ints, tids: Ints) -> Ints:
    """Where each tid is in a sorted column, or -1."""
    if not len(ascending):
        return np.full(tids.shape, -1, np.int64)
    rows = np.minimum(ascending.searchsorted(tids), len(ascending) - 1)
    return np.where(ascending[rows] == tids, rows, -1)


def least(rows: Ints, keys: NDArray[np.generic], count: int) -> Ints:
    """At most `count` of these rows: those for which a column is least."""
    return rows if len(rows) <= count else rows[keys[rows].argpartition(count)[:count]]


_BLANKS = {
    Ints: np.int64(-1),
    Bools: np.False_,
    Floats: np.float32("nan"),
    Times: np.float64("-inf"),
}


def _blank(count: int) -> dict[str, NDArray[np.generic]]:
    return {name: np.full(count, _BLANKS[kind]) for name, kind in Table.__annotations__.items()}
