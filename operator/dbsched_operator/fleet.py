"""The nodes as one pass sees them, and which policy governs each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from dbsched_api.policy import SchedulingPolicy
from dbsched_api.rollout import Analysis
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import ScheduleStatus
from dbsched_api.stop_keys import FLEET, key

RELEASE = version("dbsched")


@dataclass(frozen=True, slots=True)
class Given:
    """What a node's NodeSchedule asks of it, in brief."""

    generation: int
    owner_uid: str
    fingerprint: str
    """Of the whole spec but the lease."""
    trial: str | None = None
    role: Role | None = None
    lease_until_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    off: bool = False
    given: Given | None = None
    last_report: ScheduleStatus | None = None
    trouble: str | None = None
    """What is wrong with its agent's pod."""
    refusal: str | None = None
    """Why the last write of its NodeSchedule failed."""


@dataclass(frozen=True, slots=True)
class Fleet:
    """The nodes that one policy governs."""

    nodes: Sequence[Node]
    now_s: float
    silence_s: float
    """A report that is older than this says nothing about the present."""
    watching_since_s: float = 0.0
    """Since when the operator has been in touch with the API server without a break."""
    off_switches: Mapping[str, str] = field(default_factory=dict)
    conflicts: Mapping[str, int] = field(default_factory=dict)
    """By other policy: how many nodes it governs that this one selects too."""

    def report(self, node: Node) -> ScheduleStatus | None:
        """The node's report, unless it is stale."""
        report = node.last_report
        fresh = report and abs(self.now_s - report.heartbeat.timestamp()) <= self.silence_s
        return report if fresh else None

    def lost(self, node: Node) -> bool:
        """After an outage of the API server, every agent is silent but none is lost."""
        return not self.report(node) and self.now_s - self.watching_since_s > self.silence_s

    def stopped(self, entries: Iterable[str]) -> list[str]:
        """The keys of `dbsched stop` that hold the fleet or any of these entries, in that order."""
        return [each for each in (FLEET, *map(key, entries)) if each in self.off_switches]

    def outdated(self) -> list[Node]:
        """The nodes whose agents are reporting, and are of another release than the operator."""
        reports = ((node, self.report(node)) for node in self.nodes)
        return [node for node, report in reports if report and report.version != RELEASE]


def silence_s(analysis: Analysis) -> float:
    return 3 * analysis.window_s + 10


def share_out(
    policies: Iterable[SchedulingPolicy], nodes: Iterable[Node]
) -> dict[str, tuple[list[Node], dict[str, int]]]:
    """By policy: the nodes that it governs, and how many it loses to each other policy."""
    ranked = sorted(policies, key=lambda policy: policy.precedence)
    shares: dict[str, tuple[list[Node], dict[str, int]]] = {
        policy.metadata.name: ([], {}) for policy in ranked
    }
    for node in nodes:
        if node.labels.get("kubernetes.io/os", "linux") != "linux":
            continue
        governor = None
        for policy in ranked:
            if policy.spec.node_selector.matches(node.labels):
                governed, conflicts = shares[policy.metadata.name]
                if governor is None:
                    governor = policy.metadata.name
                    governed.append(node)
                else:
                    conflicts[governor] = conflicts.get(governor, 0) + 1
    return shares
