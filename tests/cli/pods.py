"""Pods as the usual operators and charts label them."""

CRUNCHY = "postgres-operator.crunchydata.com"


def pod(name, labels, image="image", namespace="shop", node=None, **container):
    spec = {"containers": [{"name": "main", "image": image} | container]}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"metadata": metadata, "spec": spec | ({"nodeName": node} if node else {})}


def _chart(name, instance, component, key="app.kubernetes.io/component"):
    return {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": instance, key: component}


def _cnpg(role):
    return {"cnpg.io/cluster": "orders", "cnpg.io/podRole": "instance", "role": role}


def _crunchy(**labels):
    return {f"{CRUNCHY}/{key}": value for key, value in (labels | {"cluster": "hippo"}).items()}


_ALTINITY = {"clickhouse.altinity.com/chi": "events", "clickhouse.altinity.com/app": "chop"}

SERVERS = {
    "orders": [pod("orders-1", _cnpg("primary")), pod("orders-2", _cnpg("replica"))],
    "acid": [pod("acid-0", {"application": "spilo", "cluster-name": "acid"})],
    "hippo": [pod("hippo-0", _crunchy(data="postgres", role="master"))],
    "wiki": [
        pod("wiki-0", _chart("postgresql", "wiki", "primary")),
        pod("wiki-read-0", _chart("postgresql", "wiki", "read")),
    ],
    "ha": [pod("ha-0", _chart("postgresql-ha", "ha", "postgresql"))],
    "logs": [pod("logs-0", _chart("clickhouse", "logs", "clickhouse"))],
    "events": [pod("chi-events-0", _ALTINITY)],
    "search": [
        pod("proxy", _chart("milvus", "search", "proxy", "component")),
        pod("querynode", _chart("milvus", "search", "querynode", "component")),
        pod("streamingnode", _chart("milvus", "search", "streamingnode", "component")),
    ],
    "search-indexing": [pod("indexnode", _chart("milvus", "search", "indexnode", "component"))],
    "plain": [pod("plain-0", {"app": "plain", "role": "primary"}, "example.com:5000/postgres:17")],
}
"""By the name that each database should get."""

OTHERS = [
    pod("orders-pooler", {"cnpg.io/cluster": "orders", "cnpg.io/podRole": "pooler"}),
    pod("orders-initdb", {"cnpg.io/cluster": "orders", "cnpg.io/jobRole": "initdb"}),
    pod("acid-pooler", {"application": "db-connection-pooler", "cluster-name": "acid"}),
    pod("hippo-pgbouncer", _crunchy(role="pgbouncer")),
    pod("hippo-repo-host", _crunchy(data="pgbackrest")),
    pod("ha-pgpool", _chart("postgresql-ha", "ha", "pgpool"), "bitnami/pgpool"),
    pod("logs-keeper", _chart("clickhouse", "logs", "keeper")),
    pod("mixcoord", _chart("milvus", "search", "mixcoord", "component")),
    pod("plain-pooler", {"app": "plain", "pod-template-hash": "5d4f"}, "edoburu/pgbouncer"),
    pod("plain-dump", {"app": "plain", "role": "backup"}, "postgres:17", command=["pg_dump"]),
    pod("web", {"app": "web"}, "nginx"),
]
