import copy
import json
import re
import textwrap

import pytest
import yaml

from dbsched_api.policy import SchedulingPolicy
from dbsched_cli.starter import draft
from dbsched_cli.starter.survey import survey
from tests.cli.pods import OTHERS, SERVERS, pod

PODS = [*OTHERS, *(each for pods in SERVERS.values() for each in pods)]


def entries(pods):
    policy = SchedulingPolicy.model_validate(draft.policy_for("databases", survey(pods)[0]))
    return {entry.name: entry for entry in policy.spec.databases}


def test_each_entry_selects_its_own_servers_and_no_pooler_job_or_coordinator():
    selected = {
        name: [each for each in PODS if entry.selects("shop", each["metadata"]["labels"])]
        for name, entry in entries(PODS).items()
    }
    assert selected == SERVERS


def test_engines_classes_and_ports_follow_the_product():
    found = {
        name: (entry.engine, entry.work_class, entry.connection and entry.connection.port)
        for name, entry in entries(PODS).items()
    }
    assert found["orders"] == found["acid"] == found["ha"] == ("postgresql", "oltp", 5432)
    assert found["hippo"] == found["demo"] == found["plain"] == ("postgresql", "oltp", 5432)
    assert found["innodb"] == found["shards"] == found["maria"] == ("mysql", "oltp", 3306)
    assert found["events"] == found["logs"] == ("clickhouse", "olap", 8123)
    assert found["search"] == ("milvus", "vector", 9091)
    assert found["search-indexing"] == ("milvus", "background", None)


def test_a_narrowed_selector_outlives_a_failover_and_a_new_pooler():
    plain = entries(PODS)["plain"]
    assert plain.selects("shop", {"app": "plain", "role": "replica"})
    assert not plain.selects("shop", {"app": "plain", "pod-template-hash": "another"})


def test_a_server_that_no_label_tells_from_its_pooler_is_left_out():
    pods = [pod("db", {"app": "db"}, "postgres"), pod("pool", {"app": "db"}, "pgbouncer")]
    databases, warnings, _ = survey(pods)
    assert not databases
    assert any(each.startswith("left out shop/db: no label tells") for each in warnings)


def ports(*numbers, **named):
    pairs = [*((None, number) for number in numbers), *named.items()]
    return [
        {"containerPort": number} | ({"name": name.replace("_", "-")} if name else {})
        for name, number in pairs
    ]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def server(database, **container):
    """With sidecars before it that open the usual ports."""
    made = copy.deepcopy(SERVERS[database][0])
    made["spec"]["containers"][0] |= container
    mesh = {"name": "istio-proxy", "image": "proxyv2", "ports": ports(http=15020, https=15021)}
    exporter = {"name": "metrics", "image": "postgres-exporter", "ports": ports(metrics=9187)}
    pooler = {"name": "pool", "image": "pgbouncer", "ports": ports(postgres=5432)}
    made["spec"]["containers"][:0] = mesh, exporter, pooler
    return made


@pytest.mark.parametrize(
    ("database", "container", "port"),
    [
        ("wiki", {"image": "bitnami/postgresql", "ports": ports(tcp_postgresql=5433)}, 5433),
        ("wiki", {"name": "postgresql", "env": env(POSTGRESQL_PORT_NUMBER="5433")}, 5433),
        ("hippo", {"name": "database", "ports": ports(postgres=5433)}, 5433),
        ("acid", {"image": "spilo-17", "ports": ports(8008, 5432, 8080)}, 5432),
        ("plain", {"ports": ports(6000, metrics=9187)}, 6000),
        ("plain", {"ports": ports(5432), "env": env(PGPORT="5433")}, 5433),
        ("plain", {"args": ["-p", "5434"], "env": env(PGPORT="5433")}, 5434),
        ("plain", {"args": ["postgres", "-c", "port=$(P)"], "env": env(P="5435")}, 5435),
        ("plain", {"command": ["docker-entrypoint.sh"], "args": ["--port=5436"]}, 5436),
        ("plain", {"env": [{"name": "PGPORT", "valueFrom": {}}], "ports": ports(5437)}, 5437),
        ("plain", {"env": env(PGPORT="99999")}, 5432),
        ("plain", {"command": ["sh", "-c", "pg_isready -p 1; exec postgres -p 5438"]}, 5438),
        ("demo", {"ports": ports(8008, 5432)}, 5432),
        ("demo", {"env": env(PATRONI_POSTGRESQL_LISTEN="0.0.0.0:5439")}, 5439),
        ("moco", {"ports": ports(mysqlx=33060, mysql=3307, mysql_admin=33062)}, 3307),
        ("own-mysql", {"args": ["--port=3308"]}, 3308),
        ("blog-mariadb", {"env": env(MARIADB_PORT_NUMBER="3309")}, 3309),
        ("logs", {"name": "clickhouse", "ports": ports(tcp_postgresql=9005, http=8124)}, 8124),
        ("events", {"name": "clickhouse", "ports": ports(tcp=9000)}, 8123),
        ("search", {"image": "milvus", "ports": ports(milvus=19530, metrics=9092)}, 9092),
    ],
)
def test_the_port_is_the_one_that_the_server_listens_on(database, container, port):
    pods = [server(database, **container)]
    assert entries(pods)[database].connection.port == port
    assert f"ports: [{{port: {port}}}]" in draft.commented("all", survey(pods), "dbsched")


def test_a_clickhouse_that_offers_tls_is_reached_through_it():
    pods = [server("events", name="clickhouse", ports=ports(http=8123, https=8444))]
    connection = entries(pods)["events"].connection
    assert (connection.port, connection.tls.mode) == (8444, "require")


def test_a_server_on_another_port_than_its_peers_is_named():
    numbers = {"odd": 5433, "b": 5432, "c": 5432}
    pods = [pod(name, {"app": "db"}, "postgres", ports=ports(n)) for name, n in numbers.items()]
    [warning] = survey(pods)[1]
    assert warning.startswith("shop/odd listens on 5433, and db has the port 5432")


def test_each_database_like_pod_that_is_left_out_is_named_with_the_reason():
    job = pod("dump", {"app": "dump"}, "postgres", command=["pg_dump"])
    job["metadata"]["ownerReferences"] = [{"kind": "Job"}]
    reasons = {
        "examples/postgresql.yaml": [
            pod("unlabelled", {}, "postgres:17"),
            pod("scripted", {"app": "scripted"}, "postgres", command=["sh", "/run.sh"]),
            pod("custom", {"app": "custom"}, "acme/db", ports=ports(5432)),
        ],
        "examples/clickhouse.yaml": [pod("ch", {"app": "ch"}, "acme/clickhouse")],
        "examples/mysql.yaml": [pod("my", {"app": "my"}, "acme/db", ports=ports(3306))],
        "Redis has no engine": [pod("cache", {}, "redis")],
        "pooler": [pod("pool", {"app": "pool"}, "pgbouncer")],
        "a Job": [job],
        "MongoDB has no engine": [
            pod(f"mongo-{n}", {"app": "m"}, "percona/percona-server-mongodb") for n in range(20)
        ],
    }
    images = ("nginx", "postgres-exporter", "postgres-operator", "pgadmin4", "postgrest")
    unlike = [pod(image, {"app": image}, image) for image in images]
    warnings = survey([*unlike, *(each for pods in reasons.values() for each in pods)]).warnings
    for warning, (reason, pods) in zip(warnings, reasons.items(), strict=True):
        assert reason in warning
        assert re.findall(r"shop/([-\w]+)", warning) == [each["metadata"]["name"] for each in pods]


@pytest.mark.parametrize(
    ("image", "script", "serves"),
    [
        ("postgres", "exec postgres", True),
        ("postgres", "mkdir -p /x && exec gosu postgres /usr/bin/postgres -D /x", True),
        ("postgres", "exec taskset -c 1 docker-entrypoint.sh \\\n postgres -c jit=off", True),
        ("postgres", "if true; then PGDATA=/x postgres; fi", True),
        ("timescaledb-ha", "install -d /x\nexec patroni /etc/patroni.yaml", True),
        ("mariadb", "exec docker-entrypoint.sh --server-id=${HOSTNAME##*-}", True),
        ("postgres", "until pg_isready -h postgres; do sleep 1; done; psql -U postgres", False),
        ("postgres", "gosu postgres pg_dump \\\n postgres;", False),
        ("postgres", "docker-entrypoint.sh psql postgres", False),
        ("mysql", "mysqldump -h mysqld shop", False),
    ],
)
@pytest.mark.parametrize("shell", ["bash -c", "/bin/sh -ec", "bash -euo pipefail -c"])
def test_a_shells_script_is_a_server_if_it_starts_one(shell, image, script, serves):
    made = pod("db", {"app": "db"}, image, command=shell.split(), args=[script])
    assert bool(survey([made]).databases) == serves


def test_a_script_that_cannot_be_read_is_a_server_if_it_opens_a_servers_port():
    made = pod("db", {"app": "db"}, "postgres", command=["sh", "/run.sh"], ports=ports(5432))
    keeper = pod("k", {"app": "k"}, "clickhouse-server", command=["/keeper.sh"], ports=ports(9181))
    assert list(entries([made, keeper])) == ["db"]


def test_a_container_that_is_named_like_a_tool_is_not_passed_over():
    pods = [pod(image, {"app": image}, image) for image in ("mariadb", "mongo")]
    for each in pods:
        each["spec"]["containers"][0]["name"] = "admin-db"
    found = survey(pods)
    assert [each.kind for each in (*found.databases, *found.generic)] == ["MariaDB", "MongoDB"]


def test_two_databases_of_one_application_get_an_entry_each():
    pods = [pod(image, {"app": "shop", "db": image}, image) for image in ("mysql", "postgres")]
    selected = [
        [
            each["metadata"]["name"]
            for each in pods
            if entry.selects("shop", each["metadata"]["labels"])
        ]
        for entry in entries(pods).values()
    ]
    assert selected == [["mysql"], ["postgres"]]


@pytest.mark.parametrize("database", ["innodb", "pxc", "shards", "maria", "galera", "own-mariadb"])
def test_mysql_and_mariadb_each_get_their_own_grants(database):
    text = draft.commented("all", survey(SERVERS[database]), "dbsched")
    mysql = ["PROCESS, REPLICATION CLIENT ON *.*", "SELECT ON performance_schema.*"]
    grants = mysql if database in ("innodb", "pxc", "shards") else ["PROCESS, SLAVE MONITOR ON *.*"]
    assert re.findall("GRANT (.*) TO dbsched;", text) == grants


def test_a_database_without_an_engine_is_a_comment_that_is_right_once_uncommented():
    text = draft.commented("all", survey(PODS), "dbsched")
    assert "left out shop/own-mysql-cache: Redis has no engine of its own" in text
    assert "engine: generic" not in yaml.dump(yaml.safe_load(text))
    text = text.replace("as generic:\n    # - ", "as generic:\n    - ")
    entry = SchedulingPolicy.model_validate(yaml.safe_load(text)).spec.databases[-1]
    selected = [each for each in PODS if entry.selects("shop", each["metadata"]["labels"])]
    assert [each["metadata"]["name"] for each in selected] == ["own-mysql-cache"]


def test_other_pods_are_offered_in_a_comment_that_is_right_once_uncommented():
    text = draft.commented("all", survey(PODS), "dbsched").replace("# otherPods:", "otherPods:")
    others = SchedulingPolicy.model_validate(yaml.safe_load(text)).spec.other_pods
    assert others.work_class == "background"


def test_databases_of_one_name_get_names_of_their_own():
    pods = [pod("db", {"app": "My_DB"}, "postgres", namespace) for namespace in ("a", "b")]
    assert list(entries(pods)) == ["my-db", "b-my-db"]


@pytest.mark.slow
def test_the_output_is_valid_and_means_the_same_to_kubectl(site, tmp_path):
    awkward = ("n", "No", "1e3", "0o14", "007", "null", "1.10", "")
    for each in PODS + [pod(f"odd-{n}", {"app": v}, "postgres") for n, v in enumerate(awkward)]:
        site.add_pod(each)
    result = site.dbsched("init", "--installed-in", "dbsched")
    assert f"Found {len(SERVERS) + len(awkward)} databases" in result.stderr
    (file := tmp_path / "policy.yaml").write_text(result.stdout)
    site.dbsched("validate", file)

    applied = json.loads(site.plane.kubectl("apply", "-f", file, "--dry-run=server", "-o=json"))
    meant = SchedulingPolicy.model_validate(site.json("init"))
    assert SchedulingPolicy.model_validate(applied).spec == meant.spec
    assert meant.spec.mode == "Shadow"

    blocks = re.findall(r"^#   apiVersion: networking.*\n(?:#   .*\n)+", result.stdout, re.M)
    manifests = [textwrap.dedent(block.replace("#", "")) for block in blocks]
    assert len(manifests) == sum(bool(each.connection) for each in meant.spec.databases)
    site.plane.kubectl("apply", "-f=-", "--dry-run=server", stdin="---\n".join(manifests))
    assert "inRoles: [pg_monitor]" in result.stdout
    assert "GRANT SELECT ON system.processes" in result.stdout


@pytest.mark.slow
def test_it_works_before_dbsched_is_installed_and_says_when_it_finds_nothing(bare):
    assert "found no database in any namespace" in bare.dbsched("init", exits=1).stderr
    bare.add_pod(SERVERS["acid"][0])
    assert "found no database in default" in bare.dbsched("init", "-n", "default", exits=1).stderr
    result = bare.dbsched("init", "-n", "shop", "--name", "shop")
    assert "assume the namespace dbsched" in result.stderr
    assert yaml.safe_load(result.stdout)["metadata"] == {"name": "shop"}
    assert "--name" in bare.dbsched("init", "--name", "a: b", exits=2).stderr


@pytest.mark.slow
def test_the_command_gives_a_charts_own_port_and_names_what_it_leaves_out(site):
    site.add_pod(server("wiki", image="bitnami/postgresql", ports=ports(tcp_postgresql=5433)))
    site.add_pod(pod("stray", {}, "postgres:17"))
    result = site.dbsched("init")
    assert yaml.safe_load(result.stdout)["spec"]["databases"][0]["connection"]["port"] == 5433
    assert "left out shop/stray" in result.stderr
