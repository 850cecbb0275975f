from datetime import UTC, datetime

import pytest

from dbsched_api.database import Rule
from dbsched_api.kube.client import SCHEDULES
from testbed.cluster.kube import eventually
from tests.cli.pods import pod
from tests.cli.shop import agent_pod
from tests.cli.site import HOME, entry

pytestmark = pytest.mark.slow


def wrong(site, exits=1):
    checks = site.json("doctor", exits=exits)["checks"]
    return {(c["reason"], c["subject"]): c["message"] for c in checks if c["level"] != "ok"}


def test_selectors_that_miss_are_explained(site):
    site.add_node("a", pool="db")
    site.add_node("b")
    site.add_pod(pod("orders-0", {"app": "order"}, node="a"))
    site.add_pod(pod("pool", {"app": "pooled"}, "pgbouncer", node="a"))
    site.add_pod(pod("far", {"app": "far"}, node="b"))
    twin = entry("twin", podSelector={"matchLabels": {"app": "pooled"}})
    entries = entry("orders"), entry("pooled"), twin, entry("far"), entry("lost", namespace="shpo")
    site.apply(*entries, nodeSelector={"matchLabels": {"pool": "db"}})
    site.apply(name="later", nodeSelector={"matchLabels": {"pool": "db"}})
    site.apply(name="nowhere", nodeSelector={"matchLabels": {"pool": "bd"}})

    found = wrong(site)
    assert "orders-0, has app=order, not orders" in found["NoPods", "database orders"]
    assert "no pod in the namespace shpo" in found["NoPods", "database lost"]
    assert "an earlier entry" in found["NoPods", "database twin"]
    assert "the pooler pool" in found["PoolerSelected", "database pooled"]
    assert "the nodes of far" in found["PodsElsewhere", "database far"]
    assert "another policy governs a" in found["Conflict", "policy later"]
    assert "matches no node" in found["NoNodes", "policy nowhere"]


def test_work_that_is_between_runs_is_no_error(site):
    site.add_pod(pod("orders-0", {"app": "orders"}))
    site.add_pod(pod("done-x", {"app": "done"}) | {"status": {"phase": "Succeeded"}})
    template = pod("nightly", {"app": "nightly"})
    template["spec"]["restartPolicy"] = "Never"
    spec = {"schedule": "0 3 * * *", "jobTemplate": {"spec": {"template": template}}}
    cron_jobs = "/apis/batch/v1/namespaces/shop/cronjobs"
    site.api.create(cron_jobs, {"metadata": {"name": "nightly"}, "spec": spec})
    one_of = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["nightly"]}]}
    traceless = entry("spark", **{"class": "background"})
    site.apply(entry("orders"), entry("nightly", podSelector=one_of), entry("done"), traceless)
    try:
        checks = site.json("doctor", exits=None)["checks"]
    finally:
        site.api.delete(cron_jobs)
    found = {c["subject"]: (c["level"], c["message"]) for c in checks}
    idle = "selects the {}; none of its pods runs now"
    assert found["database nightly"] == ("ok", idle.format("CronJob nightly"))
    assert found["database done"] == ("ok", idle.format("finished pod done-x"))
    level, message = found["database spark"]
    assert level == "warning"
    assert "nearest" not in message, "every pod here has its own entry"


@pytest.mark.parametrize(
    ("operator", "values", "why"),
    [
        ("In", ["primary", "master"], "role=replica, not primary or master"),
        ("NotIn", ["replica"], "role=replica, which NotIn rules out"),
        ("DoesNotExist", [], "role=replica, which DoesNotExist rules out"),
    ],
)
def test_the_expression_that_the_nearest_pod_fails_is_named(site, operator, values, why):
    site.add_pod(pod("a-web", {"tier": "web"}))
    site.add_pod(pod("db-0", {"app": "db", "role": "replica"}))
    expressions = [
        {"key": "app", "operator": "Exists"},
        {"key": "role", "operator": operator, "values": values},
    ]
    site.apply(entry(podSelector={"matchExpressions": expressions}))
    assert wrong(site)["NoPods", "database orders"].endswith(f"the nearest, db-0, has {why}")


def test_a_rule_that_matches_nothing_is_shown(site):
    rule = {"class": "olap", "processName": "pg_dupm"}
    site.add_node("a")
    site.apply(entry(rules=[rule]))
    eventually(lambda: site.api.items(SCHEDULES, {}), "the NodeSchedule")
    report = {"heartbeat": "2020-01-01T00:00:00Z", "observedGeneration": 1}
    report["rules"] = [{"database": "orders", "unmatched": [Rule.model_validate(rule).key]}]
    site.api.patch(f"{SCHEDULES}/a/status", [{"op": "add", "path": "/status", "value": report}])
    eventually(lambda: site.status().get("warnings"), "the warning")
    words = "rules[0] (processName: pg_dupm) has matched nothing"
    assert words in wrong(site)["RuleUnmatched", "database orders"]
    assert words in site.dbsched("status", exits=None).stdout


def test_a_node_without_the_sensor_or_slices_is_a_warning_that_says_what_is_lost(site):
    site.add_node("a")
    site.apply(entry())
    eventually(lambda: site.api.items(SCHEDULES, {}), "the NodeSchedule")
    report = {
        "heartbeat": f"{datetime.now(UTC):%FT%TZ}",
        "observedGeneration": 1,
        "databases": [{"name": "orders", "pods": 1, "mode": "Shadow"}],
        "capabilities": {"statements": "polled: no BTF; use another kernel", "slices": "no"},
    }
    site.api.patch(f"{SCHEDULES}/a/status", [{"op": "add", "path": "/status", "value": report}])
    eventually(lambda: site.status().get("warnings"), "the warnings")
    found = site.json("doctor", exits=None)
    checks = {c["reason"]: c for c in found["checks"] if c["level"] == "warning"}
    words = "on node a: no BTF; use another kernel. There, slow statements do not yield"
    assert words in checks["SensorUnavailable"]["message"]
    assert checks["SlicesUnavailable"]["subject"] == "policy databases"
    assert found["nodes"][0]["capabilities"] == {"statements": "polled", "slices": "no"}
    assert words in site.dbsched("status", exits=None).stdout


def test_a_model_of_an_earlier_release_is_a_warning_with_its_cure(site):
    site.add_node("a")
    site.add_pod(agent_pod("agent", "a"))
    site.apply(entry())
    eventually(lambda: site.api.items(SCHEDULES, {}), "the NodeSchedule")
    reasons = ("BuiltinReplaced", "ModelOutdated")
    report = {"heartbeat": f"{datetime.now(UTC):%FT%TZ}", "observedGeneration": 1}
    report["problems"] = [{"reason": each, "message": "its cure"} for each in reasons]
    site.api.patch(f"{SCHEDULES}/a/status", [{"op": "add", "path": "/status", "value": report}])
    eventually(lambda: site.status().get("problems"), "the problems")
    checks = [c for c in site.json("doctor", exits=None)["checks"] if c["reason"] in reasons]
    assert [(c["level"], c["message"]) for c in checks] == [("warning", "its cure")] * 2


def test_agents_that_do_not_run_are_explained(site):
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "[red]no such image"}}
    container = {"name": "agent", "image": "", "imageID": "", "ready": False, "state": waiting}
    for node in ("missing", "pulling", "mute"):
        site.add_node(node)
    site.add_pod(agent_pod("a", "pulling", containerStatuses=[container]))
    site.add_pod(agent_pod("b", "mute"))
    site.apply()
    eventually(lambda: len(site.api.items(SCHEDULES, {})) == 3, "the NodeSchedules")
    site.plane.kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=baseline")
    try:
        found = wrong(site)
    finally:
        site.plane.kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce-")
    assert "agent.tolerations" in found["AgentMissing", "node missing"]
    assert "enforce=privileged" in found["PodSecurity", f"namespace {HOME}"]
    assert f"kubectl -n {HOME} logs b" in found["AgentSilent", "node mute"]
    assert "ImagePullBackOff [red]no such image" in site.dbsched("doctor", exits=1).stdout

    assert "name one: mute, pulling" in site.dbsched("top", exits=1).stderr
    assert "ImagePullBackOff" in site.dbsched("top", "pulling", exits=1).stderr
    assert "must be able to reach port 9464" in site.dbsched("top", "mute", exits=1).stderr


def test_an_agent_that_is_still_starting_is_no_error_unless_it_crashed_or_takes_too_long(site):
    just_now = {"running": {"startedAt": f"{datetime.now(UTC):%FT%TZ}"}}
    agents = {
        "creating": ({"waiting": {"reason": "ContainerCreating"}}, 0, "warning AgentStarting"),
        "new": (just_now, 0, "warning AgentStarting"),
        "crashed": (just_now, 3, "error AgentSilent"),
        "stuck": ({"running": {"startedAt": "2020-01-01T00:00:00Z"}}, 0, "error AgentSilent"),
    }
    for node, (state, restarts, _) in agents.items():
        site.add_node(node)
        container = {"name": "agent", "image": "", "imageID": "", "ready": False}
        container |= {"state": state, "restartCount": restarts}
        site.add_pod(agent_pod(node, node, containerStatuses=[container]))
    site.apply()
    eventually(lambda: len(site.api.items(SCHEDULES, {})) == len(agents), "the NodeSchedules")
    checks = site.json("doctor", exits=1)["checks"]
    found = {c["subject"]: f"{c['level']} {c['reason']}" for c in checks}
    assert [found[f"node {node}"] for node in agents] == [each[2] for each in agents.values()]


def test_an_old_crd_and_another_cpu_manager_are_found(site):
    site.stop_operator()
    definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeschedules.dbsched.io"
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/latches"
    before = site.api.get(definition)["spec"]
    site.api.patch(definition, [{"op": "remove", "path": field}])
    rival = "/apis/apps/v1/namespaces/kube-system/daemonsets"
    template = pod("koordlet", {"app": "koordlet"})
    spec = {"selector": {"matchLabels": {"app": "koordlet"}}, "template": template}
    site.api.create(rival, {"metadata": {"name": "koordlet"}, "spec": spec})
    scheduled = {"op": "add", "path": "/status/desiredNumberScheduled", "value": 1}
    site.api.patch(f"{rival}/koordlet/status", [scheduled])
    try:
        found = wrong(site)
    finally:
        site.api.patch(definition, [{"op": "replace", "path": "/spec", "value": before}])
        site.api.delete(rival)
    assert "it lacks status.latches" in found["CrdSkew", "nodeschedules.dbsched.io"]
    assert "Koordinator" in found["OtherCpuManager", "kube-system/koordlet"]
