"""Which nodes try a candidate.

The NodeSchedules are the only record of the choice, since a list in status would grow with the
fleet. A canary that goes silent keeps its candidate with a revoked lease, which marks it as lost.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from dbsched_api.rollout import Canary
from dbsched_api.schedule import Role
from dbsched_operator.analysis import Traffic, Work
from dbsched_operator.fleet import REVOKED_S, Fleet, Node

_BUSY_SHARE = 0.5
"""Of the busiest node's traffic. It is well above what keeps a canary one, so canaries stay put."""


@dataclass(frozen=True, slots=True)
class Choice:
    canaries: Sequence[Node]
    eligible: Sequence[Node]
    lost: Sequence[Node]
    wanted: int
    """How many canaries the step calls for."""


def hosted(fleet: Fleet, node: Node) -> set[str]:
    """The entries with pods on a node that is reporting and that nobody has switched off."""
    report = None if node.off else fleet.report(node)
    if report is None or report.switched_off:
        return set()
    return {entry.name for entry in report.databases if entry.pods}


def selected(fleet: Fleet, step: Canary) -> list[Node]:
    return [
        node
        for node in fleet.nodes
        if not node.off and (step.node_selector is None or step.node_selector.matches(node.labels))
    ]


def choose(
    fleet: Fleet,
    step: Canary,
    changed: Collection[str],
    trial: str,
    traffic: Callable[[], Traffic],
    judged: Collection[str],
) -> Choice:
    """Keep the canaries that there are, and make up the number from where the work to judge is."""
    nodes = selected(fleet, step)
    affected = {node.name for node in nodes if not hosted(fleet, node).isdisjoint(changed)}
    tried = [node for node in nodes if _was_given(node, trial)]
    lost = [node for node in tried if fleet.lost(node) or _revoked_and_silent(fleet, node)]
    gone = {node.name for node in lost}
    holders = [node for node in tried if node.name not in gone and not _revoked(node)]
    holding = {node.name for node in holders}

    # A holder that is silent but not yet lost keeps its place.
    canaries = [node for node in holders if node.name in affected or not fleet.report(node)]
    spare = [node for node in nodes if node.name in affected and node.name not in holding]
    eligible = canaries + spare
    wanted = step.count(len(eligible))
    if len(canaries) > wanted:
        canaries = _ranked(_pending(traffic(), judged), canaries, traffic())[:wanted]
    elif len(canaries) < wanted:
        ranked = _ranked(_pending(traffic(), judged, canaries), spare, traffic())
        canaries += ranked[: wanted - len(canaries)]
    # While its only pod is being replaced a canary stays one, or that restart would go unseen.
    return Choice(canaries or holders, eligible, lost, wanted)


def move(choice: Choice, traffic: Traffic, judged: Collection[str]) -> Choice:
    """Exchange the canaries that no pending work needs for nodes that carry some."""
    needed = _covering(_pending(traffic, judged), choice.canaries, traffic)
    newcomers = _covering(_pending(traffic, judged, needed), choice.eligible, traffic)
    if not newcomers:
        return choice
    by_name = {n.name: n for n in (*needed, *newcomers, *_ranked([], choice.canaries, traffic))}
    return replace(choice, canaries=list(by_name.values())[: len(choice.canaries)])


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


def _covering(pending: Sequence[Work], nodes: Sequence[Node], traffic: Traffic) -> list[Node]:
    """For each work in turn that those before do not carry, one of its busiest nodes."""
    picked: list[Node] = []
    left, ordered = list(pending), _in_order(nodes)

    def merit(node: Node) -> tuple[bool, int]:
        busy = [traffic.shares[work].get(node.name, 0.0) >= _BUSY_SHARE for work in left]
        return busy[0], sum(busy)

    while left:
        carriers = traffic.carriers(left[0])
        if best := max((n for n in ordered if n.name in carriers), key=merit, default=None):
            picked.append(best)
            left = [work for work in left if not traffic.carries(best.name, work)]
        else:
            del left[0]
    return picked


def _ranked(pending: Sequence[Work], nodes: Sequence[Node], traffic: Traffic) -> list[Node]:
    """Those that cover the pending work, then the others with traffic, then the idle."""
    others = sorted(_in_order(nodes), key=lambda node: node.name not in traffic.busy)
    return list({n.name: n for n in (*_covering(pending, nodes, traffic), *others)}.values())


def _pending(traffic: Traffic, judged: Collection[str], beside: Sequence[Node] = ()) -> list[Work]:
    """The work that has yet to pass, less what these nodes carry."""
    return [
        work
        for work in traffic.shares
        if str(work) not in judged and not any(traffic.carries(n.name, work) for n in beside)
    ]
