"""The report's incidents, gathered by database and cause."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dbsched_cli.incidents import Cause, Incident, severity


@dataclass(frozen=True, slots=True)
class Recurring:
    count: int
    total_s: float
    worst: Incident


def by_cause(incidents: Iterable[Incident]) -> list[Recurring]:
    """Those of the most urgent class first, and of those the longest in all."""
    groups = defaultdict[tuple[str, Cause], list[Incident]](list)
    for each in incidents:
        groups[each.database, each.cause].append(each)
    found = (
        Recurring(len(own), sum(each.duration_s for each in own), max(own, key=severity))
        for own in groups.values()
    )
    return sorted(found, key=lambda each: (each.worst.work_class.rank, -each.total_s))
