"""A real API server, with the records that the real operator and a fleet would leave in it.

The API server proxies each agent's pod to one real agent. It has no kubelet to forward a port.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

import yaml

from bench.fleet.agents import Agent as Simulated
from bench.fleet.agents import session_for
from bench.fleet.teams import PER_NAMESPACE, Teams
from bench.scale import crowd
from dbsched_api import labels
from dbsched_api.kube.client import DATABASES, POLICIES, SCHEDULES, Json, databases_in
from testbed import operator
from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.cluster.control_plane import ControlPlane
from testbed.cluster.kube import eventually
from testbed.cluster.network import GATEWAY, Network
from testbed.harness import policy_entry
from testbed.janitor import Janitor

HOME, POLICY = operator.NAMESPACE, "databases"
LIVE_NODES = 3


class Size(NamedTuple):
    nodes: int
    entries: int
    """Of the policy. Each has `replicas` pods."""
    replicas: int
    databases: int
    """Teams' ScheduledDatabases."""
    node_pods: int
    """On the real agent's node, like the next."""
    processes: int


class Fleet:
    pod: str
    """One of the real agent's."""

    def __init__(self, janitor: Janitor, node: Node, size: Size) -> None:
        self._folder = janitor.folder("dbsched-commands-")
        self._endpoint = Network(janitor, self._folder).endpoint
        self.plane = ControlPlane(janitor, self._folder, self._endpoint)
        self._account = operator.prepare(self.plane)
        self._api, self._node, self._size = operator.client_of(self.plane.kubeconfig), node, size
        chart = operator.ROOT / "charts/dbsched", "--namespace", HOME
        for part in ("operator", "agent-rbac"):
            objects = self.plane.helm("template", *chart, f"--show-only=templates/{part}.yaml")
            self.plane.kubectl("apply", "--filename=-", stdin=objects)
        self._api.create("/api/v1/namespaces/default/serviceaccounts", _named("default"))

        spec: Json = crowd.policy("Enforce") | {"teams": {"namespaceSelector": {}}}
        connection, slo = {"secretName": "monitor"}, {"oltp": {"p99": "20ms"}}
        self._entries = [f"orders-{n}" for n in range(size.entries - len(spec["databases"]))]
        spec["databases"] += (
            policy_entry(name, "postgresql", "oltp", connection=connection, slo=slo)
            for name in self._entries
        )
        head = {"apiVersion": labels.API_VERSION, "kind": "SchedulingPolicy"}
        self._policy: Json = head | _named(POLICY) | {"spec": spec | {"rollout": {"steps": []}}}
        self.policy_file = self._folder / "policy.yaml"
        self.policy_file.write_text(yaml.safe_dump(json.loads(json.dumps(self._policy))))

    def grow(self) -> None:
        """Copy what the operator and the agents left, up to the size, and add every pod."""
        size = self._size
        schedule, database = (self._api.items(path, {})[0] for path in (SCHEDULES, DATABASES))
        nodes = [f"node{number}" for number in range(size.nodes)]
        teams = [divmod(number, PER_NAMESPACE) for number in range(PER_NAMESPACE, size.databases)]
        own = crowd.fill(self._node, size.node_pods, size.processes)
        self.pod = own[0].name
        servers = (
            _postgres(name, number, nodes[number % len(nodes)])
            for number, name in enumerate(self._entries * size.replicas)
        )
        namespaces = dict.fromkeys(f"team{team}" for team, _ in teams)
        self._create("/api/v1/nodes", map(_named, nodes[LIVE_NODES:]))
        self._create(SCHEDULES, (schedule | _named(each) for each in nodes[LIVE_NODES:]))
        self._create("/api/v1/namespaces", map(_named, namespaces))
        copies = (database | _named(f"db{n}", namespace=f"team{team}") for team, n in teams)
        self._create(databases_in("{namespace}"), copies)
        pods = *map(_record, own), *servers, *map(_agent_pod, nodes)
        self._create("/api/v1/namespaces/{namespace}/pods", pods)

    def real_agent(self) -> Agent:
        """It reads files, and answers for every node."""
        return Agent(
            self._node,
            self._policy["spec"],
            arguments=["--listen", f"{GATEWAY}:{labels.AGENT_PORT}", "--node", "node0"],
            wrap=lambda command: [*self._endpoint.enter, *command],
        )

    @asynccontextmanager
    async def operated(self) -> AsyncIterator[None]:
        """With the operator, a few simulated agents and one team, all enforced."""
        async with AsyncExitStack() as stack:
            stack.enter_context(operator.running(self._account, self._folder / "operator"))
            session = await stack.enter_async_context(session_for(self.plane))
            group = await stack.enter_async_context(asyncio.TaskGroup())
            agents = [Simulated(session, number) for number in range(LIVE_NODES)]
            teams = Teams(session, agents, PER_NAMESPACE)
            for agent in agents:
                await agent.join()
                for work in (agent.watch(), agent.report()):
                    stack.callback(group.create_task(work).cancel)
            self.apply()
            await teams.create()
            await asyncio.to_thread(self.wait_for, "Healthy")
            yield

    def apply(self) -> None:
        self._api.apply(f"{POLICIES}/{POLICY}", self._policy)

    def change(self) -> None:
        """Begin a rollout that waits to be promoted."""
        self._policy["spec"]["databases"][0]["floor"] = "10%"
        self._policy["spec"]["rollout"] = {"steps": [{"pause": {}}]}
        self.apply()

    def wait_for(self, phase: str) -> None:
        def reached() -> bool:
            status = (self._api.get(f"{POLICIES}/{POLICY}") or {}).get("status", {})
            return bool(status.get("phase") == phase and status["nodes"]["ready"] == LIVE_NODES)

        eventually(reached, f"the phase {phase}")

    def _create(self, template: str, manifests: Iterable[Json]) -> None:
        def create(manifest: Json) -> None:
            self._api.create(path := template.format_map(manifest["metadata"]), manifest)
            if "status" in manifest:
                change = {"op": "add", "path": "/status", "value": manifest["status"]}
                self._api.patch(f"{path}/{manifest['metadata']['name']}/status", [change])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, manifests))


def _named(name: str, **metadata: Any) -> Json:
    return {"metadata": {"name": name, **metadata}}


def _record(pod: Pod) -> Json:
    manifest = pod.manifest()
    del manifest["metadata"]["uid"]
    manifest["spec"]["nodeName"] = "node0"
    for container in (*manifest["spec"]["containers"], *manifest["status"]["containerStatuses"]):
        container["image"] = "image"
    return manifest


def _postgres(app: str, number: int, node: str) -> Json:
    server = {"name": "postgres", "image": "postgres:18", "ports": [{"containerPort": 5432}]}
    return _named(f"{app}-{number}", namespace="default", labels={"app": app}) | {
        "spec": {"nodeName": node, "containers": [server]},
    }


def _agent_pod(node: str) -> Json:
    spec = {"nodeName": node, "serviceAccountName": labels.AGENT_NAME}
    return _named(f"agent-{node}", namespace=HOME, labels=labels.AGENT_LABELS) | {
        "spec": spec | {"containers": [{"name": "agent", "image": "dbsched"}]},
        "status": {"phase": "Running", "podIP": GATEWAY},
    }
