"""Guesses from a container's image, name and ports what runs in it."""

import re

from dbsched_api.database import Engine
from dbsched_api.kube.client import Json

POOLERS = "pgbouncer|pgpool|pgcat|odyssey"

# Words in the names of an engine's images and containers, and the ports that it usually opens.
_MARKS = {
    Engine.POSTGRESQL: (
        "postgres|pgvector|pgvecto|postgis|timescale|spilo|patroni|citus|paradedb|orioledb",
        {5432},
    ),
    Engine.CLICKHOUSE: ("clickhouse", {8123}),
    Engine.MILVUS: ("milvus", {19530}),
    Engine.GENERIC: (
        "mysql|mariadb|percona|mongo|redis|valkey|keydb|cassandra|scylla|cockroach|yugabyte|tidb"
        "|tikv|mssql|elasticsearch|opensearch|qdrant|weaviate|couchdb|couchbase|influxdb|neo4j",
        {1433, 1521, 3306, 6379, 9042, 26257, 27017},
    ),
}
_RELAYS = re.compile(f"proxy|{POOLERS}")
_TOOLS = re.compile(
    "exporter|metrics|operator|admin|backup|backrest|postgrest|express|commander|insight|dashboards"
)


def image_name(container: Json) -> str:
    return str(re.split("[:@]", container["image"].partition("@")[0].rpartition("/")[2])[0])


def engine_of(container: Json) -> Engine | None:
    """`generic` is a database of another kind, and None is no database."""
    if _is_helper(container):
        return None
    by_name = (kind for kind, (words, _) in _MARKS.items() if re.search(words, _names(container)))
    return next(by_name, None) or _by_port(container)


def _names(container: Json) -> str:
    return f"{image_name(container)} {container['name']}"


def _by_port(container: Json) -> Engine | None:
    ports = {each["containerPort"] for each in container.get("ports", ())}
    return next((kind for kind, (_, usual) in _MARKS.items() if ports & usual), None)


def _is_helper(container: Json) -> bool:
    """Some operators ship the server in an image that is named after themselves."""
    tool = _TOOLS.search(_names(container)) and not _by_port(container)
    return bool(tool or _RELAYS.search(image_name(container)))


def server_of(pod: Json, engine: Engine) -> Json:
    """A service mesh or an exporter may come first, and a sidecar may use the server's image."""

    def likeness(container: Json) -> tuple[bool, bool, bool]:
        return engine_of(container) is engine, not _is_helper(container), "ports" in container

    server: Json = max(pod["spec"]["containers"], key=likeness)
    return server
