"""The teams' part of a NodeSchedule, which grows with the node's pods and not with the cluster.

The operator watches no pods. An agent reports the namespaces that it has, and is given the selector
of each ScheduledDatabase in them. It reports which of those select a pod, and is given them whole.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dbsched_api.database import Database, Mode, team_of
from dbsched_api.revision import KERNEL, Entry, Resolved
from dbsched_api.schedule import TeamDatabase
from dbsched_operator.fleet import Node, NodeTeams, Part

MAX_BYTES = 384 << 10
"""Of all parts on a node. With the policy's part and the status, that is within etcd's limit."""


class Parts(NamedTuple):
    """One ScheduledDatabase's."""

    selecting: Part | None = None
    """For the other nodes of its namespace. None if it is to run nowhere."""
    by_host: Mapping[str, Part] = {}


Offers = Mapping[str, Mapping[str, Parts | None]]
"""By admitted namespace, and then by entry. None for one that has no plan yet."""


class Composer:
    """For one policy's nodes. One keeps its answer until it, or a namespace of its, changes."""

    def __init__(self) -> None:
        self._offers: Offers = {}
        self._last: dict[str, tuple[Node, set[str], NodeTeams]] = {}

    def compose(self, nodes: Iterable[Node], mode: Mode, offers: Offers) -> dict[str, NodeTeams]:
        changed = {n for n in {*offers, *self._offers} if offers.get(n) != self._offers.get(n)}
        before, self._last, self._offers = self._last, {}, offers
        for node in nodes:
            last = before.get(node.name)
            if not (
                last and (last[0], last[2].mode) == (node, mode) and changed.isdisjoint(last[1])
            ):
                last = node, _namespaces(node), _compose(node, mode, offers)
            self._last[node.name] = last
        return {name: teams for name, (_, _, teams) in self._last.items()}


def selecting(entry: Database) -> Part:
    fields = {"name", "namespace", "pod_selector", "engine", "work_class"}
    stub = Entry(mode=Mode.DISABLED, **{field: getattr(entry, field) for field in fields})
    return Part.of(TeamDatabase(stable=Resolved(revision=KERNEL, databases=(stub,))).wire())


def _namespaces(node: Node) -> set[str]:
    if not (report := node.last_report):
        return set()
    return {*report.namespaces, *filter(None, (team_of(each.name) for each in report.teams))}


def _compose(node: Node, mode: Mode, offers: Offers) -> NodeTeams:
    """One that has no plan yet keeps what the node has."""
    given = node.teams.parts if node.teams else {}
    if node.last_report is None:
        return NodeTeams(mode, given)
    whole, least = dict[str, dict[str, Part]](), dict[str, dict[str, Part]]()
    for namespace in _namespaces(node):
        for name, parts in offers.get(namespace, {}).items():
            stub = parts.selecting if parts else given.get(name)
            own = parts.by_host.get(node.name, stub) if parts else stub
            if stub and own:
                least.setdefault(namespace, {})[name] = stub
                whole.setdefault(namespace, {})[name] = own
    _shrink(whole, least)
    return NodeTeams(mode, dict(sorted(part for own in whole.values() for part in own.items())))


def _shrink(parts: dict[str, dict[str, Part]], stubs: Mapping[str, dict[str, Part]]) -> None:
    """The largest namespace gives way first, so that it crowds out no other. It falls back to its
    stubs, and if it is then still the largest, to nothing."""
    sizes = {namespace: _size(own) for namespace, own in parts.items()}
    while sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=lambda each: (sizes[each], each))
        parts[largest] = {} if parts[largest] is stubs[largest] else stubs[largest]
        sizes[largest] = _size(parts[largest])


def _size(parts: Mapping[str, Part]) -> int:
    return sum(part.size for part in parts.values())
