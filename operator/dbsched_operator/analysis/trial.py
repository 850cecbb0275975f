"""One canary step, and which of its windows count as evidence."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from dbsched_api.rollout import Analysis
from dbsched_api.schedule_status import Arm, DatabaseCounts, Window
from dbsched_operator.analysis.traffic import Nodes, Traffic, survey


@dataclass(frozen=True, slots=True)
class Trial:
    """A canary step as it stands. Times are Unix times."""

    candidate: str
    """The revision on trial."""
    started_at_s: float
    duration_s: float
    """Nothing passes before this much time has gone by."""
    canary: Nodes
    controls: Nodes
    """The other governed nodes, which run the stable revision."""
    settings: Analysis = field(default_factory=Analysis)
    watched: Collection[str] = ()
    """The entries that the candidate does not enforce. Harm to them counts, but a rollout never
    waits for their data."""
    traffic: Traffic | None = None
    """What has to be judged. By default all that the canary nodes run."""
    new_model: bool = False
    """Whether the candidate brings a model that the stable revision does not have."""

    def traffic_to_judge(self) -> Traffic:
        if self.traffic:
            return self.traffic
        rows = [row for each in self.canary.values() for w in each[-1:] for row in w.databases]
        entries = {row.database for row in rows}.difference(self.watched)
        urgent = {row.database for row in rows for c in row.classes if c.work_class.latency_bound}
        return survey(self.canary, entries, entries & urgent, self.watched)

    @property
    def patience_s(self) -> int:
        """For how long data may be missing before the candidate fails."""
        return patience_s(self.interval_s)

    @property
    def interval_s(self) -> int:
        """The length of a window, and of a switchback's period."""
        return round(self.settings.interval.seconds)

    def reported_until_s(self, now_s: float) -> int:
        """The end of the last window that agents, who stagger their writes, have reported."""
        return int((now_s - self.interval_s / 4 - 2) // self.interval_s) * self.interval_s

    def arm_of(self, window: Window) -> Arm | None:
        """None for a window of another trial's candidate."""
        ours = window.revision == self.candidate and window.start_s >= self.started_at_s
        return window.arm if ours or window.arm is Arm.STABLE else None


def patience_s(interval_s: int) -> int:
    return max(15 * interval_s, 60)


def index_at(windows: Sequence[Window], start_s: int) -> int | None:
    for index in range(len(windows) - 1, -1, -1):
        if windows[index].start_s <= start_s:
            return index if windows[index].start_s == start_s else None
    return None


def clean_counts(windows: Sequence[Window], index: int) -> Iterator[DatabaseCounts]:
    """The counts of one window, less each database that is tainted in it or next to it.

    A failover hurts before it is noticed, and caches are cold after it. Its two sides have
    different roles, so a taint covers all of the database's roles on the node.
    """
    tainted = {
        counts.database
        for window in windows[max(index - 1, 0) : index + 2]
        for counts in window.databases
        if counts.tainted
    }
    return (counts for counts in windows[index].databases if counts.database not in tainted)
