"""Guesses from a container's image, name and ports what runs in it."""

import re
from typing import NamedTuple

from dbsched_api.database import Engine
from dbsched_api.kube.client import Json


class Kind(NamedTuple):
    """A kind of database."""

    name: str
    engine: Engine
    words: str
    """In the names of its images and containers."""
    ports: tuple[int, ...] = ()


_KINDS = (
    Kind(
        "PostgreSQL",
        Engine.POSTGRESQL,
        "postgres|pgvector|pgvecto|postgis|timescale|spilo|patroni|citus|paradedb|orioledb",
        (5432,),
    ),
    Kind("ClickHouse", Engine.CLICKHOUSE, "clickhouse", (8123,)),
    Kind("Milvus", Engine.MILVUS, "milvus", (19530,)),
    # Percona makes a MongoDB too, so this comes before MySQL.
    Kind("MongoDB", Engine.GENERIC, "mongo", (27017,)),
    Kind("MySQL", Engine.MYSQL, "mysql|percona", (3306,)),
    Kind("MariaDB", Engine.MYSQL, "mariadb"),
    Kind("Redis", Engine.GENERIC, "redis", (6379,)),
    Kind("Cassandra", Engine.GENERIC, "cassandra", (9042,)),
    Kind("CockroachDB", Engine.GENERIC, "cockroach", (26257,)),
    Kind("SQL Server", Engine.GENERIC, "mssql|sqlserver", (1433,)),
    Kind("Oracle Database", Engine.GENERIC, "oracle-(xe|free|db)", (1521,)),
    Kind("ScyllaDB", Engine.GENERIC, "scylla"),
    Kind("YugabyteDB", Engine.GENERIC, "yugabyte"),
    *(
        Kind(name, Engine.GENERIC, name.lower())
        for name in (
            *("Valkey", "KeyDB", "Memcached", "TiDB", "TiKV", "Elasticsearch", "OpenSearch"),
            *("Qdrant", "Weaviate", "CouchDB", "Couchbase", "InfluxDB", "QuestDB", "Neo4j"),
        )
    ),
)
_POOLERS = re.compile(
    "pgbouncer|pgpool|pgcat|odyssey|proxysql|maxscale|vtgate|(mysql|community|enterprise)-router"
)
_TOOLS = re.compile(
    "exporter|metrics|operator|admin|backup|backrest|postgrest|express|commander|insight|dashboards"
    "|orchestrator|toolkit"
)


def image_name(container: Json) -> str:
    return str(re.split("[:@]", container["image"].partition("@")[0].rpartition("/")[2])[0])


def kind_of(container: Json) -> Kind | None:
    """None is no database. The image says more than the container's name, and that than a port."""
    if _is_helper(container):
        return None
    names = image_name(container), container["name"]
    by_name = (kind for name in names for kind in _KINDS if re.search(kind.words, name))
    return next(by_name, None) or kind_by_port(container)


def pools(container: Json) -> bool:
    return bool(_POOLERS.search(_names(container)))


def _names(container: Json) -> str:
    return f"{image_name(container)} {container['name']}"


def kind_by_port(container: Json) -> Kind | None:
    ports = {each["containerPort"] for each in container.get("ports", ())}
    return next((kind for kind in _KINDS if ports.intersection(kind.ports)), None)


def _is_helper(container: Json) -> bool:
    """Some operators ship the server in an image that is named after themselves."""
    tool = _TOOLS.search(_names(container)) and not kind_by_port(container)
    relays = "proxy" in image_name(container) or container["name"] == "haproxy"
    return bool(tool or relays or pools(container))


def server_of(pod: Json, engine: Engine) -> Json:
    """A service mesh or an exporter may come first, and a sidecar may use the server's image."""

    def likeness(container: Json) -> tuple[bool, bool, bool]:
        kind = kind_of(container)
        return bool(kind and kind.engine is engine), not _is_helper(container), "ports" in container

    server: Json = max(pod["spec"]["containers"], key=likeness)
    return server
