"""A real API server, the real operator, and a real agent for each of several trees of cgroups.

There is no kubelet: pods are written to the API server as one would report them.
"""

import json
import os
import subprocess
from base64 import b64encode
from contextlib import ExitStack
from urllib.parse import urlsplit

from dbsched_api.kube.client import POLICIES, SCHEDULES
from testbed import operator
from testbed.agent import DBSCHED, Agent
from testbed.cgroups import Node
from testbed.cluster.kube import eventually
from testbed.janitor import Janitor
from tests.operator.builders import policy

HOME = operator.NAMESPACE
CORE = f"/api/v1/namespaces/{HOME}"
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
PATIENCE_S = 400


class Site(ExitStack):
    def __init__(self, plane):
        super().__init__()
        self.plane, self.api = plane, operator.client_of(plane.kubeconfig)
        self.agents, self._nodes = {}, {}
        self._janitor = self.enter_context(Janitor())
        self.log = self._janitor.folder("dbsched-rollouts-") / "operator.log"
        account = plane.kubeconfig_for(f"system:serviceaccount:{HOME}:dbsched-operator")
        self.callback(self._clear)
        self.enter_context(operator.running(account, self.log))

    def add_node(self, name):
        self.api.create("/api/v1/nodes", {"metadata": {"name": name}})
        self._nodes[name] = self.enter_context(Node())
        return self._nodes[name]

    def start_agents(self):
        """Report the nodes' pods, and give each node an agent with the chart's rights."""
        for name, node in self._nodes.items():
            for pod in node.pods:
                self._add_pod(name, pod.manifest())
            env = {"NODE_NAME": name, "POD_NAMESPACE": HOME}
            env["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
            env["KUBERNETES_SERVICE_PORT"] = str(urlsplit(self.plane.server).port)
            arguments = ["--service-account-dir", self._account(name)]
            self.agents[name] = self.enter_context(Agent(arguments=arguments, env=env))
            self.agents[name].start(wait=False)

    def restarted(self, pod):
        self._report(pod.name, pod.manifest()["status"])

    def add_secret(self, name, secret):
        data = {key: b64encode(value).decode() for key, value in secret.items()}
        self.api.create(f"{CORE}/secrets", {"metadata": {"name": name}, "data": data})

    def complete(self, pod):
        """Report that a pod has finished, which the kubelet does after its cgroups have gone."""
        status = pod.manifest()["status"] | {"phase": "Succeeded"}
        status["conditions"] = [{"type": "Ready", "status": "False"}]
        for container in status["containerStatuses"]:
            container |= {"ready": False, "state": {"terminated": {"exitCode": 0}}}
        self._report(pod.name, status)

    def apply(self, databases, steps, **spec):
        rollout = {"steps": steps, "analysis": {"interval": "2s"}}
        self.api.apply(
            f"{POLICIES}/databases", policy(databases=databases, rollout=rollout, **spec)
        )

    def status(self):
        """Empty until the operator has seen the present spec."""
        found = self.api.get(f"{POLICIES}/databases")
        status = found.get("status", {})
        return status if status.get("observedGeneration") == found["metadata"]["generation"] else {}

    def windows(self, node):
        found = self.api.get(f"{SCHEDULES}/{node}") or {}
        return found.get("status", {}).get("windows", [])

    def until(self, probe, what):
        try:
            return eventually(probe, what, PATIENCE_S)
        except TimeoutError as error:
            error.add_note(json.dumps(self.status()))
            raise

    def until_over(self):
        def over():
            status = self.status()
            return status.get("phase") in ("Healthy", "RolledBack") and status

        return self.until(over, "the end of the rollout")

    def until_warm(self):
        def warm(node):
            rows = [
                row for window in self.windows(node)[-4:] for row in window.get("databases", ())
            ]
            return rows and not any("tainted" in row for row in rows)

        self.until(lambda: all(map(warm, self.agents)), "windows that count")

    def events(self):
        return {event["reason"] for event in self.api.items(EVENTS, {})}

    def doctor(self):
        env = os.environ | {"KUBECONFIG": str(self.plane.kubeconfig), "COLUMNS": "1000"}
        done = subprocess.run([DBSCHED, "doctor"], env=env, capture_output=True, check=False)
        return done.stdout.decode()

    def _add_pod(self, node, manifest):
        """The server chooses a pod's uid, so the rig's is given as a static pod's would be."""
        metadata, spec = manifest["metadata"], manifest["spec"]
        metadata["annotations"] = {"kubernetes.io/config.hash": metadata.pop("uid")}
        spec["nodeName"] = node
        spec["restartPolicy"] = "Never" if "job-name" in metadata["labels"] else "Always"
        for container in spec["containers"]:
            container["image"] = "image"
        self.api.create(PODS, manifest)
        self._report(metadata["name"], manifest["status"])

    def _report(self, name, status):
        for container in status["containerStatuses"]:
            container["image"] = "image"
        self.api.patch(f"{PODS}/{name}/status", [{"op": "add", "path": "/status", "value": status}])

    def _account(self, node):
        """The token names the agent's pod, and so its node."""
        spec = {"nodeName": node, "serviceAccountName": "dbsched-agent"}
        spec["containers"] = [{"name": "agent", "image": "image"}]
        self.api.create(f"{CORE}/pods", {"metadata": {"name": node}, "spec": spec})
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": node}}
        issued = self.api.create(f"{CORE}/serviceaccounts/dbsched-agent/token", {"spec": bound})
        folder = self._janitor.folder("dbsched-account-")
        (folder / "token").write_text(issued["status"]["token"])
        (folder / "ca.crt").symlink_to(self.plane.authority.certificate)
        return folder

    def _clear(self):
        revisions = f"/apis/apps/v1/namespaces/{HOME}/controllerrevisions"
        for path in (POLICIES, SCHEDULES, revisions, EVENTS, "/api/v1/nodes"):
            self.api.delete(path)
        for path in (PODS, f"{CORE}/pods"):
            self.api.delete(f"{path}?gracePeriodSeconds=0")
