"""Which threads each container has and who they are, followed at a bounded cost a tick."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dbsched_agent.linux import cgroupfs, procfs
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.linux.threads import describe
from dbsched_agent.sensors.meters import ContainerMeter
from dbsched_agent.sensors.table import Table, least
from dbsched_control.snapshot import Ints

LISTED_PER_TICK = 2000
"""Thread ids read from the lists of containers in which nothing suggests a change."""
LIST_AT_LEAST_EVERY_S = 10.0
IDENTIFIED_PER_TICK = 500
IDENTIFIED_PER_S = 100
"""In the long run, so that a storm of forks cannot make the agent a burden of its own."""
IDENTIFIED_AT_ONCE = 30_000
DETAILED_PER_TICK = 24
BUSY_DETAILED_PER_TICK = 128
NEWBORN_S = 3.0
MOST_KEPT_OPEN = 1024
"""Among more threads than this, only the busy ones' counters stay open."""


@dataclass(slots=True, eq=False)
class Tracked:
    """A container, and the threads that it had when it was last listed."""

    meter: ContainerMeter
    slot: int
    tids: set[int] = field(default_factory=set)
    listing: bytes = b""
    listed_s: float = -math.inf
    suspect: bool = False
    """Something says that its list has changed."""
    scan_after_s: float = -math.inf


class ThreadTracker:
    def __init__(self) -> None:
        self.table = Table()
        self.descriptors = Descriptors()
        self.containers: dict[ContainerMeter, Tracked] = {}
        self.slots: list[Tracked | None] = []
        self._allowance = float(IDENTIFIED_AT_ONCE)
        self._allowed_s = math.inf

    def follow(self, meters: Iterable[ContainerMeter]) -> None:
        """Set which containers there are."""
        wanted = dict.fromkeys(meters)
        left = [self.containers.pop(meter) for meter in self.containers.keys() - wanted.keys()]
        if left:
            self.table.update(self._forget((each, each.tids) for each in left), [], [])
        for container in left:
            self.slots[container.slot] = None
        free = (slot for slot, container in enumerate(self.slots) if container is None)
        for meter in wanted:
            if meter not in self.containers:
                container = self.containers[meter] = Tracked(meter, next(free, len(self.slots)))
                self.slots[container.slot : container.slot + 1] = [container]
        while self.slots and self.slots[-1] is None:
            self.slots.pop()

    def list_due(self, now_s: float) -> None:
        """List the containers whose turn it is. One that has not run cannot have forked."""
        due, budget = [], LISTED_PER_TICK
        for container in sorted(self.containers.values(), key=lambda each: each.listed_s):
            meter = container.meter
            overdue = now_s - container.listed_s >= LIST_AT_LEAST_EVERY_S
            if container.suspect or meter.threads.wanted or container.listed_s == -math.inf:
                due.append(container)
            elif budget > 0 and (overdue or meter.ran_s > container.listed_s):
                due.append(container)
                budget -= len(container.tids)
        self.relist(due, now_s)

    def relist(self, containers: list[Tracked], now_s: float) -> None:
        changes = []
        for container in containers:
            meter = container.meter
            listing = cgroupfs.list_threads(meter.files.thread_list) if meter.lists_threads else b""
            container.listed_s, container.suspect, meter.threads.wanted = now_s, False, False
            if listing != container.listing:
                # A thread outside our PID namespace is listed as 0.
                container.listing = listing
                changes.append((container, set(map(int, listing.split())) - {0}))
        if not changes:
            return
        gone = self._forget((container, container.tids - tids) for container, tids in changes)
        new = {tid: container.slot for container, tids in changes for tid in tids - container.tids}
        # An id may have passed to another container since its old one was last listed.
        for row in self.table.rows(new.keys() - gone).tolist():
            gone |= self._forget([self._disown(row)])
        for container, tids in changes:
            container.tids |= {
                tid for tid in tids - container.tids if new.get(tid) == container.slot
            }
        if gone or new:
            self.table.update(gone, list(new), list(new.values()))

    def identify(self, now_s: float, container: Tracked | None = None) -> None:
        """Read who the new threads are, the busiest first."""
        table = self.table
        earned = max(now_s - self._allowed_s, 0.0) * IDENTIFIED_PER_S
        self._allowance, self._allowed_s = min(self._allowance + earned, IDENTIFIED_AT_ONCE), now_s
        unknown = (
            ~table.known if container is None else ~table.known & (table.slot == container.slot)
        )
        rows = unknown.nonzero()[0]
        if not len(rows):
            return
        count = min(int(self._allowance), IDENTIFIED_PER_TICK)
        rows = least(rows, -np.nan_to_num(table.usage_cores + table.wait_cores), count)
        self._allowance -= len(rows)
        now_ticks = procfs.now_ticks()
        for row, tid, owner in self._each(rows):
            try:
                stat = procfs.stat(tid)
                thread = describe(tid, owner.meter.files.info.name, stat, owner.tids)
            except procfs.GONE:
                owner.suspect = True
                continue
            owner.meter.threads.put(thread)
            table.known[row] = True
            table.parent_tid[row] = thread.parent_pid if tid == thread.pid else thread.pid
            table.resident_bytes[row], table.runnable[row] = stat.resident_bytes, stat.runnable
            age_s = (now_ticks - stat.start_ticks + 1) / procfs.TICKS_PER_S
            if age_s < NEWBORN_S and table.read_s[row] == -math.inf:
                # Its counters were 0 at its birth, so its first reading already gives rates.
                table.read_s[row] = now_s - age_s
                table.run_ns[row] = table.wait_ns[row] = table.slices[row] = 0
        table.version += 1

    def detail(self, now_s: float) -> None:
        """Read again the name, title, memory and I/O of threads that have run since they were."""
        table = self.table
        # Waiting counts too, or a starved thread would keep the name that got it demoted.
        active_ns = table.run_ns + table.wait_ns
        # It falls when a wait turns out shorter than what was credited in advance.
        ran_ns = np.abs(active_ns - table.detailed_ns)
        busy_count = int((table.usage_cores + table.wait_cores > 0.05).sum())
        table.io_bytes_per_s[(ran_ns == 0) & (table.detailed_s > -math.inf)] = 0
        count = DETAILED_PER_TICK + min(busy_count, BUSY_DETAILED_PER_TICK)
        rows = least((table.known & (ran_ns > 0)).nonzero()[0], -ran_ns, count)
        table.detailed_ns[rows] = active_ns[rows]
        for row, tid, owner in self._each(rows):
            try:
                stat = self.stat(tid)
                thread = owner.meter.threads.refresh(tid, stat)
                io_bytes = procfs.io_bytes(tid)
            except procfs.GONE:
                owner.suspect = True
                continue
            if thread is None:
                self.distrust(row)
                continue
            table.resident_bytes[row] = stat.resident_bytes
            elapsed_s = now_s - table.detailed_s[row]
            if io_bytes is not None and elapsed_s > 0:
                if elapsed_s < math.inf:
                    table.io_bytes_per_s[row] = (io_bytes - table.io_bytes[row]) / elapsed_s
                table.io_bytes[row], table.detailed_s[row] = io_bytes, now_s

    def stat(self, tid: int) -> procfs.Stat:
        keep = len(self.table) <= MOST_KEPT_OPEN
        return procfs.stat(tid, partial(self.descriptors.read, keep=keep))

    def distrust(self, row: int) -> None:
        """Its id has passed to another thread, which must be identified afresh."""
        table, owner = self.table, self.owner(row)
        owner.meter.threads.drop(int(table.tid[row]))
        owner.suspect = True
        table.known[row], table.detailed_ns[row] = False, -1
        table.read_s[row] = table.detailed_s[row] = -math.inf

    def owner(self, row: int) -> Tracked:
        container = self.slots[int(self.table.slot[row])]
        assert container is not None
        return container

    def _each(self, rows: Ints) -> Iterable[tuple[int, int, Tracked]]:
        pairs = zip(rows.tolist(), self.table.tid[rows].tolist(), strict=True)
        return ((row, tid, self.owner(row)) for row, tid in pairs)

    def _disown(self, row: int) -> tuple[Tracked, set[int]]:
        owner = self.owner(row)
        owner.listing = b""
        return owner, {int(self.table.tid[row])}

    def _forget(self, losses: Iterable[tuple[Tracked, set[int]]]) -> set[int]:
        gone: set[int] = set()
        for container, tids in losses:
            gone |= tids
            for tid in tids:
                container.meter.threads.drop(tid)
                self.descriptors.release(procfs.schedstat_path(tid))
                self.descriptors.release(procfs.stat_path(tid))
            container.tids = container.tids - tids
        return gone
