"""A node as most are: systemd is process 1, and manages cgroup v2 for the kubelet."""

import json

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.quickstart import QuickStart
from tests.cluster.shop import until

pytestmark = [pytest.mark.cluster, pytest.mark.full, pytest.mark.timeout(2400)]

GUEST = "node2"
BURSTABLE_WEIGHT = "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/cpu.weight"

THROTTLED = """
apiVersion: v1
kind: Pod
metadata: {name: cache, labels: {app: cache}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: cache
      image: postgres:18
      command: [sha256sum, /dev/zero]
      resources: {requests: {cpu: 50m}, limits: {cpu: 255m}}
---
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata: {name: cache}
spec:
  mode: Enforce
  rollout: {steps: []}
  databases:
    - name: cache
      namespace: default
      podSelector: {matchLabels: {app: cache}}
      engine: generic
      class: oltp
      raiseLimit: {ceiling: 200%}
"""


def on_node(site, command):
    return site.inspector.run(GUEST, "nsenter", "--target=1", "--mount", "sh", "-ec", command)


def outside_writes(site):
    """How many the agent has counted, by writer."""
    families = text_string_to_metric_families(site.ask_agent("/metrics", GUEST))
    (writes,) = (each for each in families if each.name == "dbsched_outside_writes")
    return {each.labels["writer"]: each.value for each in writes.samples if each.value}


def reload_is_noticed(site):
    before = outside_writes(site).get("Reset", 0)
    on_node(site, "systemctl daemon-reload")
    until(lambda: outside_writes(site).get("Reset", 0) > before, "the agent to notice the reload")


def test_the_quick_start_runs_while_systemd_and_the_kubelet_rewrite_cgroups(site, clone):
    guide = QuickStart(site.kube, clone)
    guide.follow("Install")
    guide.follow("Start a database that has a problem")
    until(site.is_serving, "the shop's clients")
    site.baseline = site.kernel()
    assert any(path.endswith(".scope/cpu.max") for path in site.baseline["orders"].settings)
    assert "Shadowing" in guide.follow("Watch in shadow")
    assert not site.changed()

    # Every other window of the canary has a reload.
    reloads = "while sleep 10; do systemctl daemon-reload; done"
    on_node(site, f"systemd-run --unit=reloads -p DefaultDependencies=no sh -c '{reloads}'")
    assert "weight" in guide.follow("Enforce")
    assert site.status()["history"][0]["outcome"] == "Promoted"
    assert outside_writes(site).keys() == {"Reset"}
    on_node(site, "systemctl stop reloads")

    site.wait_until_enforced()
    reload_is_noticed(site)
    site.wait_until_enforced()

    # The kubelet's update of a QoS class shows in that it undoes a write there. Pods are spared.
    seen, weight = outside_writes(site), on_node(site, f"cat {BURSTABLE_WEIGHT}").strip()
    on_node(
        site,
        f"echo {int(weight) + 1} >{BURSTABLE_WEIGHT}; timeout 200 sh -c "
        f"'until read now <{BURSTABLE_WEIGHT}; [ $now = {weight} ]; do sleep 2; done'",
    )
    site.wait_until_enforced()
    assert outside_writes(site) == seen
    assert not {"OutsideWrite", "SensorUnavailable"} & {p.reason for p in site.live().problems}

    assert guide.follow("Try the off switch").count("Confirmed") == 2
    site.wait_until_enforced()
    guide.follow("Remove it", lines=1)
    until(lambda: not site.release.pods("agent"), "the agents to end")
    assert not site.changed()
    guide.follow("Remove it")
    guide.assert_finished()


def test_a_raised_limit_outlasts_a_resize_and_reloads_that_round_the_kubelets_up(site, clone):
    def quota_us():
        """The container's: the other scope is that of `pause`, which has none."""
        settings = site.inspector.view(site.kube.get("pod", "cache")).settings
        quotas = [text.split()[0] for path, text in settings.items() if "scope/cpu.max" in path]
        return max((int(quota) for quota in quotas if quota != "max"), default=0)

    site.remove_everything()
    QuickStart(site.kube, clone).follow("Install")
    pod, policy = yaml.safe_load_all(THROTTLED)
    site.kube.apply(pod)
    until(lambda: quota_us() == 25_500, "the runtime to write the exact limit")
    site.kube.apply(policy)
    until(lambda: quota_us() > 26_000, "the limit to be raised")

    reload_is_noticed(site)
    until(lambda: quota_us() > 26_000, "the limit to be raised again")
    assert outside_writes(site).keys() == {"Reset"}

    resized = {
        "spec": {"containers": [{"name": "cache", "resources": {"limits": {"cpu": "555m"}}}]}
    }
    site.kube.kubectl("patch", "pod", "cache", "--subresource=resize", "-p", json.dumps(resized))
    until(lambda: quota_us() > 56_000, "the new limit to be raised")
    reload_is_noticed(site)
    until(lambda: quota_us() > 56_000, "the new limit to be raised again")
    assert "Person" not in outside_writes(site)

    site.release.uninstall()
    assert quota_us() == 56_000
