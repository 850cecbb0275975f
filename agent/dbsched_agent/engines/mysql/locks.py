"""Who waits for whom. The lock tables take a global latch, so they are read only during a wait."""

import time
from collections.abc import Collection, Mapping
from math import inf

from dbsched_agent.engines.mysql.connection import Link
from dbsched_agent.engines.mysql.queries import Row
from dbsched_control.snapshot import DemotionLimit

REREAD_AFTER_S = 0.11
"""InnoDB refreshes its list of transactions only once nobody has read it for 100 ms."""
LATCHED_AFTER_S = 0.1
"""A wait this long that no table explains may be for a latch, which readers hold too."""
MOST_WAITERS = 128
"""The tables have a row for each pair in a queue, which past this would burden the server."""

Pairs = list[tuple[int, int]]


class LockChains:
    def __init__(self) -> None:
        self.pairs: Pairs = []
        """The ids of sessions: (waiter, holder)."""
        self.waiters: dict[int, Row] = {}
        """By id, those that may be waiting for a lock."""
        self.asked_s = self._read_s = -inf
        self._unseen = False
        """Some session waits for a lock that any other might hold."""

    @property
    def suspected(self) -> DemotionLimit:
        """The statements that may hold a lock for which no table has yet shown a holder."""
        if self._unseen:
            return DemotionLimit.READER
        return DemotionLimit.WRITER if self._unexplained() else DemotionLimit.FIXED

    @property
    def due_s(self) -> float:
        """Until the tables can say more."""
        return max(self._read_s + REREAD_AFTER_S - time.monotonic(), 0.0) if self.waiters else inf

    async def update(
        self, link: Link, rows: Mapping[int, Row], asleep: Collection[int], stuck: Collection[int]
    ) -> None:
        """`asleep` are the threads that have long been so, in the middle of a request.

        Those that are `stuck` are urgent, and have been so for `LATCHED_AFTER_S`.
        """
        for_rows = {
            row.id: row for tid in asleep if (row := rows.get(tid)) and row.may_wait_for_row
        }
        for_tables = {row.id: row for row in rows.values() if row.waits_for_metadata}
        self.waiters = for_rows | for_tables
        self.pairs = [pair for pair in self.pairs if pair[0] in self.waiters]
        if not self.waiters:
            self._unseen = False
        elif len(self.waiters) > MOST_WAITERS:
            self._unseen, self._read_s = True, time.monotonic()
        elif not self.due_s:
            tables, self.asked_s = link.flavor.metadata_locks, time.monotonic()
            found = await link.fetch(link.flavor.row_locks) if for_rows else []
            found += await link.fetch(tables) if for_tables and tables else []
            self._read_s = time.monotonic()
            self.pairs = sorted({(each[0], each[1]) for each in found if each[0] and each[1]})
            self._unseen = any(
                each in for_tables or for_rows[each].tid in stuck for each in self._unexplained()
            )

    def _unexplained(self) -> set[int]:
        return self.waiters.keys() - {waiter for waiter, _ in self.pairs}
