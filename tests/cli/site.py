"""A real API server and operator, and the commands as a person runs them there.

The API server proxies to no loopback address, so it runs on a private network of the rig's.
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from typer.testing import CliRunner

from dbsched_api.kube.client import POLICIES, SCHEDULES
from dbsched_api.labels import API_VERSION
from dbsched_cli.main import app
from testbed import operator
from testbed.cluster import relay
from testbed.cluster.control_plane import ControlPlane
from testbed.cluster.kube import eventually
from testbed.cluster.network import GATEWAY, Network

HOME = operator.NAMESPACE
CORE = f"/api/v1/namespaces/{HOME}"
APPS = f"/apis/apps/v1/namespaces/{HOME}"
NODES = "/api/v1/nodes"
WAITING = ("promote", "pause", "resume", "rollback", "retry", "stop")


def dbsched(*arguments, kubeconfig, exits=0):
    """In this process, which saves a second of imports. An exception is never an answer."""
    env = {"KUBECONFIG": str(kubeconfig), "DBSCHED_NAMESPACE": None, "COLUMNS": "400"}
    arguments = [*map(str, arguments)]
    result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
    assert exits in (None, result.exit_code), result.output
    return result


def entry(name="orders", **fields):
    own = {"name": name, "namespace": "shop", "podSelector": {"matchLabels": {"app": name}}}
    return own | {"engine": "generic", "class": "oltp"} | fields


class Site:
    def __init__(self, janitor):
        self._janitor, self.folder = janitor, janitor.folder("dbsched-cli-")
        self._network = Network(janitor, self.folder)
        self.plane = ControlPlane(janitor, self.folder, self._network.endpoint)
        self.api = operator.client_of(self.plane.kubeconfig)
        self._operator, self._account, self._running = ExitStack(), None, False
        self._namespaces = set()

    def dbsched(self, *arguments, exits=0, kubeconfig=None):
        if arguments[0] in WAITING:  # A test's own --timeout comes later, and wins.
            arguments = (arguments[0], "--timeout=2m", *arguments[1:])
        return dbsched(*arguments, exits=exits, kubeconfig=kubeconfig or self.plane.kubeconfig)

    def json(self, *arguments, **options):
        return json.loads(self.dbsched(*arguments, "-o", "json", **options).stdout)

    def install(self):
        if not self._account:
            self._account = operator.prepare(self.plane)
            self.deploy()
            self.plane.kubectl("apply", "--filename=-", stdin=self._render("agent-rbac"))
        if not self._running:
            self._operator.enter_context(operator.running(self._account, self.folder / "operator"))
            self._running = True

    def deploy(self, *settings):
        """Record the operator's Deployment, as the chart makes it."""
        self.plane.kubectl("apply", "--filename=-", stdin=self._render("operator", *settings))
        ready = {"op": "add", "path": "/status", "value": {"replicas": 1, "readyReplicas": 1}}
        self.api.patch(f"{APPS}/deployments/dbsched-operator/status", [ready])

    def _render(self, part, *settings):
        chart = (operator.ROOT / "charts/dbsched", "-n", HOME, "-s", f"templates/{part}.yaml")
        return self.plane.helm("template", *chart, *(f"--set={each}" for each in settings))

    def stop_operator(self):
        self._operator.close()
        self._running = False

    def uninstall(self):
        self.stop_operator()
        if self._account:
            self.clear()
            self.plane.kubectl("delete", "--filename", operator.ROOT / "crds")
            for kind in ("daemonsets", "deployments"):
                self.api.delete(f"{APPS}/{kind}")
            self._account = None

    def clear(self):
        for path in (POLICIES, NODES, SCHEDULES, f"{CORE}/configmaps") if self._account else ():
            self.api.delete(path)
        for name in self._namespaces:
            self.api.delete(f"/api/v1/namespaces/{name}/pods?gracePeriodSeconds=0")

    def add_node(self, name, **labels):
        self.api.create(NODES, {"metadata": {"name": name, "labels": labels}})

    def add_pod(self, manifest):
        """A record, with the status that a kubelet would give it."""
        namespace, name = (manifest["metadata"][key] for key in ("namespace", "name"))
        within = f"/api/v1/namespaces/{namespace}"
        if namespace not in self._namespaces:
            own = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            self.api.apply(within, own)
            self.api.create(f"{within}/serviceaccounts", {"metadata": {"name": "default"}})
            self._namespaces.add(namespace)
        path = f"{within}/pods"
        self.api.create(path, manifest)
        status = manifest.get("status", {"phase": "Running"})
        self.api.patch(f"{path}/{name}/status", [{"op": "add", "path": "/status", "value": status}])

    def apply(self, *databases, name="databases", **spec):
        """Returns the policy's status, once the operator has seen it."""
        spec |= {"databases": list(databases or [entry()])}
        policy = {"apiVersion": API_VERSION, "kind": "SchedulingPolicy", "spec": spec}
        self.api.apply(f"{POLICIES}/{name}", policy | {"metadata": {"name": name}})
        return eventually(lambda: self.status(name), "the operator")

    def status(self, name="databases"):
        policy = self.api.get(f"{POLICIES}/{name}")
        seen = policy.get("status", {}).get("observedGeneration")
        return policy["status"] if seen == policy["metadata"]["generation"] else {}

    def login(self, user, *rules, namespace=None):
        """Give a user these rights, each as group, resources and verbs. Returns a kubeconfig."""
        kind = "Role" if namespace else "ClusterRole"
        rbac = "rbac.authorization.k8s.io"
        path = f"/apis/{rbac}/v1{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower()}"
        head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": user}}
        granted = [{"apiGroups": [g], "resources": r, "verbs": v} for g, r, v in rules]
        self.api.apply(f"{path}s/{user}", head | {"kind": kind, "rules": granted})
        binding = {"subjects": [{"kind": "User", "name": user}], "kind": f"{kind}Binding"}
        binding["roleRef"] = {"apiGroup": rbac, "kind": kind, "name": user}
        self.api.apply(f"{path}bindings/{user}", head | binding)
        return self.plane.kubeconfig_for(user)

    def expose(self, port, loopback_port):
        """Let the API server reach a port of our loopback, at `GATEWAY`, until this is killed."""
        door = [sys.executable, "-I", Path(__file__).with_name("door.py"), GATEWAY, str(port)]
        back = ["nsenter", f"--net=/proc/{os.getpid()}/ns/net", sys.executable, "-I"]
        onward = [relay.__file__, "9", "127.0.0.1", str(loopback_port)]
        command = [*self._network.endpoint.enter, *door, *back, *onward]
        process = self._janitor.spawn(command, self.folder / "door")
        eventually(Path(f"/proc/{process.pid}/fd/9").exists, "the door to open")
        return process
