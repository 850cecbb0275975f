"""Running queries and their threads, from poll to poll. No rule bears on it, so views share it."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from dbsched_agent.engines.clickhouse.queries import Running, Runs
from dbsched_agent.engines.session_engine import SessionThreads
from dbsched_agent.linux import procfs
from dbsched_agent.linux.threads import PodThreads
from dbsched_control.shapes import Shape, Shapes

MOST_THREADS = 256
"""That a poll looks at, from the oldest query on. The rest take no place in an order."""
_STEADY = 2
"""It takes this many polls that find a busy thread asleep, or a sleeper runnable, to change it."""


class Query(NamedTuple):
    row: Running
    shape: Shape
    tids: Collection[int]
    """On the host, like the next: every thread that has taken part."""
    busy: Collection[int] = ()
    """Those that want a CPU. One that only waits for the others must not take the first place."""

    def without(self, tids: set[int]) -> "Query":
        return self._replace(tids=set(self.tids) - tids, busy=set(self.busy) - tids)


class Tracker:
    def __init__(self, threads: PodThreads, server: SessionThreads) -> None:
        self.moved: set[int] = set()
        """The threads that joined a query, or whose query ended, between the last two polls."""
        self._threads, self._server, self._shapes = threads, server, Shapes()
        self._parts: set[tuple[int, int]] = set()
        self._busyness: dict[int, int] = {}

    def follow(self, rows: Iterable[Running], closely: bool) -> list[Query]:
        """Unless it looks `closely`, no thread counts as busy."""
        listed = [
            (row, {each.tid for each in map(self._server.thread, row.thread_ids) if each})
            for row in rows
        ]
        before, self._parts = self._parts, {(row.key, tid) for row, tids in listed for tid in tids}
        self.moved = {tid for _, tid in before ^ self._parts}
        in_turn = dict.fromkeys(tid for _, tids in listed for tid in tids)
        busy = self._look_at(islice(in_turn, MOST_THREADS if closely else 0))
        return [Query(row, self._shapes[str(row.shape)], tids, tids & busy) for row, tids in listed]

    def learn(self, finished: Iterable[Runs]) -> None:
        for shape, times_s in finished:
            for cpu_s in times_s:
                self._shapes[str(shape)].add(cpu_s)

    def _look_at(self, tids: Iterable[int]) -> set[int]:
        """The server lists a thread that has left a query as it does one that is still there.
        Its name, which is read again here, shows whether it has gone back to the pool."""
        before, self._busyness = self._busyness, {}
        for tid in tids:
            with suppress(*procfs.GONE):
                stat = procfs.stat(tid)
                if self._threads.refresh(tid, stat):
                    past = 0 if tid in self.moved else before.get(tid, 0)
                    level = past + (1 if stat.runnable else -1)
                    self._busyness[tid] = min(max(level, 1 - _STEADY), _STEADY)
        return {tid for tid, level in self._busyness.items() if level > 0}
