"""The quick start's shop on a real node, and what dbsched has done to it."""

import json
import sys
from pathlib import Path

import yaml

from dbsched_api import stop_keys
from dbsched_api.labels import AGENT_PORT
from dbsched_api.live import LIVE_PATH, NodeState
from testbed.cluster.inspector import Inspector
from testbed.cluster.kube import eventually, run
from testbed.cluster.release import NAMESPACE, Release

CHECKOUT = Path(__file__).parents[2]
MANIFEST = CHECKOUT / "docs/quickstart/shop.yaml"
EXAMPLE = CHECKOUT / "examples/quickstart.yaml"
APPS = ("orders", "etl", "clients")
"""The database, its rival, and a bystander that no policy selects."""
PATIENCE_S = 300


def until(probe, what):
    """The shop leaves its node no idle CPU, so everything on it takes its time."""
    return eventually(probe, what, PATIENCE_S)


def is_ready(pod):
    conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def settings(view):
    """Without the containers' ids, which a restart changes."""
    return sorted((path.count("/"), Path(path).name, v) for path, v in view.settings.items())


class Shop:
    def __init__(self, kube):
        self.kube = kube
        self.release = Release(kube)
        self.inspector = Inspector(kube)
        self.baseline = None

    def open(self):
        """The first call comes before any agent has run, and notes what the kubelet set."""
        self.kube.apply(MANIFEST)
        self.pods()
        until(self.is_serving, "the shop's clients")
        self.baseline = self.baseline or self.kernel()

    def install(self, **values):
        """With more CPU than the chart asks for, so that its pods start quickly on a full node."""
        quick = {"resources": {"requests": {"cpu": "400m"}}}
        pods = {part: quick | values.get(part, {}) for part in ("operator", "agent")}
        if self.release.values() != values | pods:
            self.release.install(**values | pods)
        label = "pod-security.kubernetes.io/enforce=privileged"
        self.kube.kubectl("label", "namespace", NAMESPACE, label)
        login = {"username": "dbsched", "password": "quickstart"}
        metadata = {"name": "orders-monitor", "namespace": NAMESPACE}
        self.kube.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}
        )
        self.kube.kubectl(
            "delete", "cm", stop_keys.CONFIG_MAP, "-n", NAMESPACE, "--ignore-not-found"
        )

    def apply_policy(self, mode, steps=(), p99="100us", **fields):
        """The example. By default it applies at once, and its SLO is one that no host meets."""
        policy = yaml.safe_load(EXAMPLE.read_text())
        policy["spec"]["rollout"]["steps"] = list(steps)
        policy["spec"]["rollout"]["analysis"]["interval"] = "2s"
        policy["spec"]["databases"][0]["slo"]["oltp"]["p99"] = p99
        policy["spec"] |= {"mode": mode, **fields}
        self.kube.apply(policy)

    def remove_everything(self):
        self.release.uninstall()
        self.kube.kubectl("delete", "--ignore-not-found", "-f", CHECKOUT / "crds", "-f", MANIFEST)
        self.kube.kubectl("delete", "--ignore-not-found", "namespace", NAMESPACE)

    def dbsched(self, *arguments):
        return run(Path(sys.executable).with_name("dbsched"), *arguments, env=self.kube.env)

    def status(self):
        """The policy's, once it describes the current spec."""
        policy = self.kube.get("schedulingpolicy", "shop")
        status = policy.get("status", {})
        return (
            status if status.get("observedGeneration") == policy["metadata"]["generation"] else {}
        )

    def pods(self):
        """By app, once all are ready."""

        def find():
            ready = filter(is_ready, self.kube.items("pods", "shop"))
            found = {pod["metadata"]["labels"]["app"]: pod for pod in ready}
            return found if found.keys() == set(APPS) else None

        return until(find, "the shop's pods")

    def sql(self, statement):
        psql = ("psql", "--username=postgres", "--tuples-only", "--no-align", "--command")
        return self.kube.kubectl("exec", "-n", "shop", "orders-0", "--", *psql, statement).strip()

    def is_serving(self):
        busy = "SELECT count(*) > 1 FROM pg_stat_activity WHERE usename = '{}'"
        return self.sql(f"SELECT ({busy.format('app')}) AND ({busy.format('analyst')})") == "t"

    def agent(self, node=None):
        """The pod of the agent on a node, by default the database's, once it is ready."""
        node = node or self.kube.get("pod", "orders-0", "shop")["spec"]["nodeName"]

        def find():
            ready = filter(is_ready, self.release.pods("agent"))
            return next((pod for pod in ready if pod["spec"]["nodeName"] == node), None)

        return until(find, "a ready agent")

    def ask_agent(self, path, node=None):
        name = self.agent(node)["metadata"]["name"]
        proxy = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}:{AGENT_PORT}/proxy"
        return self.kube.kubectl("get", "--raw", proxy + path)

    def live(self):
        return NodeState.model_validate_json(self.ask_agent(LIVE_PATH))

    def kill_agent(self, containers=("agent", "supervisor")):
        """With no chance to restore, and for as long as its pod stays."""
        agent = self.agent()
        title = "dbsched" if "supervisor" in containers else "--supervised"
        self.inspector.signal(agent, title, "STOP")
        no_image = [{"name": each, "image": "NOT-AN-IMAGE"} for each in containers]
        name, patch = agent["metadata"]["name"], json.dumps({"spec": {"containers": no_image}})
        self.kube.kubectl("patch", "pod", name, "-n", NAMESPACE, "--patch", patch)
        self.inspector.signal(agent, title, "KILL")
        return name

    def kernel(self):
        """What the kernel holds for each app."""
        pods = self.pods()
        return dict(zip(pods, self.inspector.views(*pods.values()), strict=True))

    def changed(self):
        """The apps in which anything differs from what the kubelet set."""
        return {
            app
            for app, view in self.kernel().items()
            if view.reprioritised or settings(view) != settings(self.baseline[app])
        }

    def weights(self):
        return {app: view.weight for app, view in self.kernel().items()}

    def is_enforced(self):
        now = self.kernel()
        return (
            now["orders"].weight > self.baseline["orders"].weight
            and now["etl"].weight < self.baseline["etl"].weight
            and any("analyst" in process.title for process in now["orders"].demoted)
        )

    def wait_until_enforced(self):
        until(self.is_enforced, "weights to shift and reports to be demoted")

    def wait_until_restored(self):
        until(lambda: not self.changed(), "every setting to be restored")
