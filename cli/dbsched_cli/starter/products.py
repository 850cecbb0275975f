"""Tells from a pod's labels what it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dbsched_api.classes import WorkClass
from dbsched_api.database import Engine
from dbsched_api.kube.client import Json
from dbsched_api.labels import APP_NAME, COMPONENT
from dbsched_api.selector import Requirement, Selector
from dbsched_cli.starter.command_line import server_command
from dbsched_cli.starter.containers import Kind, image_name, kind_by_port, kind_of, pools, server_of
from dbsched_cli.starter.ports import Listener

_INSTANCE = "app.kubernetes.io/instance"
_PART_OF = "app.kubernetes.io/part-of"
_CREATED_BY = "app.kubernetes.io/created-by"
_VITESS = "planetscale.com"
_CRUNCHY = "postgres-operator.crunchydata.com"
_ALTINITY = "clickhouse.altinity.com"
_SEARCHERS = ("standalone", "proxy", "querynode", "streamingnode")
# A chart's name for its application, and those of its components that are servers.
_CHARTS = (
    ("Bitnami", "postgresql", Engine.POSTGRESQL, WorkClass.OLTP, ("primary", "read")),
    ("Bitnami", "postgresql-ha", Engine.POSTGRESQL, WorkClass.OLTP, ("postgresql",)),
    ("Bitnami", "mysql", Engine.MYSQL, WorkClass.OLTP, ("primary", "secondary")),
    ("Bitnami", "mariadb", Engine.MYSQL, WorkClass.OLTP, ("primary", "secondary")),
    ("Bitnami", "clickhouse", Engine.CLICKHOUSE, WorkClass.OLAP, ("clickhouse",)),
    ("Milvus", "milvus", Engine.MILVUS, WorkClass.VECTOR, _SEARCHERS),
    ("Milvus", "milvus", Engine.MILVUS, WorkClass.BACKGROUND, ("indexnode", "datanode")),
)
_IMAGES = {
    **dict.fromkeys(("postgres", "pgvector", "postgis", "timescaledb"), Engine.POSTGRESQL),
    **dict.fromkeys(("patroni", "timescaledb-ha"), Engine.POSTGRESQL),
    **dict.fromkeys(("mysql", "mysql-server", "community-server", "mariadb"), Engine.MYSQL),
    **dict.fromkeys(("percona", "percona-server", "percona-xtradb-cluster"), Engine.MYSQL),
    "clickhouse-server": Engine.CLICKHOUSE,
}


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
    kind: str = ""
    """Such as MariaDB or MongoDB, where the engine does not say."""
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
    ("Patroni", Engine.POSTGRESQL, "cluster-name", {"application": "patroni"}),
    ("Crunchy", Engine.POSTGRESQL, f"{_CRUNCHY}/cluster", {f"{_CRUNCHY}/data": "postgres"}),
    ("Altinity", Engine.CLICKHOUSE, f"{_ALTINITY}/chi", {f"{_ALTINITY}/app": "chop"}),
    ("Oracle", Engine.MYSQL, "mysql.oracle.com/cluster", {"component": "mysqld"}),
    ("Percona", Engine.MYSQL, _INSTANCE, {APP_NAME: "percona-xtradb-cluster", COMPONENT: "pxc"}),
    ("Percona", Engine.MYSQL, _INSTANCE, {APP_NAME: "percona-server", COMPONENT: "mysql"}),
    ("Percona", Engine.MYSQL, _INSTANCE, {APP_NAME: "mysql", _PART_OF: "percona-server"}),
    ("MOCO", Engine.MYSQL, _INSTANCE, {APP_NAME: "mysql", _CREATED_BY: "moco"}),
    ("Vitess", Engine.MYSQL, f"{_VITESS}/cluster", {f"{_VITESS}/component": "vttablet"}),
    ("Bitnami", Engine.MYSQL, _INSTANCE, {APP_NAME: "mariadb-galera"}),
    ("mariadb-operator or a chart", Engine.MYSQL, _INSTANCE, {APP_NAME: "mariadb"}),
)


def recognise(pod: Json) -> Found | None:
    """A database that has no engine of its own is found as `generic`."""
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    if is_pooler(pod) or _is_job(pod):
        return None
    found = _from_chart(labels) or _from_operator(labels) or _from_image(pod, labels)
    if found and found.engine is Engine.MYSQL:
        # Its exporter, or a Vitess tablet whose server is elsewhere, can have the same labels.
        kind = _kind_among([server_of(pod, found.engine)])
        return replace(found, kind=kind.name) if kind and kind.engine is found.engine else None
    return found


def _from_operator(labels: dict[str, str]) -> Found | None:
    for product, engine, key, marks in _BY_LABELS:
        if key in labels and marks.items() <= labels.items():
            return Found(
                product, labels[key], engine, _class_of(engine), {key: labels[key]} | marks
            )
    return None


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
    """A server run from its plain image. Clients and backups use that too, but not its port."""
    own = {key: labels[key] for key in (APP_NAME, _INSTANCE, COMPONENT, "app") if key in labels}
    if not own:
        return None
    instance = own.get(_INSTANCE) or own.get("app") or next(iter(own.values()))
    for container in pod["spec"]["containers"]:
        engine = _IMAGES.get(image_name(container))
        if engine and (kind_by_port(container) or server_command(container) is not None):
            return Found("its own image", instance, engine, _class_of(engine), own)
    if (kind := _kind_among(pod["spec"]["containers"])) and kind.engine is Engine.GENERIC:
        return Found("its own image", instance, kind.engine, WorkClass.OLTP, own, kind=kind.name)
    return None


def _class_of(engine: Engine) -> WorkClass:
    return WorkClass.OLAP if engine is Engine.CLICKHOUSE else WorkClass.OLTP


def _kind_among(containers: list[Json]) -> Kind | None:
    """A name such as admin-db looks like a tool's, so images alone get a second try."""
    unnamed = [each | {"name": ""} for each in containers]
    return next(filter(None, map(kind_of, containers + unnamed)), None)


def _is_job(pod: Json) -> bool:
    return any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ()))


def without_engine(kind: str) -> str:
    return (
        f"{kind} has no engine of its own. With generic, dbsched ranks such a pod against others "
        "and demotes the threads that rules name, but sees no statements or locks; see "
        "examples/generic.yaml"
    )


def why_not(pod: Json) -> str | None:
    """For a pod that was not recognised. None unless it looks like part of a database."""
    if is_pooler(pod):
        return "a connection pooler or router is not a server"
    if (kind := _kind_among(pod["spec"]["containers"])) is None:
        return None
    if _is_job(pod):
        return "a Job is not a server; to let it give way, add it with class: background"
    if kind.engine is Engine.GENERIC:
        return without_engine(kind.name)
    return (
        f"it looks like {kind.name}, but its labels and command are not those of a server that "
        f"init knows; if it is one, add it from examples/{kind.engine}.yaml"
    )


def is_pooler(pod: Json) -> bool:
    """By its first container: a database may well have a pooler as a sidecar."""
    labels = pod["metadata"].get("labels", {})
    return (
        labels.get("cnpg.io/podRole") == "pooler"
        or labels.get("application") == "db-connection-pooler"
        or labels.get(f"{_CRUNCHY}/role") == "pgbouncer"
        or pools(pod["spec"]["containers"][0])
    )
