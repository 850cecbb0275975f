"""Which pods `otherPods` takes, what is done to them, and what their owners are told."""

import json
import os

import pytest

from dbsched_agent.inputs.files import FileSource
from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.registry import select_pods
from dbsched_agent.sensors.other_pods import EXCUSED_FOR_S, MOST_WATCHED, WATCHED_FOR_S
from dbsched_api.labels import API_VERSION
from dbsched_api.policy import PolicySpec
from dbsched_api.revision import resolve
from dbsched_control.snapshot import QosClass
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.load import spin
from tests.agent.api_server import NODE
from tests.agent.harness import EPOCH_S, entry
from tests.control.builders import BACKGROUND

NOT_SPARED = {"matchExpressions": [{"key": "spared", "operator": "DoesNotExist"}]}


def spec(slo="50ms", **others):
    orders = entry("orders", "oltp", slo={"oltp": {"p99": slo}})
    others = {"class": "background"} | others
    model = {"builtin": "rules"}
    return {"mode": "Enforce", "databases": [orders], "otherPods": others, "model": model}


def revision(**fields):
    return resolve(PolicySpec.model_validate(spec(**fields)), None)


def record(name="miner", namespace="ml", spec=None, **metadata):
    metadata |= {"name": name, "uid": name, "namespace": namespace}
    return {"metadata": metadata, "spec": spec or {}}


@pytest.fixture
def node(harness):
    """`etl` uses a whole CPU, and requests a tenth of one."""
    harness.change_pod(harness.etl, exempt=False, cpu_sizes=((0.1, 0.0),))
    harness.schedule(revision())
    return harness


def add_other(node, name, usage, request):
    actor = node.add_pod(name, BACKGROUND, usage, 0.5)
    node.change_pod(actor, exempt=False, cpu_sizes=((request, 0.0),))
    return actor


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        ({}, True),
        ({"spec": {"priority": 1_000_000_000}}, True),
        ({"spec": {"priority": 2_000_000_000}}, False),
        ({"namespace": "kube-system"}, False),
        ({"annotations": {"kubernetes.io/config.hash": "1f"}}, False),
        ({"labels": {"app.kubernetes.io/name": "dbsched"}}, False),
    ],
)
def test_system_pods_and_dbscheds_own_are_never_taken(fields, taken):
    assert bool(select_pods(revision(), [parse_pod(record(**fields))], ())) == taken


def test_a_pod_whose_namespace_is_unknown_is_left_alone_even_by_a_negative_selector(tmp_path):
    def namespace(name, **labels):
        return {"kind": "Namespace", "metadata": {"name": name, "labels": labels}}

    head = {"apiVersion": API_VERSION, "kind": "SchedulingPolicy", "metadata": {"name": "p"}}
    (tmp_path / "policy").write_text(
        json.dumps(head | {"spec": spec(namespaceSelector=NOT_SPARED)})
    )
    items = [record(each, each) for each in ("ml", "web", "unknown")]
    items += [namespace("ml"), namespace("web", spared="true")]
    (tmp_path / "pods").write_text(json.dumps({"items": items}))
    inputs = FileSource(tmp_path / "policy", tmp_path / "pods", None).inputs()
    assert [each.info.name for each in select_pods(inputs.spec.stable, inputs.pods, ())] == ["ml"]
    assert [each.message.split(": ")[-1] for each in inputs.problems] == [
        "the pods' file has no Namespace unknown"
    ]


async def test_only_a_pod_over_its_request_is_watched_and_lowered_and_is_told_once(node):
    add_other(node, "modest", 0.4, 0.5)
    await node.run(120)
    assert node.plan.weights["etl"].value < 1024 < node.plan.weights["orders"].value
    assert node.reporter.result.stable.pods.keys() == {"orders", "etl"}
    assert node.etl.engine is None
    assert [(d.name, d.pods, d.mode) for d in node.status.databases if d.name == "otherPods"] == [
        ("otherPods", 2, "Enforce")
    ]
    [event] = [each for each in node.events if each.pod == node.etl.info]
    assert (event.reason, event.warning) == ("WeightLowered", False)
    assert "(100m)" in event.message
    assert "orders" not in event.message

    node.etl.tasks[0].usage = 0.09
    await node.run(1)
    assert "etl" not in node.plan.weights
    await node.run(int(WATCHED_FOR_S))
    assert node.reporter.result.stable.pods.keys() == {"orders"}


async def test_a_cap_leaves_room_for_probes_and_does_not_name_the_database(node):
    node.orders.qos_class = QosClass.GUARANTEED
    node.change_pod(node.etl, probed=True)
    node.schedule(revision(slo="1ms"))
    await node.run(50)
    assert 0.25 < node.plan.quotas["etl"].value < 0.4
    [event] = [each for each in node.events if each.reason == "Capped"]
    assert "the SLO of a database" in event.message


async def test_a_pod_that_is_starting_or_has_failed_a_probe_has_its_baseline(node):
    node.change_pod(node.etl, starting_until_s=EPOCH_S + 20)
    await node.run(19)
    assert not node.plan.weights
    await node.run(10)
    assert "etl" in node.plan.weights

    for ready in (False, True):
        node.change_pod(node.etl, ready=ready)
        await node.run(1)
        assert not node.plan.weights
    await node.run(20)
    rows = [row for each in node.windows for row in each.databases if row.database == "otherPods"]
    assert sum(row.failed_probes for row in rows) == 1
    assert not node.plan.weights
    await node.run(int(EXCUSED_FOR_S))
    assert "etl" in node.plan.weights


async def test_pods_that_come_and_go_discard_no_window_and_only_the_busiest_are_watched(node):
    await node.run(30)
    for number in range(MOST_WATCHED + 8):
        add_other(node, f"job{number}", 0.05, 0.01)
        await node.run(1)
    assert not any(row.tainted for window in node.windows[-4:] for row in window.databases)
    watched = node.reporter.result.stable.pods
    assert (len(watched), "etl" in watched) == (MOST_WATCHED + 1, True)


async def test_other_pods_that_compete_only_with_each_other_are_left_as_they_are(node):
    node.orders.tasks[:] = node.orders.tasks[:1]
    node.orders.tasks[0].wait, node.orders.durations_s = 0.0, [0.001]
    add_other(node, "miner", 0.6, 0.01)
    await node.run(30)
    assert not node.plan.weights


@pytest.mark.slow
def test_namespaces_are_watched_once_a_selector_needs_their_labels(api_server):
    def label(**labels):
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "later"}}
        body["metadata"]["labels"] = labels
        api_server.admin.apply("/api/v1/namespaces/later", body)

    def taken():
        return "later/miner" in agent.live().within_requests

    api_server.schedule(revision(namespaceSelector=NOT_SPARED))
    with Agent(**api_server.agent_options) as agent:
        agent.start()
        label()
        account = {"metadata": {"name": "default"}}
        api_server.admin.create("/api/v1/namespaces/later/serviceaccounts", account)
        api_server.add_record("miner", NODE, "later")
        try:
            agent.wait_until(taken, "the pod to be taken")
            label(spared="true")
            agent.wait_until(lambda: not taken(), "the pod to be let go")
        finally:
            api_server.admin.delete("/api/v1/namespaces/later/pods?gracePeriodSeconds=0")


@pytest.mark.slow
def test_on_real_cgroups_a_weight_is_lowered_and_no_thread_is_read():
    with Node() as real:
        places = {"orders": "default", "miner": "ml", "dns": "kube-system"}
        pods = {name: real.add_pod(name, 0.1, namespace=at) for name, at in places.items()}
        pods["miner"].resize(0.06, None)
        real.root.set_request(20)
        for pod in pods.values():
            spin(pod.main, len(os.sched_getaffinity(0)))
        baseline = {name: pod.cgroup.weight() for name, pod in pods.items()}
        with Agent(real, spec()) as agent:
            agent.start()
            agent.wait_until(lambda: pods["miner"].cgroup.weight() < baseline["miner"], "a change")
            assert pods["dns"].cgroup.weight() == baseline["dns"]
            assert {each.pod for each in agent.live().processes} == {"default/orders"}
        assert {name: pod.cgroup.weight() for name, pod in pods.items()} == baseline
