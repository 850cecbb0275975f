"""Each thread's CPU time and run-queue wait, read in a stagger.

Threads that matter are read every tick: the busy, those that an engine says are at work, and those
that we have changed. The rest take turns. A quiet thread that turns busy is found in the same
tick, because its container then uses more than its threads are known to.
"""

import math
from collections.abc import Collection

import numpy as np

from dbsched_agent.linux import procfs
from dbsched_agent.sensors.table import least
from dbsched_agent.sensors.thread_tracker import MOST_KEPT_OPEN, ThreadTracker
from dbsched_control.snapshot import Bools, Ints

BUSY_CORES = 0.002
WATCHED_PER_TICK = 1024
QUIET_PER_TICK = 256
SCANNED_PER_TICK = 2048
UNEXPLAINED_CORES = 0.05
UNEXPLAINED_SHARE = 0.1
SCAN_EVERY_S = 5.0
"""Processes too brief to be seen leave usage unexplained for good, so scans need a pause."""
PROBED_PER_TICK = 128
FEW_SLICES = 4


def sample(tracker: ThreadTracker, changed_tids: Collection[int], now_s: float) -> None:
    table = tracker.table
    if not len(table):
        return
    changed = np.zeros(len(table), np.bool_)
    changed[table.rows(changed_tids)] = True
    suspects = changed | table.engaged | table.runnable | (table.wait_cores > 0.1)
    watched = suspects | (table.usage_cores + table.wait_cores > BUSY_CORES)
    table.engaged[:] = False

    ran_s = np.array([each.meter.ran_s if each else math.inf for each in tracker.slots])
    still = (table.read_s >= ran_s[table.slot]) & ~watched
    table.usage_cores[still] = table.wait_cores[still] = table.wakeups_per_s[still] = 0
    table.read_s[still] = now_s

    if tracker.descriptors.full and int(now_s) % 60 == 0:
        tracker.descriptors.close()
    rows = least(watched.nonzero()[0], table.read_s, WATCHED_PER_TICK)
    _read(tracker, rows, now_s, suspects, keep=True)
    rows = least((~watched & ~still).nonzero()[0], table.read_s, QUIET_PER_TICK)
    _read(tracker, rows, now_s, suspects, keep=len(table) <= MOST_KEPT_OPEN)
    _read(tracker, _unexplained(tracker, now_s), now_s, suspects, keep=False)


def _unexplained(tracker: ThreadTracker, now_s: float) -> Ints:
    """The threads not yet read this tick, of containers whose usage is not accounted for."""
    table = tracker.table
    explained = np.bincount(
        table.slot, np.nan_to_num(table.usage_cores), len(tracker.slots)
    ).tolist()
    wanted = np.zeros(len(tracker.slots), np.bool_)
    for container in tracker.containers.values():
        usage = container.meter.usage_cores or 0.0
        if usage - explained[container.slot] <= UNEXPLAINED_CORES + UNEXPLAINED_SHARE * usage:
            container.scan_after_s = -math.inf
        elif now_s >= container.scan_after_s:
            wanted[container.slot] = container.suspect = True
            # A container too large for one scan gets a few more before the pause.
            if container.scan_after_s > -math.inf or len(container.tids) <= SCANNED_PER_TICK:
                container.scan_after_s = now_s + SCAN_EVERY_S
            else:
                container.scan_after_s = now_s
    if not wanted.any():
        return np.empty(0, np.int64)
    unread = wanted[table.slot] & (table.read_s < now_s)
    return least(unread.nonzero()[0], table.read_s, SCANNED_PER_TICK)


def _read(tracker: ThreadTracker, rows: Ints, now_s: float, suspects: Bools, keep: bool) -> None:
    table = tracker.table
    rows = rows[table.read_s[rows] < now_s]
    if not len(rows):
        return
    counters = _schedstats(tracker, table.tid[rows].tolist(), keep)
    ended = counters[:, 0] < 0
    reborn = ~ended & (counters[:, 0] < table.run_ns[rows])
    for row in rows[reborn].tolist():
        tracker.distrust(row)
    for row in rows[ended].tolist():
        tracker.owner(row).suspect = True
    rows, (run_ns, wait_ns, slices) = rows[~ended], counters[~ended].T

    elapsed_s = now_s - table.read_s[rows]
    elapsed_s[elapsed_s == math.inf] = math.nan
    usage = np.minimum((run_ns - table.run_ns[rows]) / 1e9 / elapsed_s, 1.0)
    wait = np.minimum(np.maximum(wait_ns - table.wait_ns[rows], 0) / 1e9 / elapsed_s, 1.0 - usage)
    turns = slices - table.slices[rows]

    # The kernel credits a wait only when it ends, so a starved thread looks asleep. Its state
    # tells the two apart. The wait is then credited in advance, and not again when it ends.
    silent = suspects[rows] & (turns <= FEW_SLICES) & (usage < 0.5)
    was_runnable = table.runnable[rows] | (table.wait_cores[rows] > 0.1)
    _probe(tracker, rows[silent], now_s)
    table.runnable[rows[~silent]] = False
    starved = table.runnable[rows] & (was_runnable | (turns == 0))
    if starved.any():
        wait[starved] = 1.0 - usage[starved]
        advance_ns = (wait[starved] * elapsed_s[starved] * 1e9).astype(np.int64)
        wait_ns[starved] = np.maximum(wait_ns[starved], table.wait_ns[rows[starved]] + advance_ns)

    table.usage_cores[rows], table.wait_cores[rows] = usage, wait
    table.wakeups_per_s[rows] = turns / elapsed_s
    table.run_ns[rows], table.wait_ns[rows], table.slices[rows] = run_ns, wait_ns, slices
    table.read_s[rows] = now_s


def _schedstats(tracker: ThreadTracker, tids: list[int], keep: bool) -> Ints:
    """A row of three counters for each thread; -1 for one that has ended."""
    read, path, lines = tracker.descriptors.read, procfs.schedstat_path, []
    for tid in tids:
        try:
            lines.append(read(path(tid), keep))
        except procfs.GONE:
            lines.append(b"-1 -1 -1\n")
    return np.fromstring(b"".join(lines), np.int64, sep=" ").reshape(-1, 3)


def _probe(tracker: ThreadTracker, rows: Ints, now_s: float) -> None:
    """Look at the state of these threads. If they are too many, the rest keep their last one."""
    table = tracker.table
    rows = least(rows, table.probed_s, PROBED_PER_TICK)
    table.probed_s[rows] = now_s
    for row, tid in zip(rows.tolist(), table.tid[rows].tolist(), strict=True):
        try:
            table.runnable[row] = tracker.stat(tid).runnable
        except procfs.GONE:
            table.runnable[row] = False
