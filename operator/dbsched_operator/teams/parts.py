"""The teams' part of a NodeSchedule, which grows with the node's pods and not with the cluster.

The operator watches no pods. An agent reports the namespaces that it has, and is given the selector
of each ScheduledDatabase in them. It reports which of those select a pod, and is given them whole.
"""

from collections.abc import Callable, Iterable, Mapping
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


def selecting(entry: Database) -> Part:
    fields = {"name", "namespace", "pod_selector", "engine", "work_class"}
    stub = Entry(mode=Mode.DISABLED, **{field: getattr(entry, field) for field in fields})
    return Part.of(TeamDatabase(stable=Resolved(revision=KERNEL, databases=(stub,))).wire())


def compose(
    node: Node, mode: Mode, parts_in: Callable[[str], Iterable[tuple[str, Parts | None]]]
) -> NodeTeams:
    """`parts_in` gives a namespace's by name. One that has no plan yet keeps what the node has."""
    given, report = node.teams.parts if node.teams else {}, node.last_report
    if report is None:
        return NodeTeams(mode, given)
    hosted = {each.name for each in report.teams}
    whole, least = dict[str, dict[str, Part]](), dict[str, dict[str, Part]]()
    for namespace in {*report.namespaces, *filter(None, map(team_of, hosted))}:
        for name, parts in parts_in(namespace):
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
