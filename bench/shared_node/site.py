"""Real cgroups under the real agent, which reads a real API server as it would in a cluster.

The site plays the operator and the kubelet, by writing what they would.
"""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from dbsched_api import bundle, labels
from dbsched_api.database import Mode
from dbsched_api.kube.client import SCHEDULES
from dbsched_api.policy import PolicySpec
from dbsched_api.revision import Resolved, resolve
from dbsched_api.schedule import ScheduleSpec, TeamDatabase, TeamsSchedule
from testbed import operator
from testbed.agent import Agent
from testbed.cgroups import Pod, RealTime
from testbed.cluster.control_plane import control_plane
from testbed.harness import Testbed

NODE, HOME = "rig", operator.NAMESPACE


class Site(Testbed):
    def populate(self) -> None:
        self._plane = plane = self.enter_context(control_plane())
        self._admin, self._namespaces = operator.client_of(plane.kubeconfig), set[str]()
        operator.prepare(plane)
        chart = operator.ROOT / "charts/dbsched", "--show-only=templates/agent-rbac.yaml"
        rights = plane.helm("template", "dbsched", *chart, "--namespace", HOME)
        plane.kubectl("apply", "--filename=-", stdin=rights)
        self._admin.create("/api/v1/nodes", {"metadata": {"name": NODE}})
        model = {"metadata": {"name": labels.model_config_map(bundle.digest_of(bundle.builtin()))}}
        data = {"binaryData": {labels.MODEL_KEY: b64encode(bundle.builtin()).decode()}}
        self._admin.create(f"/api/v1/namespaces/{HOME}/configmaps", model | data)
        self.client = RealTime()
        self.callback(self.client.stop)
        self.add_agent_pod(1, qos="Guaranteed")

    def add_pod(self, namespace: str, name: str, request_cores: float) -> Pod:
        within = f"/api/v1/namespaces/{namespace}"
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            self._admin.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
            self._admin.create(f"{within}/serviceaccounts", {"metadata": {"name": "default"}})
        resources = {"requests": {"cpu": f"{round(1000 * request_cores)}m"}}
        main = {"name": "main", "image": "image", "resources": resources}
        record = {"metadata": {"name": name, "labels": {"app": name}}}
        created = self._admin.create(
            f"{within}/pods", record | {"spec": {"nodeName": NODE, "containers": [main]}}
        )
        uid = created["metadata"]["uid"]
        pod = self.node.add_pod(name, request_cores, namespace=namespace, uid=uid)
        status = pod.manifest()["status"]
        status["containerStatuses"][0]["image"] = "image"
        change = {"op": "add", "path": "/status", "value": status}
        self._admin.patch(f"{within}/pods/{name}/status", [change])
        return pod

    def schedule(
        self, own: Sequence[Mapping[str, Any]], teams: Sequence[Mapping[str, Any]]
    ) -> None:
        """Enforce these entries, each for the pod of its name, and `otherPods`."""
        own, teams = [self._placed(e, HOME) for e in own], [self._placed(e, None) for e in teams]
        policy = {"mode": "Enforce", "databases": own, "otherPods": {"class": "background"}}
        spec = ScheduleSpec(
            policy="shared",
            stable=resolve(PolicySpec.model_validate(policy), bundle.digest_of(bundle.builtin())),
            teams=TeamsSchedule(
                mode=Mode.ENFORCE,
                databases=tuple(TeamDatabase(stable=_of_team(each)) for each in teams),
            ),
        )
        head = {
            "apiVersion": labels.API_VERSION,
            "kind": "NodeSchedule",
            "metadata": {"name": NODE},
        }
        self._admin.apply(f"{SCHEDULES}/{NODE}", head | {"spec": spec.wire()})

    @contextmanager
    def running(self) -> Iterator[Agent]:
        account, server = self._plane.scratch / "account", urlsplit(self._plane.server)
        account.mkdir(exist_ok=True)
        token = self._plane.kubectl("create", "token", labels.AGENT_NAME, "--namespace", HOME)
        (account / "token").write_text(token.strip())
        (account / "ca.crt").write_bytes(self._plane.authority.certificate.read_bytes())
        env = {"KUBERNETES_SERVICE_HOST": str(server.hostname), "NODE_NAME": NODE}
        env |= {"KUBERNETES_SERVICE_PORT": str(server.port), "POD_NAMESPACE": HOME}
        arguments = "--service-account-dir", account
        with Agent(arguments=arguments, env=env, wrap=self.agent_pod.main.command) as agent:
            yield agent.start()

    def _placed(self, entry: Mapping[str, Any], home: str | None) -> dict[str, Any]:
        """In its pod's namespace. Its login goes to `home`, or else is granted where the pod is."""
        name = entry["name"]
        namespace = next(pod.namespace for pod in self.node.pods if pod.name == name)
        if database := self.databases.get(name):
            login = {key: value.decode() for key, value in database.secret.items()}
            metadata = {"name": name, "namespace": home or namespace}
            rule = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name]}
            rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
            role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
            agent = {"kind": "ServiceAccount", "name": labels.AGENT_NAME, "namespace": HOME}
            items = [
                {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login},
                rbac | {"kind": "Role", "rules": [rule | {"verbs": ["get"]}]},
                rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": [agent]},
            ]
            listed = {"apiVersion": "v1", "kind": "List", "items": items}
            self._plane.kubectl("apply", "--filename=-", stdin=json.dumps(listed))
        return {**entry, "namespace": namespace}


def _of_team(entry: Mapping[str, Any]) -> Resolved:
    revision = resolve(PolicySpec.model_validate({"mode": "Enforce", "databases": [entry]}), None)
    named = revision.databases[0].model_copy(update={"name": "{namespace}/{name}".format(**entry)})
    return revision.model_copy(update={"databases": (named,)})
