"""The NodeSchedule that each node should have, and which of them need writing."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from dbsched_api import labels
from dbsched_api.gain import MeasureGain
from dbsched_api.policy import Metadata
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec, Switchback
from dbsched_operator import first_release
from dbsched_operator.fleet import Fleet, Given, Node
from dbsched_operator.rollout.canaries import REVOKED_S
from dbsched_operator.rollout.evaluation import Assignment
from dbsched_operator.rollout.state import moment

Json = dict[str, Any]

LEASE_WINDOWS = {Role.CANARY: 6, Role.SHADOW: 30}
"""A shadow is on every node and changes nothing, so it is renewed less often."""
MIN_LEASE_S = 20


@dataclass(frozen=True, slots=True)
class Order:
    """One spec, shared by all the nodes that should have it."""

    owner: Metadata
    spec: Json
    fingerprint: str
    lease_until_s: float = 0.0
    renew_before_s: float = 0.0
    """A lease that ends before this time is renewed."""

    @classmethod
    def of(cls, owner: Metadata, spec: ScheduleSpec, now_s: float) -> Self:
        wire = spec.wire()
        until_s = spec.candidate.lease_until.timestamp() if spec.candidate else REVOKED_S
        renew_before_s = REVOKED_S if until_s == REVOKED_S else (now_s + until_s) / 2
        return cls(owner, wire, fingerprint(wire), until_s, renew_before_s)

    def is_new_to(self, given: Given | None) -> bool:
        """Whether it differs by more than a renewal."""
        return (
            given is None
            or (given.owner_uid, given.fingerprint) != (self.owner.uid, self.fingerprint)
            or (given.lease_until_s == REVOKED_S) != (self.lease_until_s == REVOKED_S)
        )

    def manifest(self, node: str) -> Json:
        return {
            "apiVersion": labels.API_VERSION,
            "kind": "NodeSchedule",
            "metadata": {
                "name": node,
                "labels": {labels.POLICY: self.owner.name},
                "ownerReferences": [owner_reference(self.owner)],
            },
            "spec": self.spec,
        }


def owner_reference(policy: Metadata) -> Json:
    """Deleting a policy then removes what it owns, with no finalizer and no operator."""
    return {
        "apiVersion": labels.API_VERSION,
        "kind": "SchedulingPolicy",
        "name": policy.name,
        "uid": policy.uid,
    }


def fingerprint(spec: Json) -> str:
    if "candidate" in spec:
        spec = spec | {"candidate": spec["candidate"] | {"leaseUntil": None}}
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()


def given_by(schedule: Json) -> Given:
    """Read what a NodeSchedule from the API server asks."""
    metadata, candidate = schedule["metadata"], schedule["spec"].get("candidate")
    owner_uid = next((owner["uid"] for owner in metadata.get("ownerReferences", ())), "")
    brief = (metadata["generation"], owner_uid, fingerprint(schedule["spec"]))
    if not candidate:
        return Given(*brief)
    until_s = datetime.fromisoformat(candidate["leaseUntil"].upper()).timestamp()
    return Given(*brief, candidate["trial"], Role(candidate["role"]), until_s)


def orders(
    owner: Metadata,
    stable: Resolved,
    assignment: Assignment | None,
    window_s: int,
    fleet: Fleet,
    measure_gain: MeasureGain | None = None,
) -> dict[str, Order]:
    """By node."""
    by_node = _orders(owner, stable, assignment, window_s, fleet, measure_gain)
    if behind := [node.name for node in fleet.nodes if first_release.runs_on(node)]:
        if assignment:
            assignment = replace(assignment, policy=first_release.readable(assignment.policy))
        older = _orders(owner, first_release.readable(stable), assignment, window_s, fleet)
        by_node |= {name: older[name] for name in behind}
    return by_node


def _orders(
    owner: Metadata,
    stable: Resolved,
    assignment: Assignment | None,
    window_s: int,
    fleet: Fleet,
    measure_gain: MeasureGain | None = None,
) -> dict[str, Order]:
    def order(candidate: Candidate | None) -> Order:
        spec = ScheduleSpec(
            policy=owner.name,
            stable=stable,
            candidate=candidate,
            window_s=window_s,
            measure_gain=measure_gain,
        )
        return Order.of(owner, spec, fleet.now_s)

    by_node = dict.fromkeys((node.name for node in fleet.nodes), order(None))
    if assignment:
        lease_s = max(LEASE_WINDOWS[assignment.role] * window_s, MIN_LEASE_S)
        switchback = Switchback(period_s=window_s, seed=zlib.crc32(assignment.trial.encode()))
        for names, until_s in (
            (assignment.nodes, fleet.now_s + lease_s),
            (assignment.lost, REVOKED_S),
        ):
            candidate = Candidate(
                policy=assignment.policy,
                role=assignment.role,
                trial=assignment.trial,
                lease_until=moment(until_s),
                switchback=switchback if assignment.role is Role.CANARY else None,
            )
            by_node |= dict.fromkeys(names, order(candidate))
    return by_node


def due(nodes: Mapping[str, Node], by_node: Mapping[str, Order]) -> Iterator[tuple[Node, Order]]:
    """The writes to make: first to canaries, where harm could be, and renewals of shadows last."""
    writes = []
    for name, order in by_node.items():
        given = nodes[name].given
        new = order.is_new_to(given)
        if new or (given and given.lease_until_s < order.renew_before_s):
            canary = bool(given and given.role is Role.CANARY)
            writes.append((not canary, not new, name))
    return ((nodes[name], by_node[name]) for *_, name in sorted(writes))
