"""Groups pods into databases, each with a name of its own and a selector for its servers alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_api.database import Engine
from dbsched_api.kube.client import Json
from dbsched_api.selector import Requirement
from dbsched_cli.starter.ports import Listener, listener_of
from dbsched_cli.starter.products import Found, recognise, why_not, without_engine
from dbsched_cli.workloads import full_name

Labels = dict[str, str]

FLEETING = re.compile("hash|uid|pod-name|index|job-name|version|chart|revision")
"""Labels whose values change when a pod is replaced."""
_MOST_REQUIREMENTS = 16
_INSEPARABLE = "no label tells it from other pods; give it one, and run this again"


class _Server(NamedTuple):
    name: str
    labels: Labels
    listener: Listener | None


class Survey(NamedTuple):
    databases: list[Found]
    warnings: list[str]
    """They name each database-like pod that `databases` do not cover."""
    generic: list[Found]
    """Those with no engine of their own, which are only suggested."""


def survey(pods: Iterable[Json]) -> Survey:
    databases: dict[str, tuple[Found, list[_Server]]] = {}
    neighbours: dict[str, list[tuple[str, Labels]]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        namespace, labels = pod["metadata"]["namespace"], pod["metadata"].get("labels", {})
        key = ""
        if found := recognise(pod):
            place = found.engine is Engine.GENERIC, namespace, found.instance
            key = repr((*place, found.work_class.rank, found.labels, found.engine, found.kind))
            _, servers = databases.setdefault(key, (replace(found, namespace=namespace), []))
            servers.append(_Server(full_name(pod), labels, listener_of(pod, found.engine)))
        elif why := why_not(pod):
            left_out[why].append(full_name(pod))
        neighbours[namespace].append((key, labels))

    names: set[str] = set()
    result = Survey([], [], [])
    for key, (found, servers) in sorted(databases.items()):
        others = [labels for owner, labels in neighbours[found.namespace] if owner != key]
        narrowed = _narrowed(found, [each.labels for each in servers], others)
        generic = found.engine is Engine.GENERIC
        if generic or not narrowed:
            why = without_engine(found.kind) if generic else _INSEPARABLE
            left_out[why] += (each.name for each in servers)
        if not narrowed:
            continue
        names.add(name := next(n for n in _names(found, len(databases)) if n not in names))
        [(listener, _)] = Counter(each.listener for each in servers).most_common(1)
        entry = replace(narrowed, name=name, pods=len(servers), listener=listener)
        (result.generic if generic else result.databases).append(entry)
        result.warnings.extend(
            f"{each.name} listens on {each.listener.port}, and {name} has the port "
            f"{listener.port}; give that pod an earlier entry of its own"
            for each in servers
            if listener and each.listener and each.listener != listener
        )
    result.warnings.extend(f"left out {', '.join(pods)}: {why}" for why, pods in left_out.items())
    return result


def _narrowed(found: Found, servers: Sequence[Labels], others: Sequence[Labels]) -> Found | None:
    """A pooler or a backup job often shares the `app` label of a database that was made by hand."""
    selector = found.selector
    for other in others:
        if selector.matches(other):
            fitting = (r for r in _against(other, servers[0]) if all(map(r.matches, servers)))
            if not (rule := next(fitting, None)) or len(found.requirements) == _MOST_REQUIREMENTS:
                return None
            found = replace(found, requirements=(*found.requirements, rule))
            selector = found.selector
    return found


def _against(other: Labels, server: Labels) -> Iterable[Requirement]:
    """Requirements that the other pod fails. None names a server's value, which may be its role."""
    for key, value in sorted(other.items()):
        if not FLEETING.search(key):
            yield Requirement(key=key, operator="NotIn", values=(value,))
    for key in sorted(other):
        yield Requirement(key=key, operator="DoesNotExist")
    for key in sorted(server.keys() - other.keys()):
        yield Requirement(key=key, operator="Exists")


def _names(found: Found, databases: int) -> Iterable[str]:
    plain = found.instance + "-indexing" * (found.work_class is WorkClass.BACKGROUND)
    longer = as_name(f"{found.namespace}-{plain}")
    yield from (as_name(plain), longer)
    yield from (f"{longer}-{number}" for number in range(2, databases + 2))


def as_name(words: str) -> str:
    return re.sub("[^a-z0-9]+", "-", words.lower())[:50].strip("-") or "database"
