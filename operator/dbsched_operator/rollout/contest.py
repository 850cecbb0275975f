"""A candidate against the stable revision: what it changes, and where that work is."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from dbsched_api.database import Database, Mode
from dbsched_api.revision import Resolved
from dbsched_operator.analysis import Reading, Traffic, survey
from dbsched_operator.fleet import Fleet, Node


@dataclass(frozen=True, slots=True)
class Contest:
    """Both revisions are as the nodes would run them, and have the same entries."""

    stable: Resolved
    candidate: Resolved
    fleet: Fleet
    readings: Mapping[str, Reading]

    @property
    def new_model(self) -> bool:
        return self.candidate.model_digest not in (None, self.stable.model_digest)

    @property
    def changed(self) -> list[str]:
        """The entries that the candidate would treat differently."""
        return [new.name for _, new in self._changes()]

    @property
    def watched(self) -> set[str]:
        return {entry.name for entry in self.candidate.databases if entry.mode is not Mode.ENFORCE}

    @property
    def essential(self) -> set[str]:
        """The changed entries that are waited for while they have no traffic.

        An edited one always is. Any other needs pods, and a latency to lose: else a nightly Job
        would keep a new policy or model from every database.
        """
        reports = (node.last_report for node in self.fleet.nodes if node.last_report)
        present = {entry.name for report in reports for entry in report.databases if entry.pods}
        return {
            new.name
            for old, new in self._changes()
            if (old.mode is Mode.ENFORCE and old != new)
            or (new.name in present and (_has_latency(old) or _has_latency(new)))
        }

    def limited_to(self, names: Collection[str] | None) -> Self:
        """With a candidate in which only these entries differ."""
        if names is None:
            return self
        pairs = zip(self.stable.databases, self.candidate.databases, strict=True)
        databases = tuple(new if new.name in names else old for old, new in pairs)
        return replace(self, candidate=self.candidate.model_copy(update={"databases": databases}))

    def traffic(
        self, nodes: Iterable[Node], changed: Collection[str], essential: Collection[str]
    ) -> Traffic:
        """A silent node's work is taken to be where it last was."""
        windows = {n.name: n.last_report.windows for n in nodes if n.last_report and not n.off}
        return survey(windows, changed, essential, self.watched)

    def whole_traffic(self) -> Traffic:
        return self.traffic(self.fleet.nodes, self.changed, self.essential)

    def _changes(self) -> list[tuple[Database, Database]]:
        same_model = self.stable.model_digest == self.candidate.model_digest
        return [
            (old, new)
            for old, new in zip(self.stable.databases, self.candidate.databases, strict=True)
            if new.mode is Mode.ENFORCE and not (same_model and old == new)
        ]


def _has_latency(entry: Database) -> bool:
    classes = (entry.work_class, *(rule.work_class for rule in entry.rules))
    return bool(entry.slo.p99_s()) or any(each.latency_bound for each in classes)
