"""The nodes that report pods of a ScheduledDatabase, each as if it ran nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from dbsched_api.schedule_status import Report, ScheduleStatus, TeamReport
from dbsched_operator.fleet import Given, Node


@dataclass(frozen=True)
class Host:
    policy: str
    """The one that governs it."""
    node: Node
    whole: ScheduleStatus
    own: TeamReport

    @property
    def given(self) -> Given | None:
        part = self.node.teams.parts.get(self.own.name) if self.node.teams else None
        return part.given if part else None

    @cached_property
    def heard_s(self) -> float:
        return self.whole.heartbeat.timestamp()

    @cached_property
    def news(self) -> object:
        """All that `view` has, but for the heartbeat, the windows and the shadow's figures."""
        node, whole, own = self.node, self.whole, self.own
        of_node = node.name, node.off, node.trouble, node.refusal, whole.latches, whole.problems
        revisions = own.stable_revision, own.candidate_revision, own.shadow and own.shadow.revision
        of_own = revisions, own.databases, own.rules, own.problems, own.abandoned
        return self.policy, of_node, whole.version, whole.capabilities, of_own, self.given

    def view(self, may_try: bool) -> Node:
        """One that may not try a candidate looks switched off, so that it is never a canary."""
        own = {field: getattr(self.own, field) for field in Report.model_fields}
        # What is wrong with the whole node concerns every team, unless it names a pod.
        own["problems"] += tuple(
            each
            for each in self.whole.problems
            if not (each.database or each.pod or each.reason == "MalformedPod")
        )
        report = self.whole.model_copy(update=own | {"teams": (), "fallback": None})
        off = self.node.off or not may_try
        return replace(self.node, off=off, given=self.given, last_report=report, teams=None)


class HostFinder:
    """Few nodes change between two passes, and the others keep their `Host`s."""

    def __init__(self) -> None:
        self._by_node: dict[str, list[Host]] = {}

    def find(self, governed: Mapping[str, Iterable[Node]]) -> dict[str, list[Host]]:
        """From the nodes by policy, the hosts by ScheduledDatabase."""
        before, self._by_node = self._by_node, {}
        hosts = defaultdict[str, list[Host]](list)
        for policy, nodes in governed.items():
            for node in nodes:
                own, report = before.get(node.name), node.last_report
                if not own or (own[0].policy, own[0].node) != (policy, node):
                    own = [Host(policy, node, report, t) for t in report.teams] if report else []
                self._by_node[node.name] = own
                for host in own:
                    hosts[host.own.name].append(host)
        return hosts
