"""Who waits for whom. The lock tables take a global latch, so they are read only during a wait."""

import time
from collections.abc import Collection, Mapping
from math import inf

from dbsched_agent.engines.mysql.connection import Link
from dbsched_agent.engines.mysql.queries import Row

REREAD_AFTER_S = 0.11
"""InnoDB refreshes its list of transactions only once nobody has read it for 100 ms."""
MOST_WAITERS = 128
"""The tables have a row for each pair in a queue, which past this would burden the server."""

Pairs = list[tuple[int, int]]


class LockChains:
    def __init__(self) -> None:
        self.pairs: Pairs = []
        """The ids of sessions: (waiter, holder)."""
        self.holder_unseen = False
        """Some session waits for a lock that any other might hold."""
        self.waiters: dict[int, Row] = {}
        """By id, those that may be waiting for a lock."""
        self._read_s = -inf

    @property
    def due_s(self) -> float:
        """Until the tables can say more."""
        return max(self._read_s + REREAD_AFTER_S - time.monotonic(), 0.0) if self.waiters else inf

    async def update(self, link: Link, rows: Mapping[int, Row], asleep: Collection[int]) -> None:
        """`asleep` are the threads that have long been so, in the middle of a request."""
        for_rows = {
            row.id: row for tid in asleep if (row := rows.get(tid)) and row.may_wait_for_row
        }
        for_tables = {row.id: row for row in rows.values() if row.waits_for_metadata}
        self.waiters = for_rows | for_tables
        self.pairs = [pair for pair in self.pairs if pair[0] in self.waiters]
        if not self.waiters:
            self.holder_unseen = False
        elif len(self.waiters) > MOST_WAITERS:
            self.holder_unseen, self._read_s = True, time.monotonic()
        elif not self.due_s:
            tables = link.flavor.metadata_locks
            found = await link.fetch(link.flavor.row_locks) if for_rows else []
            found += await link.fetch(tables) if for_tables and tables else []
            self._read_s = time.monotonic()
            self.pairs = sorted({(each[0], each[1]) for each in found if each[0] and each[1]})
            self.holder_unseen = bool(for_tables.keys() - {waiter for waiter, _ in self.pairs})
