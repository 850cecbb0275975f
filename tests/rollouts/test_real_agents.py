"""Rollouts whose evidence comes from real agents, through a real API server."""

import os
from base64 import b64encode

import pytest

from testbed.cgroups import Node
from testbed.load import Load, Pgbench, report
from testbed.postgres import Postgres
from tests.agent.harness import entry
from tests.agent.shop import SPIN
from tests.control.bundles import constant_bundle, raising_bundle
from tests.operator.builders import canary, shadow
from tests.rollouts.site import CORE, PATIENCE_S

pytestmark = pytest.mark.slow

CPU = max(os.sched_getaffinity(0))
CHECKOUT = "BEGIN;\n" + "SELECT count(*) FROM generate_series(1, 10000);\n" * 3 + "COMMIT;\n"
BATCH = ["taskset", "--cpu-list", str(CPU), "sh", "-c", SPIN]


def postgres(site, name, server, **fields):
    site.add_secret(name, server.secret)
    fields |= {"connection": {"secretName": name, "port": server.port}}
    return entry(name, "oltp", slo={"oltp": {"p99": "100ms"}}, engine="postgresql", **fields)


def test_a_change_to_a_primary_is_tried_on_it_and_not_beside_another_database(site):
    # Other things being equal, node2 is the first choice of canary.
    first, second = site.add_node("node1"), site.add_node("node2")
    pod = first.add_pod("orders-1", labels={"app": "orders"})
    primary = site.enter_context(Postgres(container=pod.main, scale=2))
    os.sched_setaffinity(primary.pid, {CPU})
    # An entry has one port, so the replica has the primary's, on an address of its own.
    pod = second.add_pod("orders-2", labels={"app": "orders"}, ip="127.0.0.2")
    replica = primary.standby(pod.main)
    replica.stop()
    with (replica.data / "postgresql.conf").open("a") as config:
        config.write(f"listen_addresses = '{pod.ip}'\nport = {primary.port}\n")
    replica.port = primary.port
    replica.start()
    users = site.enter_context(Postgres(container=second.add_pod("users").main))

    clients = site.enter_context(Node()).add_pod("clients").main
    checkouts = Load(((CHECKOUT, 1),), clients=8, rate_per_s=30)
    reports = Load(((report(100_000), 1),), clients=8, user="analyst")
    for load, server in ((checkouts, primary), (reports, primary), (checkouts, users)):
        Pgbench(load, server, clients, 2 * PATIENCE_S)

    rules = [{"class": "olap", "user": "analyst"}]
    databases = [postgres(site, "orders", primary, rules=rules), postgres(site, "users", users)]
    site.apply(databases, steps=[])
    site.start_agents()
    site.until_over()
    site.until_warm()
    assert {row.get("role") for row in site.windows("node2")[-1]["databases"]} == {
        "primary",
        "replica",
    }

    rules[0] = {"class": "background", "user": "app"}
    site.apply(databases, steps=[canary("25%", "20s")])
    tried_on = set()

    def judged():
        for node in site.agents:
            if any(window["arm"] == "Candidate" for window in site.windows(node)):
                tried_on.add(node)
        assert "node2" not in tried_on
        status = site.status()
        return status.get("phase") in ("Healthy", "RolledBack") and status

    status = site.until(judged, "a verdict")
    assert (status["phase"], tried_on) == ("RolledBack", {"node1"})
    assert "orders primary" in status["message"]


def test_a_plan_that_turns_bad_is_not_hidden_by_yielding_and_fails_the_canary(site):
    server = site.enter_context(Postgres(container=site.add_node("node1").add_pod("carts").main))
    limit = (
        "CREATE OR REPLACE VIEW plan AS SELECT count(*) FROM (SELECT generate_series(1, {})) AS s"
    )
    server.sql(f"{limit.format(300_000)}; GRANT SELECT ON plan TO app")
    clients = site.enter_context(Node()).add_pod("clients").main
    for script, rate_per_s in ((CHECKOUT, 20), ("SELECT * FROM plan;", 2)):
        Pgbench(Load(((script, 1),), 4, rate_per_s), server, clients, 2 * PATIENCE_S)
    site.apply([postgres(site, "carts", server)], steps=[canary(1, "10m")])
    site.start_agents()

    def counted():
        rows = [row for window in site.windows("node1") for row in window.get("databases", ())]
        return [work for row in rows for work in row["classes"] if work.get("source") == "ebpf"]

    site.until(lambda: len(counted()) > 6 and "Candidate" in str(site.windows("node1")), "a canary")
    server.sql(limit.format(20_000_000))
    status = site.until_over()
    assert status["phase"] == "RolledBack"
    assert "turned slow during the canary" in status["message"]
    site.until(lambda: any(work.get("overSlo") for work in counted()), "violations")
    assert {work["class"] for work in counted()} == {"oltp"}
    site.until(lambda: "ShapeRegressed" in site.events(), "the Event")


def test_finished_pods_are_not_data(site):
    node = site.add_node("node1")
    node.add_pod("etl").spawn(BATCH)
    done, running = (node.add_pod(n, labels={"app": "etl", "job-name": n}) for n in ("old", "new"))
    running.spawn(["sleep", "infinity"])
    site.start_agents()
    node.remove_pod(done)
    site.complete(done)
    site.apply([entry("etl", "background")], steps=[canary(1, "30s")])

    site.until(lambda: len(site.windows("node1")) > 5, "the canary's windows")
    node.remove_pod(running)
    site.agents["node1"].wait_ticks(3)
    site.complete(running)

    status = site.until_over()
    assert status["phase"] == "Healthy", status["message"]
    assert status["databases"] == [{"name": "etl", "pods": 1, "enforced": 1}]
    assert [each["metric"] for each in status["analysis"]["findings"]] == ["Starvation"]
    assert "CgroupNotFound" not in site.events()


@pytest.mark.parametrize(
    ("name", "bundle", "step", "cause"),
    [
        ("nan", constant_bundle(share=float("nan")), canary(1, "10s"), "NaN or infinity"),
        ("raising", raising_bundle(), shadow("1s"), "out of data bounds"),
    ],
    ids=["answers NaN", "fails"],
)
def test_a_model_that_never_decides_is_rolled_back_and_its_error_shown(
    site, name, bundle, step, cause
):
    node, databases = site.add_node("node1"), [entry("etl", "background")]
    for pod in ("etl-1", "etl-2"):
        node.add_pod(pod, labels={"app": "etl"}).spawn(BATCH)
    site.apply(databases, steps=[])
    site.start_agents()
    stable = site.until_over()["stableRevision"]

    files = {"bundle": b64encode(bundle).decode()}
    site.api.create(f"{CORE}/configmaps", {"metadata": {"name": name}, "binaryData": files})
    site.apply(databases, steps=[step], model={"configMap": {"name": name}})
    status = site.until_over()
    assert (status["phase"], status["stableRevision"]) == ("RolledBack", stable)
    assert cause in status["message"]
    assert cause in site.agents["node1"].output()
    site.until(lambda: cause in site.log.read_text(), "the operator has logged it")
    assert cause in site.doctor()
