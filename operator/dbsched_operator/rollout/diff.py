"""A candidate against the stable revision: what it changes, and where that work is."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Self

from dbsched_api.database import Mode
from dbsched_api.revision import Entry, Resolved
from dbsched_api.schedule_status import TEAMS
from dbsched_operator.analysis import QueryResult, Traffic, survey
from dbsched_operator.fleet import Fleet, Node


@dataclass(frozen=True, slots=True)
class Diff:
    """Both revisions are as the nodes would run them, and have the same entries."""

    stable: Resolved
    candidate: Resolved
    fleet: Fleet
    promql: Mapping[str, QueryResult]
    transfers: Collection[str] = ()
    """The entries that stand for pods which pass from one entry to another, if there are any."""

    @classmethod
    def of(
        cls, stable: Resolved, wanted: Resolved, fleet: Fleet, promql: Mapping[str, QueryResult]
    ) -> Self:
        """The candidate gets the stable revision's transfers, each as the entry it leads to."""
        own = {entry.name: entry for entry in wanted.databases}
        databases: list[Entry] = []
        for entry in reversed(stable.databases):
            same = {field: getattr(entry, field) for field in ("name", "namespace", "pod_selector")}
            databases.insert(0, own.get(entry.name) or databases[0].model_copy(update=same))
        candidate = wanted.model_copy(update={"databases": tuple(databases)})
        return cls(stable, candidate, fleet, promql, {e.name for e in databases} - own.keys())

    @property
    def new_model(self) -> bool:
        return self.candidate.model_digest not in (None, self.stable.model_digest)

    @property
    def changed(self) -> list[str]:
        """The entries that the candidate would treat differently."""
        return [new.name for _, new in self._changes()]

    @property
    def watched(self) -> set[str]:
        unenforced = (each for each in self.candidate.databases if each.mode is not Mode.ENFORCE)
        return {TEAMS, *(entry.name for entry in unenforced)}

    @property
    def present(self) -> set[str]:
        """The entries that have pods."""
        reports = (node.last_report for node in self.fleet.nodes if node.last_report)
        return {entry.name for report in reports for entry in report.databases if entry.pods}

    @property
    def essential(self) -> set[str]:
        """The changed entries that are waited for while they have no traffic.

        An edited one always is. Any other needs pods, and a latency to lose: else a nightly Job
        would keep a new policy, model or default from every database. Nor is otherPods
        waited for, whose pods count only while they use more than they request.
        """
        present = self.present
        return {
            new.name
            for old, new in self._changes()
            if not new.takes_other_pods
            if (old.mode is Mode.ENFORCE and _is_edited(old, new))
            or (new.name in present and (_has_latency(old) or _has_latency(new)))
        }

    @property
    def is_moot(self) -> bool:
        """Whether all that it changes is transfers, and no pod turns out to be in one."""
        changed = set(self.changed)
        if not (changed and changed.issubset(self.transfers) and changed.isdisjoint(self.present)):
            return False
        return all(self.fleet.report(node) for node in self.fleet.nodes if node.last_report)

    @property
    def takes_nothing(self) -> bool:
        """Whether it changes only otherPods, and every node says that none exceeds its request."""
        if not all(new.takes_other_pods for _, new in self._changes()):
            return False
        changed = set(self.changed)
        reports = [self.fleet.report(node) for node in self.fleet.nodes if not node.off]
        return bool(reports) and all(
            report
            and report.windows
            and changed.isdisjoint(row.database for w in report.windows for row in w.databases)
            for report in reports
        )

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
        return survey(
            windows, changed, essential, self.watched, self._reach(), self._latency_bound_only()
        )

    def whole_traffic(self) -> Traffic:
        return self.traffic(self.fleet.nodes, self.changed, self.essential)

    def _latency_bound_only(self) -> set[str]:
        """The entries in which nothing changes but slowStatements and shortSlices."""
        if self.stable.model_digest != self.candidate.model_digest:
            return set()
        return {new.name for old, new in self._changes() if not _is_edited(old, new)}

    def _reach(self) -> dict[str, set[str]]:
        """By entry, the nodes on which its change has an effect, where that is not all of them.

        Those are where its changed rules have matched, or that can do most of what it turns on.
        """
        if self.stable.model_digest != self.candidate.model_digest:
            return {}
        keys = {new.name: _changed_rules(old, new) for old, new in self._changes()}
        reach: dict[str, set[str]] = {}
        for node in self.fleet.nodes:
            for rules in node.last_report.rules if node.last_report else ():
                if not keys.get(rules.database, set()).isdisjoint(rules.matched):
                    reach.setdefault(rules.database, set()).add(node.name)
        for old, new in self._changes():
            if not _is_edited(old, new):
                reach[new.name] = _most_capable(old, new, self.fleet.nodes)
        return reach

    def _changes(self) -> list[tuple[Entry, Entry]]:
        same_model = self.stable.model_digest == self.candidate.model_digest
        return [
            (old, new)
            for old, new in zip(self.stable.databases, self.candidate.databases, strict=True)
            if new.mode is Mode.ENFORCE and not (same_model and old == new)
        ]


def _is_edited(old: Entry, new: Entry) -> bool:
    return old.without_new_defaults() != new.without_new_defaults()


def _most_capable(old: Entry, new: Entry, nodes: Iterable[Node]) -> set[str]:
    needs = {
        ("statements", "measured"): old.slow_statements is not new.slow_statements,
        ("slices", "yes"): old.short_slices != new.short_slices,
    }
    met = {
        node.name: sum(needs.get(each, False) for each in report.capabilities.items())
        for node in nodes
        if (report := node.last_report) and any(each.name == new.name for each in report.databases)
    }
    most = max(met.values(), default=0)
    return {name for name, count in met.items() if count == most}


def _changed_rules(old: Entry, new: Entry) -> set[str]:
    """The keys of those that were added, removed or moved; none if anything else has changed."""
    if old.model_copy(update={"rules": new.rules}) != new:
        return set()
    edits = SequenceMatcher(a=old.rules, b=new.rules).get_opcodes()
    return {
        rule.key
        for kind, old_from, old_to, new_from, new_to in edits
        if kind != "equal"
        for rule in (*old.rules[old_from:old_to], *new.rules[new_from:new_to])
    }


def _has_latency(entry: Entry) -> bool:
    return bool(entry.slo.p99_s()) or entry.has_latency_bound_work
