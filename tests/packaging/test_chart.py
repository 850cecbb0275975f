"""The chart, as helm renders it and as a real API server then enforces it."""

import json
import shutil

import pytest
import requests
import yaml

from dbsched_api.policy_file import read_policies
from dbsched_api.revision import resolve
from dbsched_api.schedule import ScheduleSpec
from testbed import tools
from testbed.cluster.control_plane import control_plane
from testbed.cluster.kube import CommandFailed, eventually, run
from testbed.cluster.release import CHART

pytestmark = pytest.mark.slow

AGENT = "--as=system:serviceaccount:dbsched:dbsched-agent"
OPERATOR = "--as=system:serviceaccount:dbsched:dbsched-operator"
MERGE_PATCH = "application/merge-patch+json"
DIGEST = "sha256:" + "ab" * 32
PROMETHEUS = {"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}
EVERYTHING = {
    "shadowOnly": True,
    "image": {"registry": "registry.example/", "repository": "db/dbsched", "digest": DIGEST},
    "imagePullSecrets": [{"name": "login"}],
    "operator": {"tolerations": [{"key": "infra", "operator": "Exists"}], "podLabels": {"a": "b"}},
    "agent": {"maxUnavailable": 2, "resources": {"requests": {"cpu": "250m"}}},
    "prometheus": {"url": "http://prometheus.monitoring:9090"},
    "dashboard": {"enabled": True},
    "networkPolicy": {"enabled": True, "ingressFrom": [PROMETHEUS], "egress": [{}]},
}


def as_options(values):
    return [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]


def render(**values):
    text = run(tools.program("helm"), "template", "dbsched", CHART, *as_options(values))
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


def install(kube, chart=CHART, **values):
    kube.helm("upgrade", "--install", "dbsched", chart, "-n", "dbsched", *as_options(values))


@pytest.fixture(scope="module")
def plane():
    with control_plane() as kube:
        kube.kubectl("create", "namespace", "dbsched")
        yield kube


@pytest.fixture
def kube(plane):
    if "dbsched" not in plane.helm("list", "--short", "-n", "dbsched"):
        install(plane)
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return plane


def test_values_reach_the_operator_and_the_agents():
    objects = render(**EVERYTHING)
    pod = objects["Deployment", "dbsched-operator"]["spec"]["template"]["spec"]
    agent = yaml.safe_load(objects["ConfigMap", "dbsched-agent-template"]["data"]["agent.yaml"])
    (container,) = pod["containers"]

    assert container["image"] == agent["image"] == f"registry.example/db/dbsched@{DIGEST}"
    assert pod["imagePullSecrets"] == agent["imagePullSecrets"] == [{"name": "login"}]
    assert agent["resources"]["requests"]["cpu"] == "250m"
    assert "--shadow-only" in container["args"]
    assert f"--prometheus={EVERYTHING['prometheus']['url']}" in container["args"]


def test_a_change_to_the_agents_restarts_the_operator_that_builds_them():
    before, after = (
        render(agent=agent)["Deployment", "dbsched-operator"]["spec"]["template"]
        for agent in ({}, {"maxUnavailable": 1})
    )
    assert before != after


def test_without_the_gateway_nothing_is_granted_to_all_users():
    assert "system:authenticated" in str(render())
    closed = str(render(gateway={"enabled": False}))
    assert not any(word in closed for word in ("system:auth", "--gateway", "portforward"))


def test_monitoring_is_optional_and_carries_the_tested_files():
    wanted = {("PodMonitor", "dbsched"), ("PrometheusRule", "dbsched")}
    assert not wanted & render().keys()

    on = {"enabled": True}
    objects = render(podMonitor=on, alerts=on, dashboard=on)
    alerts = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    assert objects["PodMonitor", "dbsched"]["spec"]["podMetricsEndpoints"][0]["honorLabels"]
    assert objects["PrometheusRule", "dbsched"]["spec"] == alerts
    assert (
        json.loads(objects["ConfigMap", "dbsched-dashboard"]["data"]["dbsched.json"]) == dashboard
    )


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"shadowonly": True}, "shadowonly"),
        ({"shadowOnly": "false"}, "shadowOnly"),
        ({"image": {"digest": "abc"}}, "digest"),
        ({"agent": {"maxUnavailable": 0}}, "maxUnavailable"),
        ({"agent": {"stateDir": "/"}}, "stateDir"),
        ({"agent": {"podLabels": {"app.kubernetes.io/name": "x"}}}, "app.kubernetes.io/name"),
        ({"priorityClass": {"name": "system-node-critical"}}, "priorityClass"),
        ({"prometheus": {"url": "prometheus:9090"}}, "url"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    with pytest.raises(CommandFailed) as refusal:
        render(**values)
    assert named in str(refusal.value).partition("Error:")[2]


def test_the_api_server_takes_every_option(kube):
    install(kube, **EVERYTHING)
    policy = kube.get("networkpolicy", "dbsched", "dbsched")["spec"]
    assert policy["ingress"][0]["from"] == [PROMETHEUS]
    assert policy["policyTypes"] == ["Ingress", "Egress"]


def operator_pod(kube, **changes):
    template = kube.get("deployment", "dbsched-operator", "dbsched")["spec"]["template"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "operator", "namespace": "restricted"},
        "spec": template["spec"] | changes,
    }


def test_the_operator_meets_the_restricted_standard_and_can_never_preempt(kube):
    kube.kubectl("create", "namespace", "restricted")
    kube.kubectl("label", "ns/restricted", "pod-security.kubernetes.io/enforce=restricted")
    kube.kubectl("create", "priorityclass", "pushy", "--value=1000")
    assert kube.get("priorityclass", "dbsched")["preemptionPolicy"] == "Never"

    with pytest.raises(CommandFailed, match="PreemptionPolicy"):
        kube.apply(operator_pod(kube, priorityClassName="pushy"))
    kube.apply(operator_pod(kube))


@pytest.mark.parametrize(
    ("who", "request_", "allowed"),
    [
        (AGENT, "list secrets -n dbsched", True),
        (AGENT, "list secrets -n shop", False),
        (AGENT, "patch configmaps -n dbsched", False),
        (AGENT, "patch nodeschedules", False),
        (AGENT, "patch pods -n shop", False),
        (OPERATOR, "create daemonsets -n dbsched", True),
        (OPERATOR, "create daemonsets -n kube-system", False),
        (OPERATOR, "list secrets -n dbsched", False),
        (OPERATOR, "patch schedulingpolicies", False),
        (OPERATOR, "patch nodes", False),
        (OPERATOR, "patch scheduleddatabases -n shop", False),
        (OPERATOR, "create pods --subresource=portforward -n dbsched", True),
        (OPERATOR, "create pods --subresource=portforward -n shop", False),
    ],
)
def test_each_account_may_do_its_own_job_only(kube, who, request_, allowed):
    try:
        answer = kube.kubectl("auth", "can-i", who, *request_.split())
    except CommandFailed as refusal:
        answer = str(refusal).splitlines()[1]
    assert answer.strip() == ("yes" if allowed else "no")


@pytest.mark.parametrize("shadow_only", [False, True])
def test_on_openshift_the_agent_may_use_the_scc_that_admits_it(kube, shadow_only):
    """OpenShift's admission asks the authorizer this very question about a pod's account."""

    def may_use(account, namespace="dbsched"):
        scc = {"group": "security.openshift.io", "resource": "securitycontextconstraints"}
        attributes = scc | {"name": "privileged", "verb": "use", "namespace": namespace}
        spec = {"user": account.removeprefix("--as="), "resourceAttributes": attributes}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        answer = kube.kubectl(
            "create", "-f=-", "-o=json", stdin=json.dumps(review | {"spec": spec})
        )
        return json.loads(answer)["status"]["allowed"]

    install(kube, shadowOnly=shadow_only)
    eventually(lambda: may_use(AGENT), "the grant", 20)
    assert not may_use(AGENT, "shop")
    assert not may_use(OPERATOR)


def test_the_operator_fits_openshifts_restricted_v2():
    """Which is the restricted standard, less the right to choose a user, a group or a label."""
    pod = render(**EVERYTHING)["Deployment", "dbsched-operator"]["spec"]["template"]["spec"]
    for each in (pod, *pod["containers"]):
        assert not each["securityContext"].keys() & {"runAsUser", "fsGroup", "seLinuxOptions"}


def test_an_agent_may_write_only_the_status_of_its_own_node(kube):
    def token(node):
        name = f"agent-on-{node}"
        spec = {"nodeName": node, "serviceAccountName": "dbsched-agent"}
        spec["containers"] = [{"name": "agent", "image": "dbsched"}]
        metadata = {"name": name, "namespace": "dbsched"}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return create_token("--bound-object-kind=Pod", f"--bound-object-name={name}")

    def create_token(*binding):
        return kube.kubectl("create", "token", "dbsched-agent", "-n", "dbsched", *binding).strip()

    def report(token, node):
        return requests.patch(
            f"{kube.server}/apis/dbsched.io/v1alpha1/nodeschedules/{node}/status",
            json={"status": {"heartbeat": "2030-01-01T00:00:00Z", "observedGeneration": 1}},
            headers={"Authorization": f"Bearer {token}", "Content-Type": MERGE_PATCH},
            verify=str(kube.authority.certificate),
        )

    for node in ("one", "two"):
        kube.apply(schedule(node))
    refused = "an agent may write only the status of its own node"
    first = token("one")

    eventually(lambda: refused in report(first, "two").text, "the admission policy to take effect")
    assert report(first, "one").json()["status"]["observedGeneration"] == 1
    assert refused in report(create_token(), "one").text


def schedule(node):
    example = (CHART.parents[1] / "examples/quickstart.yaml").read_bytes()
    (policy,) = read_policies(example)
    spec = ScheduleSpec(policy="shop", stable=resolve(policy.spec, DIGEST))
    return {
        "apiVersion": "dbsched.io/v1alpha1",
        "kind": "NodeSchedule",
        "metadata": {"name": node},
        "spec": spec.wire(),
    }


def test_crds_are_upgraded_and_outlive_the_release_with_their_policies(kube, tmp_path):
    def short_names():
        return kube.get("crd", "nodeschedules.dbsched.io")["spec"]["names"].get("shortNames", [])

    newer = shutil.copytree(CHART, tmp_path / "dbsched")
    file = newer / "files/crds/nodeschedules.yaml"
    crd = yaml.safe_load(file.read_text())
    crd["spec"]["names"]["shortNames"] = ["newer"]
    file.write_text(yaml.safe_dump(crd))
    kube.apply(CHART.parents[1] / "examples/quickstart.yaml")

    install(kube, newer)
    assert "newer" in short_names()

    kube.helm("uninstall", "dbsched", "-n", "dbsched")
    assert "deletionTimestamp" not in kube.get("schedulingpolicy", "shop")["metadata"]

    install(kube)
    assert "newer" not in short_names()
