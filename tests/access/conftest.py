"""The chart on a real API server with its controllers, so that roles aggregate as they do anywhere.

There is no node. The operator runs outside, with its account's rights.
"""

import json
import socket

import pytest

from dbsched_api.kube.client import DATABASES, POLICIES, databases_in
from dbsched_api.labels import API_VERSION
from testbed import operator
from testbed.cluster.control_plane import control_plane
from testbed.cluster.kube import Kube, eventually
from testbed.cluster.release import CHART
from tests.cli.pods import SERVERS
from tests.cli.site import dbsched

HOME = operator.NAMESPACE
ROLES = {"ada": ("admin", "shop"), "ed": ("edit", "shop"), "vi": ("view", "shop")}
ROLES["bo"] = "admin", "bank"


class Company:
    def __init__(self, plane, gateway_port):
        self.plane, self.api = plane, operator.client_of(plane.kubeconfig)
        self.gateway = f"https://127.0.0.1:{gateway_port}"
        self.logins = {"root": plane.kubeconfig}
        for name in ("shop", "bank"):
            plane.kubectl("create", "namespace", name)
            plane.kubectl("label", "namespace", name, "dbsched.io/team=true")
        for user, (role, namespace) in ROLES.items():
            grant = f"--clusterrole={role}", f"--user={user}", f"--namespace={namespace}"
            plane.kubectl("create", "rolebinding", user, *grant)
            login = self.logins[user] = plane.kubeconfig_for(user)
            config = json.loads(login.read_text())
            config["contexts"][0]["context"]["namespace"] = namespace
            login.write_text(json.dumps(config))
        for user in ROLES:
            eventually(lambda user=user: self.kubectl(user, "get", "sdb") == "", "the roles")
        eventually(lambda: self.kubectl("ed", "auth", "can-i", "create", "sdb"), "the role edit")
        for name in ("shop", "bank"):
            eventually(lambda name=name: plane.get("serviceaccount", "default", name), "an account")
        for pod in SERVERS["orders"]:
            self.api.create("/api/v1/namespaces/shop/pods", pod)

    def kubectl(self, user, *arguments, stdin=""):
        return Kube(self.logins[user], self.plane.scratch).kubectl(*arguments, stdin=stdin)

    def dbsched(self, user, *arguments, exits=0):
        return dbsched(*arguments, kubeconfig=self.logins[user], exits=exits)

    def json(self, user, *arguments, **options):
        return json.loads(self.dbsched(user, *arguments, "-o", "json", **options).stdout)

    def admit(self, *steps, **bounds):
        teams = {"namespaceSelector": {"matchLabels": {"dbsched.io/team": "true"}}} | bounds
        spec = {"mode": "Enforce", "teams": teams, "rollout": {"steps": list(steps)}}
        self._apply(POLICIES, "SchedulingPolicy", "teams", spec)

    def claim(self, full_name, **fields):
        """Returns its status, once the operator has seen it."""
        namespace, name = full_name.split("/")
        spec = {"podSelector": {"matchLabels": {"app": name}}, "engine": "generic", "class": "oltp"}
        return self._apply(databases_in(namespace), "ScheduledDatabase", name, spec | fields)

    def status(self, full_name):
        namespace, name = full_name.split("/")
        return self.api.get(f"{databases_in(namespace)}/{name}")["status"]

    def clear(self):
        for namespace in {each["metadata"]["namespace"] for each in self.api.items(DATABASES, {})}:
            self.api.delete(databases_in(namespace))
        self.api.delete(POLICIES)

    def _apply(self, path, kind, name, spec):
        manifest = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}}
        made = self.api.apply(f"{path}/{name}", manifest | {"spec": spec})

        def seen():
            status = self.api.get(f"{path}/{name}").get("status", {})
            return status.get("observedGeneration") == made["metadata"]["generation"] and status

        return eventually(seen, "the operator", 60)


@pytest.fixture(scope="package")
def _company():
    with control_plane(controllers=True) as plane:
        plane.helm("install", "dbsched", CHART, "--namespace", HOME, "--create-namespace")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        account = plane.kubeconfig_for(f"system:serviceaccount:{HOME}:dbsched-operator")
        with operator.running(account, plane.logs / "operator", f"--gateway=127.0.0.1:{port}"):
            yield Company(plane, port)


@pytest.fixture
def company(_company):
    """With no policy and no ScheduledDatabase."""
    _company.clear()
    return _company
