"""However dbsched is taken away, every value comes back and nothing stays Terminating."""

import pytest

from testbed.cluster.release import NAMESPACE
from tests.cluster.shop import CHECKOUT, PATIENCE_S, until

pytestmark = pytest.mark.cluster

PARTS = {
    "policy": ("schedulingpolicy", "shop"),
    "operator": ("deployment", "dbsched-operator", "--namespace", NAMESPACE),
    "access": ("clusterrole,clusterrolebinding", "--selector=app.kubernetes.io/name=dbsched"),
    "crds": ("--filename", CHECKOUT / "crds"),
    "namespace": ("namespace", NAMESPACE),
}


def delete(shop, part):
    """kubectl returns once the object is gone, not when it begins to terminate."""
    shop.kube.kubectl("delete", *PARTS[part], "--ignore-not-found", f"--timeout={PATIENCE_S}s")


def test_the_supervisor_restores_when_the_agents_container_dies_for_good(enforcing):
    dead = enforcing.kill_agent(containers=["agent"])
    enforcing.wait_until_restored()
    log = ("logs", dead, "--container=supervisor", "--namespace", NAMESPACE)
    until(lambda: "has restored the node" in enforcing.kube.kubectl(*log), "its log line")

    enforcing.kube.kubectl("delete", "pod", dead, "--namespace", NAMESPACE)
    enforcing.wait_until_enforced()


def test_helm_uninstall_with_a_live_policy(enforcing):
    shop = enforcing
    shop.release.uninstall()

    assert not shop.changed()
    assert not shop.kube.items("daemonsets", NAMESPACE)
    assert shop.kube.get("schedulingpolicy", "shop")["spec"]["mode"] == "Enforce"
    assert "not installed" in shop.dbsched("status")
    assert "Healthy" not in shop.dbsched("status").partition("History")[0]
    delete(shop, "policy")
    until(lambda: not shop.kube.items("nodeschedules"), "the schedule to go with its policy")


@pytest.mark.full
@pytest.mark.parametrize(
    "order",
    [
        "crds operator access namespace",
        "namespace policy crds access",
        "access policy operator namespace crds",
    ],
)
def test_deleting_the_parts_in_any_order(enforcing, order):
    first, *rest = order.split()
    delete(enforcing, first)
    enforcing.wait_until_restored()

    for part in rest:
        delete(enforcing, part)
    assert not enforcing.changed()


@pytest.mark.full
def test_the_restore_pod_undoes_what_a_dead_agent_left_after_an_uninstall(enforcing):
    shop = enforcing
    node = shop.agent()["spec"]["nodeName"]
    shop.kill_agent()
    shop.release.uninstall()
    assert shop.changed() == {"orders", "etl"}

    def run(arguments):
        manifest = (CHECKOUT / "docs/restore-pod.yaml").read_text()
        manifest = manifest.replace("NODE", node).replace("[restore]", arguments)
        shop.kube.kubectl("apply", "--filename=-", stdin=manifest)
        pod = ("pod/dbsched-restore", "--namespace", NAMESPACE, f"--timeout={PATIENCE_S}s")
        shop.kube.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", *pod)
        shop.kube.kubectl("delete", *pod)

    run("[restore]")
    assert not shop.changed()
    run("[restore, --clear]")
