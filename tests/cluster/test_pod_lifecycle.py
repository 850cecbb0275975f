"""Pods exec, resize, restart and terminate as they would without dbsched."""

import json

import pytest

from testbed.cluster.release import NAMESPACE
from tests.cluster.shop import PATIENCE_S, until

pytestmark = pytest.mark.cluster


def container(shop, name):
    (status,) = shop.kube.get("pod", name, "shop")["status"]["containerStatuses"]
    return status


def resize(shop, app, cpu):
    pod = shop.pods()[app]
    name, (only,) = pod["metadata"]["name"], pod["spec"]["containers"]
    resized = {"name": only["name"], "resources": {"requests": {"cpu": cpu}}}
    patch = json.dumps({"spec": {"containers": [resized]}})
    shop.kube.kubectl("patch", "pod", name, "-n", "shop", "--subresource=resize", "--patch", patch)
    until(lambda: container(shop, name)["resources"]["requests"]["cpu"] == cpu, f"{app}'s resize")


def exec_has_a_normal_priority(shop):
    stat = shop.kube.kubectl("exec", "-n", "shop", "orders-0", "--", "cat", "/proc/self/stat")
    fields = stat.rpartition(")")[2].split()
    nice, policy = int(fields[16]), int(fields[38])
    assert nice <= 0
    assert policy == 0


def restarts_after_a_clean_shutdown(shop):
    before = container(shop, "orders-0")["restartCount"]
    shop.inspector.signal(shop.pods()["orders"], "fsync=off", "INT")
    until(lambda: container(shop, "orders-0")["restartCount"] == before + 1, "a new container")
    assert container(shop, "orders-0")["lastState"]["terminated"]["exitCode"] == 0
    until(shop.is_serving, "the clients to be served again")


def ends_by_itself(shop):
    """The grace period is far longer than we wait, so no SIGKILL can have helped."""
    old = shop.pods()["orders"]["metadata"]
    assert not old.get("finalizers")
    patience = ("--grace-period=36000", f"--timeout={PATIENCE_S}s")
    shop.kube.kubectl("delete", "pod", "orders-0", "-n", "shop", *patience)
    until(shop.is_serving, "the clients to be served again")
    assert shop.pods()["orders"]["metadata"]["uid"] != old["uid"]


@pytest.mark.parametrize("agent", ["alive", "killed"])
def test_pods_exec_resize_restart_and_terminate(enforcing, agent):
    shop = enforcing
    dead = shop.kill_agent() if agent == "killed" else None
    assert not dead or shop.changed() == {"orders", "etl"}

    exec_has_a_normal_priority(shop)
    for app in ("orders", "etl"):
        resize(shop, app, "200m")
    restarts_after_a_clean_shutdown(shop)
    if not dead:
        until(lambda: shop.kernel()["orders"].demoted, "the new container's reports to be demoted")
    ends_by_itself(shop)

    # What comes back is the weight of the new request, which is also the clients' request.
    shop.apply_policy("Shadow")
    if dead:
        shop.kube.kubectl("delete", "pod", dead, "-n", NAMESPACE)
    until(lambda: not any(pod.enforced for pod in shop.live().pods), "the agent to be in Shadow")
    until(lambda: shop.changed() == {"etl"}, "all but the resize to be undone")
    assert shop.kernel()["etl"].weight == shop.baseline["clients"].weight
    resize(shop, "etl", "250m")
    shop.wait_until_restored()
