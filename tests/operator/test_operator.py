"""The operator's daily work, on the real API server."""

import base64

import pytest

from dbsched_api import bundle, labels
from dbsched_api.kube.client import POLICIES, SCHEDULES
from tests.control.bundles import constant_bundle, first_release_bundle
from tests.operator.builders import ORDERS, PAUSE, canary, policy, shadow

pytestmark = pytest.mark.slow


def pool(name):
    return {"matchLabels": {"pool": name}}


def test_a_policy_from_shadow_to_enforce_to_deletion(rig):
    rig.start()
    rig.add_node("a", pool="db")
    rig.add_node("b", pool="web")
    rig.apply(policy(mode="Shadow", nodeSelector=pool("db")))
    rig.until(lambda: rig.condition("Ready").get("status") == "True", "Ready")
    assert (rig.status()["phase"], rig.modes("a"), rig.modes("b")) == (
        "Shadowing",
        {"Shadow"},
        None,
    )

    rig.apply(policy(nodeSelector=pool("db")))
    status = rig.until_phase("Healthy")
    assert rig.modes("a") == {"Enforce"}
    assert "managedFields" not in rig.api.get(f"{SCHEDULES}/a")["metadata"]
    rig.plane.kubectl("wait", "--for=condition=Healthy", "dbpolicy/databases")
    row = rig.plane.kubectl("get", "dbpolicy", "--no-headers").split()
    assert row[:4] == ["databases", "Enforce", "Healthy", status["stableRevision"]]

    rig.api.delete(f"{POLICIES}/databases")
    rig.until(lambda: not rig.schedule("a") and not rig.api.get(rig.daemon_set), "their removal")


def test_the_daemon_set_and_schedules_are_repaired(rig):
    rig.start()
    rig.add_node("a")
    rig.apply(policy())
    rig.until_phase("Healthy")
    image = "/spec/template/spec/containers/0/image"
    rig.api.patch(rig.daemon_set, [{"op": "replace", "path": image, "value": "other"}])
    mode = {"op": "replace", "path": "/spec/stable/databases/0/mode", "value": "Shadow"}
    rig.api.patch(f"{SCHEDULES}/a", [mode])

    def agent():
        found = rig.api.get(rig.daemon_set)
        return found["spec"]["template"]["spec"]["containers"][0] if found else {}

    def repaired():
        return agent().get("image", "").startswith("dbsched:") and rig.modes("a") == {"Enforce"}

    rig.until(repaired, "the edits to be undone")
    rig.api.delete(rig.daemon_set)
    rig.api.delete(f"{SCHEDULES}/a")
    rig.until(repaired, "the objects to be made again")


def test_a_pending_agent_is_reported_with_the_schedulers_words(rig):
    rig.start()
    rig.add_node("a", agent=False)
    rig.apply(policy())
    own_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [own_node]}}
    spec = {"containers": [{"name": "a", "image": "a"}], "affinity": {"nodeAffinity": required}}
    metadata = {"name": "agent", "labels": labels.AGENT_LABELS}
    rig.api.create(f"{rig.core}/pods", {"metadata": metadata, "spec": spec})
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}
    change = {"op": "add", "path": "/status/conditions", "value": [unschedulable]}
    rig.api.patch(f"{rig.core}/pods/agent/status", [change])

    rig.until(lambda: "Insufficient cpu" in rig.status().get("message", ""), "the cause")
    assert (rig.status()["phase"], rig.condition("Ready")["reason"]) == (
        "Progressing",
        "AgentPending",
    )


def test_the_narrowest_policy_governs_a_node_whatever_its_age_and_nodes_come_and_go(rig):
    rig.start()
    rig.add_node("a", pool="db")
    rig.apply(policy("all", mode="Shadow"))
    rig.until(lambda: rig.schedule("a"), "a schedule")
    rig.apply(policy("pool", nodeSelector=pool("db")))
    rig.until(lambda: rig.condition("Conflict", "all").get("status") == "True", "a conflict")
    assert "(pool)" in rig.condition("Conflict", "all")["message"]

    rig.add_node("b")
    rig.until(lambda: rig.schedule("a") and rig.schedule("b"), "a schedule for the new node")
    assert (rig.schedule("a").policy, rig.schedule("b").policy) == ("pool", "all")

    rig.api.delete(f"{POLICIES}/pool")
    rig.api.delete(f"{rig.nodes}/b")
    rig.until(lambda: rig.modes("a") == {"Shadow"} and not rig.schedule("b"), "the handover")
    (owner,) = rig.api.get(f"{SCHEDULES}/a")["metadata"]["ownerReferences"]
    assert owner["name"] == "all"
    assert {"Conflict", "NodesJoined"} <= set(rig.events())


def test_a_canary_node_that_is_deleted_is_replaced_in_the_same_trial(rig):
    rig.start()
    for name in "abc":
        rig.add_node(name)
    rig.apply(policy(steps=[canary(duration="1h")]))
    (lost,) = rig.until(rig.canaries, "a canary")
    trial = rig.status()["progress"]["trial"]
    rig.api.delete(f"{rig.nodes}/{lost}")
    rig.until(lambda: rig.canaries() - {lost} and not rig.schedule(lost), "another canary")
    assert (len(rig.canaries()), rig.status()["progress"]["trial"]) == (1, trial)
    assert "NodesLeft" in rig.events()


def test_a_models_copy_outlives_its_config_map_and_a_corrupt_one_is_refused(rig):
    def upload(data):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine"}}
        files = {"binaryData": {"model.bundle": base64.b64encode(data).decode()}}
        rig.api.apply(f"{rig.core}/configmaps/mine", manifest | files)
        return bundle.digest_of(data)

    def copy_of(digest):
        found = rig.api.get(f"{rig.core}/configmaps/{labels.model_config_map(digest)}")
        return found and bundle.digest_of(base64.b64decode(found["binaryData"]["bundle"]))

    rig.start()
    rig.add_node("a")
    good = upload(constant_bundle())
    rig.apply(policy(model={"configMap": {"name": "mine"}}))
    rig.until_phase("Healthy")

    upload(constant_bundle()[:-30])
    assert "corrupt" in rig.until_phase("Paused")["message"]
    assert rig.schedule("a").stable.model_digest == copy_of(good) == good

    upload(first_release_bundle())
    rig.until(lambda: "dbsched adapt again" in rig.status().get("message", ""), "a refusal")
    assert rig.schedule("a").stable.model_digest == good

    other = upload(constant_bundle(seed=1))
    rig.apply(policy(model={"configMap": {"name": "mine", "digest": "sha256:" + "0" * 64}}))
    rig.until(lambda: f"its digest is {other}" in rig.status().get("message", ""), "a refusal")
    rig.apply(policy(model={"configMap": {"name": "mine", "digest": good}}))
    rig.until_phase("Healthy")

    rig.api.delete(f"{POLICIES}/databases")
    rig.until(lambda: not copy_of(good), "the copy to be removed")
    assert rig.api.get(f"{rig.core}/configmaps/mine")


def test_a_rollout_survives_the_operator_being_killed_and_can_be_taken_back(rig):
    rig.start()
    for name in "abc":
        rig.add_node(name)
    rig.apply(policy(model={"builtin": "hdrl"}))
    first = rig.until_phase("Healthy")["stableRevision"]

    document = policy(steps=[shadow("1s"), PAUSE, canary(duration="1h")])
    document["spec"]["databases"] = [ORDERS | {"floor": "10%"}]
    rig.apply(document)
    paused = rig.until_phase("Paused")
    rig.until(lambda: "Paused" in rig.events(), "its Event")
    rig.kill()
    document["spec"]["rollout"]["promote"] = paused["candidateRevision"]
    rig.apply(document)
    rig.start()

    assert len(rig.until(rig.canaries, "a canary")) == 1
    assert rig.status()["progress"]["trial"] == paused["progress"]["trial"]
    document["spec"]["rollout"]["rollbackTo"] = first
    rig.apply(document)
    rig.until(lambda: not rig.canaries() and "Restored" in rig.events(), "the rollback")
    stable = rig.schedule("a").stable
    assert (stable.revision, stable.model_digest) == (first, bundle.digest_of(bundle.builtin()))
    passing = ("AgentPending", "NoNodes", "NodesJoined", "Paused")
    transitions = [reason for reason in rig.events() if reason not in passing]
    assert transitions == [
        "Promoted",
        "Healthy",
        "RolloutStarted",
        "StepPassed",
        "StepPassed",
        "RolledBack",
        "Restored",
    ]
