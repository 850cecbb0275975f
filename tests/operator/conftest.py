"""The real operator on the real API server. Nodes are records, and their agents are simulated."""

import time
from contextlib import ExitStack, suppress

import pytest

from dbsched_api.kube.client import DATABASES, POLICIES, SCHEDULES, ApiError, databases_in
from dbsched_api.schedule import ScheduleSpec
from testbed import operator
from testbed.cluster.kube import eventually
from testbed.reports import SimulatedAgent

NODES = "/api/v1/nodes"
CORE = f"/api/v1/namespaces/{operator.NAMESPACE}"
APPS = f"/apis/apps/v1/namespaces/{operator.NAMESPACE}"
EVENTS = "/api/v1/namespaces/default/events"


class Rig:
    nodes, core, apps = NODES, CORE, APPS
    daemon_set = f"{APPS}/daemonsets/dbsched-agent"

    def __init__(self, plane, account, log):
        self.plane, self.account, self.log = plane, account, log
        self.api = operator.client_of(plane.kubeconfig)
        self.agents, self.harm = {}, {}
        self._operator, self._started_as = ExitStack(), None

    def start(self, *flags, kubeconfig=None):
        """Tests that need no flags share one process, which takes seconds to start."""
        if self._started_as != (flags, kubeconfig):
            self.kill()
            running = operator.running(kubeconfig or self.account, self.log, *flags)
            self.process = self._operator.enter_context(running)
            self._started_as = flags, kubeconfig

    def kill(self):
        self._operator.close()
        self._started_as = None

    def add_node(self, name, agent=True, **labels):
        self.api.create(NODES, {"metadata": {"name": name, "labels": labels}})
        if agent:
            self.agents[name] = SimulatedAgent(len(self.agents), self.harm)

    def apply(self, document):
        return self.api.apply(f"{POLICIES}/{document['metadata']['name']}", document)

    def status(self, name="databases"):
        policy = self.api.get(f"{POLICIES}/{name}")
        current = policy.get("status", {}).get("observedGeneration")
        return policy["status"] if current == policy["metadata"]["generation"] else {}

    def condition(self, kind, name="databases"):
        return next((c for c in self.status(name).get("conditions", ()) if c["type"] == kind), {})

    def schedule(self, node):
        found = self.api.get(f"{SCHEDULES}/{node}")
        return found and ScheduleSpec.model_validate(found["spec"])

    def modes(self, node):
        spec = self.schedule(node)
        return spec and {entry.mode for entry in spec.stable.databases}

    def canaries(self):
        held = {
            found["metadata"]["name"]: ScheduleSpec.model_validate(found["spec"]).candidate
            for found in self.api.items(SCHEDULES, {})
        }
        return {n for n, c in held.items() if c and c.role == "Canary" and c.held_at(time.time())}

    def events(self):
        items = self.api.items(EVENTS, {"fieldSelector": "involvedObject.kind=SchedulingPolicy"})
        items.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return [event["reason"] for event in items]

    def until(self, probe, what):
        """Wait, with the simulated agents reporting meanwhile."""

        def report_and_probe():
            self._report()
            return probe()

        try:
            return eventually(report_and_probe, what)
        except TimeoutError as error:
            error.add_note(f"{self.api.items(POLICIES, {})}\n{self.log.read_text()[-4000:]}")
            raise

    def until_phase(self, phase, name="databases"):
        return self.until(lambda: (s := self.status(name)).get("phase") == phase and s, phase)

    def clear(self):
        self.agents.clear()
        self.harm.clear()
        stored = (f"{CORE}/configmaps", f"{CORE}/pods", f"{APPS}/controllerrevisions")
        for namespace in {each["metadata"]["namespace"] for each in self.api.items(DATABASES, {})}:
            self.api.delete(databases_in(namespace))
        for path in (POLICIES, NODES):
            self.api.delete(path)
        if self._started_as:  # A pass that is under way could otherwise put some of it back.
            eventually(lambda: not self.api.items(SCHEDULES, {}), "the nodes' release")
        for path in (SCHEDULES, EVENTS, f"{APPS}/daemonsets", *stored):
            self.api.delete(path)

    def _report(self):
        for found in self.api.items(SCHEDULES, {}):
            name, generation = found["metadata"]["name"], found["metadata"]["generation"]
            if agent := self.agents.get(name):
                spec = ScheduleSpec.model_validate(found["spec"])
                report = agent.report(spec, generation, time.time()).wire()
                with suppress(ApiError):  # The operator may have just deleted it.
                    change = {"op": "add", "path": "/status", "value": report}
                    self.api.patch(f"{SCHEDULES}/{name}/status", [change])


@pytest.fixture(scope="session")
def _account(control_plane):
    return operator.prepare(control_plane)


@pytest.fixture(scope="module")
def _rig(control_plane, _account, tmp_path_factory):
    rig = Rig(control_plane, _account, tmp_path_factory.mktemp("operator") / "log")
    yield rig
    rig.kill()
    rig.clear()


@pytest.fixture
def rig(_rig):
    _rig.clear()
    _rig.log.write_bytes(b"")
    yield _rig
    assert "Traceback" not in _rig.log.read_text()
    assert "is forbidden" not in _rig.log.read_text()
