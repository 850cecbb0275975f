"""Tells from a pod's labels what it runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from dbsched_api.classes import WorkClass
from dbsched_api.database import Engine
from dbsched_api.kube.client import Json
from dbsched_api.labels import APP_NAME, COMPONENT
from dbsched_api.selector import Requirement, Selector
from dbsched_cli.starter.containers import POOLERS, engine_of, image_name
from dbsched_cli.starter.ports import Listener

_INSTANCE = "app.kubernetes.io/instance"
_CRUNCHY = "postgres-operator.crunchydata.com"
_ALTINITY = "clickhouse.altinity.com"
_SEARCHERS = ("standalone", "proxy", "querynode", "streamingnode")
# A chart's name for its application, and those of its components that are servers.
_CHARTS = (
    ("Bitnami", "postgresql", Engine.POSTGRESQL, WorkClass.OLTP, ("primary", "read")),
    ("Bitnami", "postgresql-ha", Engine.POSTGRESQL, WorkClass.OLTP, ("postgresql",)),
    ("Bitnami", "clickhouse", Engine.CLICKHOUSE, WorkClass.OLAP, ("clickhouse",)),
    ("Milvus", "milvus", Engine.MILVUS, WorkClass.VECTOR, _SEARCHERS),
    ("Milvus", "milvus", Engine.MILVUS, WorkClass.BACKGROUND, ("indexnode", "datanode")),
)
_IMAGES = {
    **dict.fromkeys(("postgres", "pgvector", "postgis", "timescaledb"), Engine.POSTGRESQL),
    "clickhouse-server": Engine.CLICKHOUSE,
}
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
    requirements: tuple[Requirement, ...] = ()
    name: str = ""
    namespace: str = ""
    pods: int = 0
    listener: Listener | None = None

    @property
    def selector(self) -> Selector:
        return Selector(match_labels=dict(self.labels), match_expressions=self.requirements)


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
    key = COMPONENT if COMPONENT in labels else "component"
    for product, name, engine, work_class, components in _CHARTS:
        if app == name and labels.get(key) in components:
            servers = Requirement(key=key, operator="In", values=components)
            return Found(product, instance, engine, work_class, own, (servers,))
    return None


def _from_image(pod: Json, labels: dict[str, str]) -> Found | None:
    """A server run from its plain image. Clients and backups use that too, with a command."""
    own = {key: labels[key] for key in (APP_NAME, _INSTANCE, COMPONENT, "app") if key in labels}
    for container in pod["spec"]["containers"] if own else ():
        engine = _IMAGES.get(image_name(container))
        words = container.get("command", []) + container.get("args", [])
        words = [word for word in words if not word.endswith("entrypoint.sh")]
        if engine and (
            not words or re.fullmatch("-.*|(.*/)?(postgres|clickhouse-server)", words[0])
        ):
            instance = own.get(_INSTANCE) or own.get("app") or next(iter(own.values()))
            return Found("its own image", instance, engine, _CLASSES[engine], own)
    return None


def why_not(pod: Json) -> str | None:
    """For a pod that was not recognised. None unless it looks like part of a database."""
    if is_pooler(pod):
        return "a connection pooler is not a server"
    engine = next(filter(None, map(engine_of, pod["spec"]["containers"])), None)
    if engine is None:
        return None
    if any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ())):
        return "a Job is not a server; to let it give way, add it with class: background"
    if engine is Engine.GENERIC:
        return "it looks like another kind of database; add it from examples/generic.yaml"
    return (
        f"it looks like {engine}, but its labels and command are not those of a server that init "
        f"knows; if it is one, add it from examples/{engine}.yaml"
    )


def is_pooler(pod: Json) -> bool:
    """By its first container: a database may well have a pooler as a sidecar."""
    labels = pod["metadata"].get("labels", {})
    return (
        labels.get("cnpg.io/podRole") == "pooler"
        or labels.get("application") == "db-connection-pooler"
        or labels.get(f"{_CRUNCHY}/role") == "pgbouncer"
        or bool(re.search(POOLERS, image_name(pod["spec"]["containers"][0])))
    )
