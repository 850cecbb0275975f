"""The four classes of database work."""

from enum import StrEnum


class WorkClass(StrEnum):
    """A class of work. Members are listed from the most urgent to the least."""

    OLTP = "oltp"
    VECTOR = "vector"
    OLAP = "olap"
    BACKGROUND = "background"

    @property
    def rank(self) -> int:
        """The class's place in `CLASSES`, and in every array by class. Lower is more urgent."""
        return _RANKS[self]

    @property
    def latency_bound(self) -> bool:
        """Whether someone waits for each operation, so that milliseconds count."""
        return self in _LATENCY_BOUND


CLASSES = tuple(WorkClass)
_LATENCY_BOUND = frozenset((WorkClass.OLTP, WorkClass.VECTOR))
_RANKS = {work_class: rank for rank, work_class in enumerate(CLASSES)}

VIOLATION_WEIGHTS = {
    WorkClass.OLTP: 10.0,
    WorkClass.VECTOR: 5.0,
    WorkClass.OLAP: 3.0,
    WorkClass.BACKGROUND: 1.0,
}
"""What a class's share of operations over its SLO counts for in the weighted violation rate."""

DEFAULT_FLOOR = 0.05
"""The share of the managed pods' CPU that a class gets whenever it wants it."""
