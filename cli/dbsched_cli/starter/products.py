"""Tells from a pod's labels what it runs. No selector made here can match a pooler."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from dbsched_api.classes import WorkClass
from dbsched_api.database import Engine
from dbsched_api.labels import APP_NAME, COMPONENT
from dbsched_cli.cluster import Json

_INSTANCE = "app.kubernetes.io/instance"
_CRUNCHY = "postgres-operator.crunchydata.com"
_ALTINITY = "clickhouse.altinity.com"
_MILVUS = {
    WorkClass.VECTOR: ("standalone", "proxy", "querynode", "streamingnode"),
    WorkClass.BACKGROUND: ("indexnode", "datanode"),
}
_IMAGES = {
    **dict.fromkeys(("postgres", "pgvector", "postgis", "timescaledb"), Engine.POSTGRESQL),
    "clickhouse-server": Engine.CLICKHOUSE,
}
_PORTS = {Engine.POSTGRESQL: 5432, Engine.CLICKHOUSE: 8123, Engine.MILVUS: 9091}
_CLASSES = {Engine.POSTGRESQL: WorkClass.OLTP, Engine.CLICKHOUSE: WorkClass.OLAP}


@dataclass(frozen=True, slots=True)
class Found:
    """One database, as an entry of a policy would select it."""

    product: str
    instance: str
    """What its own operator or chart calls it."""
    engine: Engine
    work_class: WorkClass
    labels: Mapping[str, str]
    one_of: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Labels that may have any of several values."""
    name: str = ""
    namespace: str = ""
    pods: int = 0

    @property
    def port(self) -> int:
        return _PORTS[self.engine]

    @property
    def selector(self) -> Json:
        expressions = [
            {"key": key, "operator": "In", "values": list(values)}
            for key, values in self.one_of.items()
        ]
        return {"matchLabels": dict(self.labels)} | (
            {"matchExpressions": expressions} if expressions else {}
        )


# The label that names the instance, and those that set its servers apart from poolers and jobs.
_BY_LABELS = (
    ("CloudNativePG", Engine.POSTGRESQL, "cnpg.io/cluster", {"cnpg.io/podRole": "instance"}),
    ("Zalando", Engine.POSTGRESQL, "cluster-name", {"application": "spilo"}),
    ("Crunchy", Engine.POSTGRESQL, f"{_CRUNCHY}/cluster", {f"{_CRUNCHY}/data": "postgres"}),
    ("Altinity", Engine.CLICKHOUSE, f"{_ALTINITY}/chi", {f"{_ALTINITY}/app": "chop"}),
)


def recognise(pod: Json) -> Found | None:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    if is_pooler(pod):
        return None
    for product, engine, key, marks in _BY_LABELS:
        if key in labels and marks.items() <= labels.items():
            return Found(product, labels[key], engine, _CLASSES[engine], {key: labels[key]} | marks)
    return _from_chart(labels) or _from_image(pod, labels)


def _from_chart(labels: dict[str, str]) -> Found | None:
    app, instance = labels.get(APP_NAME, ""), labels.get(_INSTANCE)
    if instance is None:
        return None
    own = {APP_NAME: app, _INSTANCE: instance}
    if app == "milvus":
        key = COMPONENT if COMPONENT in labels else "component"
        for work_class, components in _MILVUS.items():
            if labels.get(key) in components:
                return Found("Milvus", instance, Engine.MILVUS, work_class, own, {key: components})
    servers = {"postgresql": ("primary", "read"), "postgresql-ha": ("postgresql",)}.get(app, ())
    if labels.get(COMPONENT) in servers:
        return Found(
            "Bitnami", instance, Engine.POSTGRESQL, WorkClass.OLTP, own, {COMPONENT: servers}
        )
    return None


def _from_image(pod: Json, labels: dict[str, str]) -> Found | None:
    """A server run from its plain image. Clients and backups use that too, with a command."""
    own = {key: labels[key] for key in (APP_NAME, _INSTANCE, COMPONENT, "app") if key in labels}
    for container in pod["spec"]["containers"] if own else ():
        engine = _IMAGES.get(image_name(container))
        words = container.get("command", []) + container.get("args", [])
        if engine and (not words or re.fullmatch("-.*|postgres", words[0])):
            instance = own.get(_INSTANCE) or own.get("app") or next(iter(own.values()))
            return Found("its own image", instance, engine, _CLASSES[engine], own)
    return None


def image_name(container: Json) -> str:
    return str(re.split("[:@]", container["image"].partition("@")[0].rpartition("/")[2])[0])


def is_pooler(pod: Json) -> bool:
    """By its first container: a database may well have a pooler as a sidecar."""
    labels = pod["metadata"].get("labels", {})
    return (
        labels.get("cnpg.io/podRole") == "pooler"
        or labels.get("application") == "db-connection-pooler"
        or labels.get(f"{_CRUNCHY}/role") == "pgbouncer"
        or bool(
            re.search("pgbouncer|pgpool|pgcat|odyssey", image_name(pod["spec"]["containers"][0]))
        )
    )


def survey(pods: Iterable[Json]) -> list[Found]:
    """The databases that these pods make up, each with a name of its own."""
    databases: dict[tuple[str, str, WorkClass, str], Found] = {}
    for pod in pods:
        if found := recognise(pod):
            namespace = pod["metadata"]["namespace"]
            key = (namespace, found.instance, found.work_class, repr(found.labels))
            count = databases[key].pods + 1 if key in databases else 1
            databases[key] = replace(found, namespace=namespace, pods=count)
    named: dict[str, Found] = {}
    for _, found in sorted(databases.items()):
        plain = (
            f"{found.instance}-indexing"
            if found.work_class is WorkClass.BACKGROUND
            else found.instance
        )
        longer = _as_name(f"{found.namespace}-{plain}")
        numbered = (f"{longer}-{number}" for number in range(2, len(databases) + 2))
        name = next(name for name in (_as_name(plain), longer, *numbered) if name not in named)
        named[name] = replace(found, name=name)
    return list(named.values())


def _as_name(words: str) -> str:
    return re.sub("[^a-z0-9]+", "-", words.lower())[:50].strip("-") or "database"
