"""Groups pods into databases, each with a name of its own and a selector for its servers alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dbsched_api.classes import WorkClass
from dbsched_api.selector import Requirement
from dbsched_cli.cluster import Json
from dbsched_cli.starter.products import Found, recognise

Labels = dict[str, str]

_FLEETING = re.compile("hash|uid|pod-name|index|job-name|version|chart|revision")
"""Labels whose values change when a pod is replaced."""
_MOST_REQUIREMENTS = 16


def survey(pods: Iterable[Json]) -> tuple[list[Found], list[Found]]:
    """The databases, and those whose servers no selector can tell from other pods."""
    databases: dict[str, tuple[Found, list[Labels]]] = {}
    others: dict[str, list[Labels]] = defaultdict(list)
    for pod in pods:
        namespace, labels = pod["metadata"]["namespace"], pod["metadata"].get("labels", {})
        if found := recognise(pod):
            key = repr((namespace, found.instance, found.work_class.rank, found.labels))
            databases.setdefault(key, (replace(found, namespace=namespace), []))[1].append(labels)
        else:
            others[namespace].append(labels)

    named: dict[str, Found] = {}
    inseparable = []
    for _, (found, servers) in sorted(databases.items()):
        if narrowed := _narrowed(found, servers, others[found.namespace]):
            name = next(name for name in _names(found, len(databases)) if name not in named)
            named[name] = replace(narrowed, name=name, pods=len(servers))
        else:
            inseparable.append(found)
    return list(named.values()), inseparable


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
        if not _FLEETING.search(key):
            yield Requirement(key=key, operator="NotIn", values=(value,))
    for key in sorted(other):
        yield Requirement(key=key, operator="DoesNotExist")
    for key in sorted(server.keys() - other.keys()):
        yield Requirement(key=key, operator="Exists")


def _names(found: Found, databases: int) -> Iterable[str]:
    plain = found.instance + "-indexing" * (found.work_class is WorkClass.BACKGROUND)
    longer = _as_name(f"{found.namespace}-{plain}")
    return _as_name(plain), longer, *(f"{longer}-{number}" for number in range(2, databases + 2))


def _as_name(words: str) -> str:
    return re.sub("[^a-z0-9]+", "-", words.lower())[:50].strip("-") or "database"
