"""Faults that other operators have shipped."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
import yaml
from kubernetes import client, config

from dbsched_api.kube.client import POLICIES, SCHEDULES, ApiError
from dbsched_operator.kube.informer import Informer
from dbsched_operator.kube.skew import CRDS
from testbed import operator
from testbed.cluster.kube import eventually
from tests.operator.bad_policies import HUGE
from tests.operator.builders import policy

pytestmark = pytest.mark.slow

POLICY_CRD = f"{CRDS}/schedulingpolicies.dbsched.io"
SPEC_FIELDS = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"


def test_an_outdated_crd_is_reported_and_nothing_is_enforced(rig):
    rig.start()
    rig.add_node("a")
    versions = rig.api.get(POLICY_CRD)["spec"]["versions"]
    rig.api.patch(
        POLICY_CRD, [{"op": "remove", "path": f"{SPEC_FIELDS}/rollout/properties/paused"}]
    )
    try:
        rig.apply(policy())
        rig.until(lambda: rig.status() and rig.modes("a") == {"Shadow"}, "a schedule in Shadow")
        assert rig.condition("Degraded")["reason"] == "CrdSkew"
        assert "spec.rollout.paused" in rig.status()["message"]
    finally:
        rig.api.patch(POLICY_CRD, [{"op": "add", "path": "/spec/versions", "value": versions}])
    rig.apply(policy(nodeSelector={}))
    rig.until_phase("Healthy")


def test_a_policy_from_a_later_release_is_refused_and_the_others_carry_on(rig):
    rig.start()
    rig.add_node("a")
    newer = {"op": "add", "path": f"{SPEC_FIELDS}/brake", "value": {"type": "boolean"}}
    rig.api.patch(POLICY_CRD, [newer])
    try:
        rig.until(
            lambda: "brake" in rig.api.create(f"{POLICIES}?dryRun=All", policy(brake=True))["spec"],
            "the new schema",
        )
        rig.apply(policy("a-newer", brake=True))
        rig.apply(policy())
        rig.until_phase("Healthy")
        assert "spec.brake: unknown field" in rig.until_phase("Disabled", "a-newer")["message"]
    finally:
        rig.api.delete(f"{POLICIES}/a-newer")
        rig.api.patch(POLICY_CRD, [{"op": "remove", "path": newer["path"]}])


def test_a_policy_that_is_too_large_is_refused_in_its_status(rig):
    rig.start()
    rig.add_node("a")
    rig.api.create(POLICIES, HUGE)
    assert "the limit is 256 KiB" in rig.until_phase("Disabled")["message"]
    assert (rig.condition("Degraded")["reason"], rig.schedule("a")) == ("InvalidSpec", None)


def test_a_schedule_that_the_api_server_refuses_is_reported(rig):
    rig.start()
    rig.add_node("a")
    rig.apply(policy())
    rig.until_phase("Healthy")
    crd, limit = f"{CRDS}/nodeschedules.dbsched.io", f"{SPEC_FIELDS}/windowSeconds/maximum"
    rig.api.patch(crd, [{"op": "add", "path": limit, "value": 20}])
    try:
        longer = [{"op": "add", "path": "/spec/windowSeconds", "value": 30}]
        with pytest.raises(ApiError):
            rig.until(lambda: not rig.api.patch(f"{SCHEDULES}/a?dryRun=All", longer), "the limit")
        rig.apply(policy(rollout={"steps": [], "analysis": {"interval": "30s"}}))
        rig.until(lambda: rig.condition("Ready").get("reason") == "ScheduleRefused", "a refusal")
        assert "spec.windowSeconds" in rig.status()["message"]
    finally:
        rig.api.patch(crd, [{"op": "remove", "path": limit}])
    rig.until_phase("Healthy")


def test_a_report_that_makes_no_sense_counts_as_none_and_stops_nothing(rig):
    rig.start()
    rig.add_node("a")
    rig.apply(policy())
    rig.until_phase("Healthy")
    window = {"startSeconds": 0, "lengthSeconds": 1, "arm": "Stable", "revision": "kernel"}
    value = [window | {"databases": [{"database": [], "classes": "none"}]}]
    rig.api.patch(
        f"{SCHEDULES}/a/status", [{"op": "add", "path": "/status/windows", "value": value}]
    )
    eventually(lambda: rig.condition("Ready")["status"] == "False", "the report to be set aside")
    rig.until_phase("Healthy")


def test_the_off_switch_works_when_no_status_can_be_written(rig):
    rig.start()
    rig.add_node("a")
    rig.apply(policy())
    rig.until_phase("Healthy")
    phase = f"{SPEC_FIELDS.replace('/properties/spec/', '/properties/status/')}/phase/maxLength"
    rig.api.patch(POLICY_CRD, [{"op": "add", "path": phase, "value": 7}])
    try:
        rig.apply(policy(mode="Disabled"))
        rig.until(lambda: rig.modes("a") == {"Disabled"}, "the off switch")
    finally:
        rig.api.patch(POLICY_CRD, [{"op": "remove", "path": phase}])
    rig.until_phase("Disabled")


def test_nothing_waits_for_a_stopped_operator_and_all_that_it_made_has_an_owner(rig, tmp_path):
    pod = {"containers": [{"name": "main", "image": "main"}]}
    marks = {"labels": {"app": "orders"}}
    template = {"metadata": marks, "spec": pod}
    spec = {"selector": {"matchLabels": marks["labels"]}, "template": template}
    deployments = f"{rig.apps}/deployments"
    rig.api.create(deployments, {"metadata": {"name": "dbsched-operator"}, "spec": spec})
    rig.api.create(f"{rig.core}/pods", {"metadata": marks | {"name": "orders"}, "spec": pod})
    (tmp_path / "agent.yaml").write_text("image: example.org/dbsched:1\nmaxUnavailable: 2\n")
    rig.add_node("a")
    rig.start("--deployment=dbsched-operator", f"--agent-template={tmp_path / 'agent.yaml'}")
    database = policy()["spec"]["databases"][0] | {"namespace": operator.NAMESPACE}
    rig.apply(policy(databases=[database], model={"builtin": "hdrl"}))
    rig.until_phase("Healthy")
    rig.process.terminate()
    assert rig.process.wait() == 0
    rig.kill()

    daemon_set = rig.api.get(rig.daemon_set)
    assert daemon_set["metadata"]["ownerReferences"][0]["kind"] == "Deployment"
    assert daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"] == 2
    for path in (SCHEDULES, f"{rig.apps}/controllerrevisions", f"{rig.core}/configmaps"):
        (made,) = rig.api.items(path, {})
        assert made["metadata"]["ownerReferences"][0]["kind"] == "SchedulingPolicy"
    assert "annotations" not in rig.api.get(f"{POLICIES}/databases")["metadata"]
    for path in (f"{rig.core}/pods", POLICIES, SCHEDULES, rig.nodes, deployments):
        rig.api.delete(path)
        assert not rig.api.items(path, {})


@contextmanager
def broken_watches(kubeconfig, folder, last_event=None):
    """A proxy that passes on every request but watches, which it accepts and never answers.
    With `last_event`, it sends that and ends them."""
    login, done = client.Configuration(), threading.Event()
    config.load_kube_config(str(kubeconfig), client_configuration=login)

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if "watch=true" in self.path:
                self.send_response(200)
                self.end_headers()
                if not done.wait(0.5 if last_event else None):
                    self.wfile.write(json.dumps(last_event).encode() + b"\n")
                return
            with requests.Session() as session:
                session.trust_env = False
                answer = session.request(
                    self.command,
                    login.host + self.path,
                    data=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                    headers={"Content-Type": self.headers["Content-Type"]},
                    cert=(login.cert_file, login.key_file),
                    verify=login.ssl_ca_cert,
                )
            self.send_response(answer.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PATCH = do_DELETE = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        document = yaml.safe_load(kubeconfig.read_text())
        document["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.server_port}"}
        (folder / "kubeconfig").write_text(json.dumps(document))
        try:
            yield folder / "kubeconfig"
        finally:
            done.set()
            server.shutdown()


def test_neither_silent_watches_nor_a_foreign_peer_keep_shadow_from_the_nodes(rig, tmp_path):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    names = {"kind": "ClusterKopfPeering", "plural": "clusterkopfpeerings"}
    spec = {"group": "kopf.dev", "scope": "Cluster", "names": names}
    spec["versions"] = [version | {"schema": {"openAPIV3Schema": anything}}]
    rig.api.create(CRDS, {"metadata": {"name": "clusterkopfpeerings.kopf.dev"}, "spec": spec})
    rig.plane.kubectl("wait", "--for=condition=Established", "crd/clusterkopfpeerings.kopf.dev")
    rival = {"priority": 9999, "lifetime": 10**9, "lastseen": "2026-01-01T00:00:00Z"}
    peering = {"apiVersion": "kopf.dev/v1", "kind": names["kind"], "metadata": {"name": "default"}}
    rig.api.create("/apis/kopf.dev/v1/clusterkopfpeerings", peering | {"status": {"rival": rival}})
    rig.kill()
    rig.add_node("a")
    rig.apply(policy())

    with broken_watches(rig.account, tmp_path) as kubeconfig:
        rig.start(kubeconfig=kubeconfig)
        rig.until(lambda: rig.modes("a") == {"Enforce"}, "Enforce")
        rig.apply(policy(mode="Shadow"))
        rig.until(lambda: rig.modes("a") == {"Shadow"}, "Shadow")
        rig.kill()
    rig.api.delete(f"{CRDS}/clusterkopfpeerings.kopf.dev")


def test_a_node_that_is_deleted_while_watches_expire_loses_its_schedule(rig, tmp_path):
    """kopf lists again after such a watch, and tells of no deletion."""
    rig.kill()
    rig.add_node("a")
    rig.apply(policy())
    gone = {"type": "ERROR", "object": {"code": 410}}
    with broken_watches(rig.account, tmp_path, gone) as kubeconfig:
        rig.start(kubeconfig=kubeconfig)
        rig.until_phase("Healthy")
        rig.api.delete(f"{rig.nodes}/a")
        eventually(lambda: not rig.schedule("a"), "a release, before the cache is too old", 20)
        rig.kill()


def test_nothing_is_listed_while_the_watches_work(rig):
    def lists():
        lines = rig.api.read("/metrics").decode().splitlines()
        counts = [n for n in lines if n.startswith("apiserver_request_total") and '"LIST"' in n]
        return [count for count in counts if "dbsched.io" in count]

    def quiet():
        before = lists()
        time.sleep(5)
        return before and before == lists()

    rig.start()
    rig.apply(policy())
    rig.until(rig.status, "a status")
    eventually(quiet, "five seconds with no list")


def test_an_informer_gives_up_on_a_silent_watch_and_learns_what_was_deleted_meanwhile(rig):
    rig.add_node("old")
    old = rig.api.get(f"{rig.nodes}/old")
    informer = Informer(rig.api, rig.nodes, lambda *_: None, max_age_s=1)
    informer.sync()
    assert "old" in informer.items
    rig.api.delete(f"{rig.nodes}/old")
    rig.add_node("new")
    eventually(lambda: informer.sync() or list(informer.items) == ["new"], "another list")
    informer.enqueue(old, deleted=False)
    informer.sync()
    assert list(informer.items) == ["new"]


def test_the_operator_outlives_the_revocation_of_its_token(rig, tmp_path):
    """A token that is bound to a Secret is revoked with it."""
    home, token = ("--namespace", "dbsched"), tmp_path / "token"
    account = {"apiVersion": "v1", "kind": "ServiceAccount"}
    rig.plane.apply(account | {"metadata": {"name": "dbsched-operator", "namespace": "dbsched"}})

    def issue(name):
        rig.plane.kubectl("create", "secret", "generic", name, *home)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={name}")
        issued = rig.plane.kubectl("create", "token", "dbsched-operator", *home, *bound)
        token.write_text(issued.strip())

    issue("first")
    login = yaml.safe_load(rig.account.read_text())
    login["users"][0]["user"] = {"tokenFile": str(token)}
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(login))
    rig.start(kubeconfig=kubeconfig)
    rig.apply(policy())
    rig.until(rig.status, "a status")

    rig.plane.kubectl("delete", "secret", "first", *home)
    rig.until(lambda: "Unauthorized" in rig.log.read_text(), "a refusal")
    issue("second")
    rig.apply(policy(mode="Shadow"))
    rig.until(rig.status, "a status of the edit")
    assert rig.process.poll() is None
    rig.plane.kubectl("delete", "secret", "second", *home)
    rig.start()
