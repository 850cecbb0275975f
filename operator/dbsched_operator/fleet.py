"""The nodes as one pass sees them, and which policy governs each."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import Any, NamedTuple, Self

from dbsched_api.database import Mode
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.rollout import Analysis
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import ScheduleStatus
from dbsched_api.stop_keys import FLEET, key

RELEASE = version("dbsched")
REVOKED_S = 0.0
"""A lease that ends at this time marks a canary as lost."""
CONFIRM_AFTER = "confirmAfterSeconds"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Given:
    """What a node's NodeSchedule asks of it, in brief."""

    generation: int
    """The first in which it asked this."""
    owner_uid: str
    fingerprint: str
    """Of the whole spec but the lease, the teams and when to confirm."""
    trial: str | None = None
    role: Role | None = None
    lease_until_s: float = 0.0

    @classmethod
    def of(cls, spec: Json, generation: int = 0, owner_uid: str = "") -> Self:
        brief, candidate = (generation, owner_uid, fingerprint(spec)), spec.get("candidate")
        if not candidate:
            return cls(*brief)
        until_s = datetime.fromisoformat(candidate["leaseUntil"].upper()).timestamp()
        return cls(*brief, candidate["trial"], Role(candidate["role"]), until_s)

    def differs_from(self, other: "Given | None") -> bool:
        """By more than a renewal."""
        return (
            other is None
            or (other.owner_uid, other.fingerprint) != (self.owner_uid, self.fingerprint)
            or (other.lease_until_s == REVOKED_S) != (self.lease_until_s == REVOKED_S)
        )


def fingerprint(spec: Json) -> str:
    spec = {key: value for key, value in spec.items() if key not in ("teams", CONFIRM_AFTER)}
    if "candidate" in spec:
        spec["candidate"] = spec["candidate"] | {"leaseUntil": None}
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()


class Part(NamedTuple):
    """One ScheduledDatabase in a NodeSchedule, or as it should be there."""

    spec: Json
    given: Given
    size: int
    renew_before_s: float

    @classmethod
    def of(cls, spec: Json, renew_before_s: float = REVOKED_S) -> "Part":
        return cls(spec, Given.of(spec), len(json.dumps(spec)), renew_before_s)


class NodeTeams(NamedTuple):
    mode: Mode
    parts: Mapping[str, Part]
    """By entry."""

    @classmethod
    def of(cls, wire: Json) -> "NodeTeams":
        parts = wire.get("databases", ())
        by_name = {each["stable"]["databases"][0]["name"]: Part.of(each) for each in parts}
        return cls(Mode(wire["mode"]), by_name)

    def wire(self) -> Json:
        return {"mode": self.mode, "databases": [part.spec for part in self.parts.values()]}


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
    teams: NodeTeams | None = None
    """As its NodeSchedule has them."""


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
