"""Who the threads of one pod are: what its engine classes them by."""

import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from dbsched_agent.linux import procfs

REMEMBERED_CHANGES = 1024
_CPUCLOCK_SCHED = 2
"""With a pid, it makes the id that `clock_getcpuclockid` would give."""


def process_cpu_s(pid: int) -> float | None:
    """All the CPU time that a process has had, at a tenth of the cost of reading its schedstat."""
    try:
        return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)
    except OSError:
        return None


class Thread(NamedTuple):
    tid: int
    pid: int
    """Its process. Equal to `tid` for a process's first thread."""
    ns_tid: int
    """Its id as the database sees it, in the container's PID namespace."""
    parent_pid: int
    container: str
    """The name of its container."""
    start_ticks: int
    name: str
    title: str
    """Its process's command line, with spaces between the arguments, cut at 512 bytes."""
    is_main: bool
    """It is the first thread of a process that the container runtime started."""
    session: int = 0
    """The pid of its session's leader."""


def describe(tid: int, container: str, stat: procfs.Stat, members: Collection[int]) -> Thread:
    """Read who a thread is. Raises `procfs.GONE` if it has ended."""
    pid, ns_tid = procfs.ids(tid)
    is_main = tid == pid and (ns_tid == 1 or stat.parent_pid not in members)
    ids, names = (tid, pid, ns_tid, stat.parent_pid), (stat.name, procfs.title(tid))
    return Thread(*ids, container, stat.start_ticks, *names, is_main, stat.session)


class PodThreads:
    """The threads of one pod, kept current by the sensor.

    Names and titles are read again as their threads use CPU, the busiest first, so a quiet thread
    costs nothing. An engine keeps what it made of each, and redoes only `changed_since`.
    """

    def __init__(self) -> None:
        self.revision = 0
        """Grows by one whenever a thread appears, is renamed or ends."""
        self.wanted = False
        """Set by `request_missing`, and cleared by the sensor when it has looked."""
        self.own_nices: set[int] = set()
        """The nice values that its engine knows the database to give its own threads."""
        self.cgroups: Mapping[str, str] = {}
        """The folder of each running container, by its name, with sidecars last."""
        self._by_tid: dict[int, Thread] = {}
        self._by_ns_tid: dict[str, dict[int, Thread]] = {}
        self._changes: deque[int] = deque(maxlen=REMEMBERED_CHANGES)

    @property
    def by_tid(self) -> Mapping[int, Thread]:
        return self._by_tid

    def by_ns_tid(self, container: str, ns_tid: int) -> Thread | None:
        """The thread that a database in this container knows by this id."""
        return self._by_ns_tid.get(container, {}).get(ns_tid)

    def request_missing(self, container: str, ns_tids: Iterable[int]) -> None:
        """If any of these is unknown, have the sensor list the pod's threads as soon as it can."""
        self.wanted |= not all(self.by_ns_tid(container, each) for each in ns_tids)

    def meet(self, tid: int, container: str) -> Thread | None:
        """Identify a thread that cannot wait for the sensor's next listing. Whoever does so must
        `drop` it when it ends, which may be before that. None if it has ended."""
        if tid not in self._by_tid:
            with suppress(*procfs.GONE):
                self.put(describe(tid, container, procfs.stat(tid), self._by_tid))
                self.wanted = True
        return self._by_tid.get(tid)

    def changed_since(self, revision: int | None) -> set[int] | None:
        """The tids that appeared, were renamed or ended; None if that is too long ago to tell."""
        if revision is None or self.revision - revision > len(self._changes):
            return None
        return set(islice(reversed(self._changes), self.revision - revision))

    def cpu_s(self, tid: int) -> float | None:
        """All the CPU time that a thread has had, read now; None if it has ended."""
        try:
            return procfs.schedstat(tid).run_ns / 1e9
        except procfs.GONE:
            return None

    def reread(self, tid: int) -> Thread | None:
        """A thread with its name and title as they are now; None if it has ended."""
        try:
            return self.refresh(tid, procfs.stat(tid))
        except procfs.GONE:
            return None

    def refresh(self, tid: int, stat: procfs.Stat) -> Thread | None:
        """Bring a thread up to date; None if it is unknown, or another thread has its id."""
        known = self._by_tid.get(tid)
        if known is None or known.start_ticks != stat.start_ticks:
            return None
        # Reading a title waits for a lock on the process's memory, which it may hold as it starves.
        may_starve = stat.runnable and stat.policy == os.SCHED_IDLE
        # A process that is exiting has none.
        title = (tid == known.pid and not may_starve and procfs.title(tid)) or known.title
        if (stat.name, title) != (known.name, known.title):
            self.put(known._replace(name=stat.name, title=title))
        return self._by_tid[tid]

    def put(self, thread: Thread) -> None:
        self._by_tid[thread.tid] = thread
        self._by_ns_tid.setdefault(thread.container, {})[thread.ns_tid] = thread
        self._note(thread.tid)

    def drop(self, tid: int) -> None:
        if thread := self._by_tid.pop(tid, None):
            neighbours = self._by_ns_tid[thread.container]
            # After a restart, a thread of the new container may already have taken its id.
            if neighbours.get(thread.ns_tid) is thread:
                del neighbours[thread.ns_tid]
            self._note(tid)

    def _note(self, tid: int) -> None:
        self._changes.append(tid)
        self.revision += 1


class Matching:
    """The threads of a pod that pass a test, which is put only to those that have changed."""

    def __init__(self, threads: PodThreads, test: Callable[[Thread], bool]) -> None:
        self._threads, self._test = threads, test
        self._tids: set[int] = set()
        self._revision: int | None = None

    def exist(self) -> bool:
        changed = self._threads.changed_since(self._revision)
        self._revision, by_tid = self._threads.revision, self._threads.by_tid
        for tid in [*self._tids, *by_tid] if changed is None else changed:
            if tid in by_tid and self._test(by_tid[tid]):
                self._tids.add(tid)
            else:
                self._tids.discard(tid)
        return bool(self._tids)
