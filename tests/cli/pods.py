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


def _beside(made, *containers):
    """With other containers before its own."""
    made["spec"]["containers"][:0] = ({"name": name, "image": image} for name, image in containers)
    return made


def _app(name, instance, **more):
    labels = {"name": name, "instance": instance} | more
    return {f"app.kubernetes.io/{key.replace('_', '-')}": value for key, value in labels.items()}


def _oracle(component):
    return {"mysql.oracle.com/cluster": "innodb", "component": component, "tier": "mysql"}


def _vitess(component):
    return {"planetscale.com/cluster": "shards", "planetscale.com/component": component}


def _patroni(**role):
    return {"application": "patroni", "cluster-name": "demo"} | role


def _mysql(name, labels, image, container):
    made = pod(name, labels, image, ports=[{"name": "mysql", "containerPort": 3306}])
    made["spec"]["containers"][0]["name"] = container
    return made


_EXPORTER = "mysqld-exporter", "prom/mysqld-exporter"
_PXC_IMAGE = "percona/percona-xtradb-cluster-operator:1.12.0-{}"
_REPLICA = """
until pg_basebackup -h plain-0 -p 6432 -U postgres -D "$PGDATA" -R; do sleep 1; done
exec postgres -c hot_standby=on
"""

SERVERS = {
    "orders": [pod("orders-1", _cnpg("primary")), pod("orders-2", _cnpg("replica"))],
    "acid": [
        pod(f"acid-{n}", {"application": "spilo", "cluster-name": "acid", "spilo-role": role})
        for n, role in enumerate(("master", "replica"))
    ],
    "hippo": [
        pod(f"hippo-{n}", _crunchy(data="postgres", role=role))
        for n, role in enumerate(("master", "replica"))
    ],
    "demo": [
        pod("demo-0", _patroni(role="primary"), "patroni"),
        pod("demo-1", _patroni(), "patroni"),
    ],
    "innodb": [
        _beside(
            _mysql("innodb-0", _oracle("mysqld"), "mysql/community-server:9.1.0", "mysql"),
            ("sidecar", "mysql/community-operator"),
        )
    ],
    "pxc": [
        _beside(
            _mysql(
                "pxc-0",
                _chart("percona-xtradb-cluster", "pxc", "pxc"),
                "percona/percona-xtradb-cluster",
                "pxc",
            ),
            ("logs", _PXC_IMAGE.format("logcollector")),
        )
    ],
    "ps": [
        _mysql(
            "ps-0",
            _app("mysql", "ps", part_of="percona-server", component="database"),
            "percona/percona-server",
            "mysql",
        )
    ],
    "old-ps": [
        _mysql(
            "old-ps-0",
            _chart("percona-server", "old-ps", "mysql"),
            "percona/percona-server",
            "mysql",
        )
    ],
    "moco": [_mysql("moco-0", _app("mysql", "moco", created_by="moco"), "moco/mysql", "mysqld")],
    "shards": [
        _beside(
            _mysql("tablet", _vitess("vttablet"), "vitess/lite", "mysqld"),
            ("vttablet", "vitess/lite"),
            _EXPORTER,
        )
    ],
    "maria": [_mysql("maria-0", _app("mariadb", "maria"), "library/mariadb:11.4", "mariadb")],
    "galera": [
        _mysql(
            "galera-0", _app("mariadb-galera", "galera"), "bitnami/mariadb-galera", "mariadb-galera"
        )
    ],
    **{
        f"blog-{name}": [
            _mysql(f"{name}-{part}", _chart(name, f"blog-{name}", part), f"bitnami/{name}", name)
            for part in ("primary", "secondary")
        ]
        for name in ("mysql", "mariadb")
    },
    **{
        f"own-{image}": [
            pod(f"own-{image}", {"app": f"own-{image}"}, image, args=["--skip-log-bin"])
        ]
        for image in ("mysql", "mariadb", "percona")
    },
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
    "plain": [
        pod("plain-0", {"app": "plain", "role": "primary"}, "example.com:5000/postgres:17"),
        pod(
            "plain-1",
            {"app": "plain", "role": "replica"},
            "postgres:17",
            command=["bash", "-c"],
            args=[_REPLICA],
        ),
    ],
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
    pod("acid-backup", {"application": "spilo-logical-backup", "cluster-name": "acid"}),
    _mysql("innodb-router", _oracle("mysqlrouter"), "mysql/community-router", "router"),
    *(
        _mysql(
            f"pxc-{part}",
            _chart("percona-xtradb-cluster", "pxc", part),
            _PXC_IMAGE.format(part),
            part,
        )
        for part in ("haproxy", "proxysql")
    ),
    _mysql(
        "ps-router",
        _app("router", "ps", part_of="percona-server"),
        "percona-mysql-router",
        "router",
    ),
    pod("ps-orc", _app("orchestrator", "ps", part_of="percona-server"), "percona-orchestrator"),
    _mysql("vtgate", _vitess("vtgate"), "vitess/lite", "vtgate"),
    pod(
        "external-tablet",
        _vitess("vttablet") | {"planetscale.com/tablet-type": "externalmaster"},
        "vitess/lite",
    ),
    pod("maria-metrics", _app("mariadb", "maria", component="metrics"), _EXPORTER[1]),
    _mysql("maxscale", _app("maxscale", "maria"), "mariadb/maxscale", "maxscale"),
    pod("own-mysql-cache", {"app": "own-mysql", "tier": "cache"}, "redis:7"),
    pod("web", {"app": "web"}, "nginx"),
]
