"""The NodeSchedule that each node should have, and which of them need writing."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

from dbsched_api import labels
from dbsched_api.policy import Metadata, SchedulingPolicy
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec, Switchback, TeamDatabase
from dbsched_operator import first_release
from dbsched_operator.fleet import CONFIRM_AFTER, REVOKED_S, Fleet, Given, Json, Node, NodeTeams
from dbsched_operator.rollout.evaluation import Assignment
from dbsched_operator.rollout.state import moment

LEASE_WINDOWS = {Role.CANARY: 6, Role.SHADOW: 30}
"""A shadow is on every node and changes nothing, so it is renewed less often."""
MIN_LEASE_S = 20
WRITES_PER_S = 100
MAX_CONFIRM_AFTER_S = 10
"""A confirmation costs the API server as much as an order, so agents wait out a long queue."""


@dataclass(frozen=True, slots=True)
class Order:
    """One spec, shared by all the nodes that should have it."""

    owner: Metadata
    spec: Json
    asks: Given
    renew_before_s: float
    """A lease that ends before this time is renewed."""

    @classmethod
    def of(cls, owner: Metadata, spec: ScheduleSpec | TeamDatabase, now_s: float) -> Self:
        asks = Given.of(wire := spec.wire(), owner_uid=owner.uid)
        until_s = asks.lease_until_s
        return cls(owner, wire, asks, REVOKED_S if until_s == REVOKED_S else (now_s + until_s) / 2)


class Write(NamedTuple):
    node: Node
    order: Order
    teams: NodeTeams | None
    queued: int
    """How many writes are due, this one among them."""

    def manifest(self) -> Json:
        owner, spec = self.order.owner, dict(self.order.spec)
        if self.teams:
            spec["teams"] = self.teams.wire()
        # A node that has yet to report may have the first release too.
        known = self.node.last_report and not first_release.runs_on(self.node)
        if known and (wait_s := min(self.queued // WRITES_PER_S, MAX_CONFIRM_AFTER_S)):
            spec[CONFIRM_AFTER] = wait_s
        return {
            "apiVersion": labels.API_VERSION,
            "kind": "NodeSchedule",
            "metadata": {
                "name": self.node.name,
                "labels": {labels.POLICY: owner.name},
                "ownerReferences": [owner_reference(owner)],
            },
            "spec": spec,
        }


def owner_reference(policy: Metadata) -> Json:
    """Deleting a policy then removes what it owns, with no finalizer and no operator."""
    return {
        "apiVersion": labels.API_VERSION,
        "kind": "SchedulingPolicy",
        "name": policy.name,
        "uid": policy.uid,
    }


def given_by(schedule: Json) -> Given:
    """Read what a NodeSchedule from the API server asks."""
    metadata = schedule["metadata"]
    owner_uid = next((owner["uid"] for owner in metadata.get("ownerReferences", ())), "")
    return Given.of(schedule["spec"], metadata["generation"], owner_uid)


def orders(
    policy: SchedulingPolicy,
    stable: Resolved,
    assignment: Assignment | None,
    fleet: Fleet,
    settled: bool,
) -> dict[str, Order]:
    """By node. `settled` is whether no rollout is under way."""
    owner, window_s = policy.metadata, policy.spec.rollout.analysis.window_s
    orders_by = partial(_orders, owner, window_s, fleet)
    if owner.namespace:
        return orders_by(partial(TeamDatabase, counted=not settled), stable, assignment)
    spec_of = partial(ScheduleSpec, policy=owner.name, window_s=window_s)
    measure_gain = policy.spec.measure_gain if settled else None
    by_node = orders_by(partial(spec_of, measure_gain=measure_gain), stable, assignment)
    if behind := [node.name for node in fleet.nodes if first_release.runs_on(node)]:
        if assignment:
            assignment = replace(assignment, policy=first_release.readable(assignment.policy))
        older = orders_by(spec_of, first_release.readable(stable), assignment)
        by_node |= {name: older[name] for name in behind}
    return by_node


def _orders(
    owner: Metadata,
    window_s: int,
    fleet: Fleet,
    spec_of: Callable[..., ScheduleSpec | TeamDatabase],
    stable: Resolved,
    assignment: Assignment | None,
) -> dict[str, Order]:
    def order(candidate: Candidate | None) -> Order:
        return Order.of(owner, spec_of(stable=stable, candidate=candidate), fleet.now_s)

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


def due(
    nodes: Mapping[str, Node], by_node: Mapping[str, Order], teams: Mapping[str, NodeTeams]
) -> Iterator[Write]:
    """The writes to make: first to canaries, where harm could be, and renewals of shadows last."""
    writes = []
    for name, order in by_node.items():
        node = nodes[name]
        own = None if first_release.runs_on(node) else teams.get(name)
        new, for_teams = order.asks.differs_from(node.given), _differ(own, node.teams)
        leases = [(node.given, order.renew_before_s)]
        if own and node.teams:
            leases += [
                (held.given, own.parts[entry].renew_before_s)
                for entry, held in node.teams.parts.items()
                if held.given.trial and entry in own.parts
            ]
        if new or for_teams or any(given and given.lease_until_s < at_s for given, at_s in leases):
            canary = any(given and given.role is Role.CANARY for given, _ in leases)
            writes.append(((not canary, not new, not for_teams, name), (node, order, own)))
    return (Write(*write, len(writes)) for _, write in sorted(writes, key=lambda each: each[0]))


def _differ(wanted: NodeTeams | None, held: NodeTeams | None) -> bool:
    if wanted == held:
        return False
    if not (wanted and held):
        return True
    return (wanted.mode, wanted.parts.keys()) != (held.mode, held.parts.keys()) or any(
        part.given.differs_from(held.parts[name].given) for name, part in wanted.parts.items()
    )
