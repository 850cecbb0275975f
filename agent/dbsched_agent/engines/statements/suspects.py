"""The threads that may hold a lock which urgent work waits for, and so are not demoted."""

from typing import NamedTuple

from dbsched_control.snapshot import DemotionLimit

LONG_S = 0.004
"""A shorter wait is the daily life of transactions, and nobody is lifted for it."""


class Suspects(NamedTuple):
    up_to: DemotionLimit = DemotionLimit.FIXED
    """Those that write, or those that read too."""
    tids: frozenset[int] = frozenset()
    """Those that left their CPUs with a lightweight lock. To lift all instead would not help the
    one that has it, which would still be one among them."""

    def include(self, tid: int, demotion_limit: int) -> bool:
        return demotion_limit <= self.up_to or tid in self.tids
