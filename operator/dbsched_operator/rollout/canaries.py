"""Which nodes try a candidate.

The NodeSchedules are the only record of the choice, since a list in status would grow with the
fleet. A canary that goes silent keeps its candidate with a revoked lease, which marks it as lost.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dbsched_api.database import Database, Mode
from dbsched_api.revision import Resolved
from dbsched_api.rollout import Canary
from dbsched_api.schedule import Role
from dbsched_operator.fleet import Fleet, Node

REVOKED_S = 0.0


@dataclass(frozen=True, slots=True)
class Choice:
    canaries: Sequence[Node]
    lost: Sequence[Node]
    wanted: int
    """How many canaries the step calls for."""


def changed_entries(stable: Resolved, candidate: Resolved) -> list[Database]:
    """The entries that the candidate would treat differently, the most urgent first."""
    same_model = stable.model_digest == candidate.model_digest
    changed = (
        new
        for old, new in zip(stable.databases, candidate.databases, strict=True)
        if new.mode is Mode.ENFORCE and not (same_model and old == new)
    )
    return sorted(changed, key=lambda entry: entry.work_class.rank)


def hosted(fleet: Fleet, node: Node) -> set[str]:
    """The entries with pods on a node that is reporting and that nobody has switched off."""
    report = None if node.off else fleet.report(node)
    if report is None or not {"node", "restore"}.isdisjoint(report.latches):
        return set()
    return {entry.name for entry in report.databases if entry.pods}


def choose(fleet: Fleet, step: Canary, changed: Sequence[str], trial: str) -> Choice:
    """Keep the canaries that there are, and make up the number from nodes that the change affects.

    `changed` names those entries in order of urgency. Each gets a canary while the number allows.
    """
    selected = [
        node
        for node in fleet.nodes
        if not node.off and (step.node_selector is None or step.node_selector.matches(node.labels))
    ]
    entries = {node.name: hosted(fleet, node).intersection(changed) for node in selected}
    tried = [node for node in selected if _was_given(node, trial)]
    lost = [node for node in tried if fleet.lost(node) or _revoked_and_silent(fleet, node)]
    gone = {node.name for node in lost}
    holders = [node for node in tried if node.name not in gone and not _revoked(node)]
    holding = {node.name for node in holders}

    # A holder that is silent but not yet lost keeps its place.
    kept = [node for node in holders if entries[node.name] or not fleet.report(node)]
    spare = [node for node in selected if entries[node.name] and node.name not in holding]
    wanted = step.count(len(kept) + len(spare))
    canaries = _in_order(kept)[:wanted] if len(kept) > wanted else kept
    if len(canaries) < wanted:
        covered = set().union(*(entries[node.name] for node in canaries))
        ranked = _in_order(spare)
        first = _covering([name for name in changed if name not in covered], ranked, entries)
        ranked.sort(key=lambda node: first.get(node.name, len(first)))
        canaries = canaries + ranked[: wanted - len(canaries)]
    # While its only pod is being replaced a canary stays one, or that restart would go unseen.
    return Choice(canaries or holders, lost, wanted)


def _was_given(node: Node, trial: str) -> bool:
    return bool(node.given and (node.given.trial, node.given.role) == (trial, Role.CANARY))


def _revoked(node: Node) -> bool:
    return bool(node.given and node.given.lease_until_s == REVOKED_S)


def _revoked_and_silent(fleet: Fleet, node: Node) -> bool:
    return _revoked(node) and not fleet.report(node)


def _in_order(nodes: Collection[Node]) -> list[Node]:
    """The same nodes come first in every rollout, but those with no past to compare come last."""

    def rank(node: Node) -> tuple[bool, bytes]:
        new = not node.last_report or len(node.last_report.windows) < 2
        return new, hashlib.sha256(node.name.encode()).digest()

    return sorted(nodes, key=rank)


def _covering(
    uncovered: Sequence[str], ranked: Sequence[Node], entries: dict[str, set[str]]
) -> dict[str, int]:
    """For each entry in turn the first node that has it, with the place at which it was picked."""
    places: dict[str, int] = {}
    for name in uncovered:
        if not any(name in entries[picked] for picked in places):
            host = next((node.name for node in ranked if name in entries[node.name]), None)
            if host:
                places[host] = len(places)
    return places
