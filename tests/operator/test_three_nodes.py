"""Rollouts on three real nodes, each with a real agent and a real PostgreSQL under load."""

import asyncio
import threading
import time
from collections import defaultdict
from pathlib import Path

import pytest

from dbsched_agent.inputs.informer import Informer, Patience
from dbsched_api.kube.client import POLICIES, SCHEDULES
from dbsched_api.schedule import NodeSchedule
from testbed import operator
from testbed.cluster.inspector import Inspector
from testbed.cluster.kube import eventually
from testbed.cluster.local import local_cluster
from testbed.cluster.release import NAMESPACE, Release
from tests.operator.builders import ORDERS, PAUSE, canary, policy, shadow

pytestmark = pytest.mark.full

NODES = {"node1", "node2", "node3"}
AGENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/dbsched-agent"
PATIENCE_S = 300
GOOD = ORDERS | {
    "connection": {"secretName": "monitor"},
    "rules": [{"class": "olap", "user": "analyst"}],
    "slo": {"oltp": {"p99": "20ms"}},
}
# Nothing yields under it. Its own SLO would hide the harm, but it is judged by the stable one's.
HARMFUL = GOOD | {"rules": [], "slowStatements": "Ignore", "slo": {"oltp": {"p99": "1m"}}}


class Witness:
    """Sees every change to a NodeSchedule."""

    def __init__(self):
        self.ran = defaultdict(set)
        """By revision, the nodes that were told to put it in force, or said that it was."""
        self.shadowed = defaultdict(set)
        self.stable_since = {}
        """By node, the stable revision that its agent reports, and since when."""

    def see(self, item):
        schedule = NodeSchedule.model_validate(item)
        node, spec, status = schedule.metadata.name, schedule.spec, schedule.status
        self.ran[spec.stable.revision].add(node)
        if spec.candidate and spec.candidate.role == "Canary":
            self.ran[spec.candidate.policy.revision].add(node)
        if status is None:
            return
        for window in status.windows:
            self.ran[window.revision].add(node)
        if status.shadow and status.shadow.changes:
            self.shadowed[status.shadow.revision].add(node)
        if self.stable_since.get(node, (None,))[0] != status.stable_revision:
            self.stable_since[node] = status.stable_revision, time.monotonic()

    def everywhere_since_s(self, revision):
        revisions, times_s = zip(*(self.stable_since[node] for node in NODES), strict=True)
        return set(revisions) == {revision} and max(times_s)


class Site:
    def __init__(self, kube):
        self.kube, self.release, self.inspector = kube, Release(kube), Inspector(kube)
        self.api, self.witness = operator.client_of(kube.kubeconfig), Witness()

    def apply(self, steps, entry=GOOD, **requests):
        rollout = {"steps": steps, "analysis": {"interval": "3s"}, **requests}
        document = policy(databases=[entry], model={"builtin": "hdrl"}, rollout=rollout)
        self.api.apply(f"{POLICIES}/databases", document)

    def until_phase(self, *phases):
        def reached():
            found = self.api.get(f"{POLICIES}/databases")
            status = found.get("status", {})
            current = status.get("observedGeneration") == found["metadata"]["generation"]
            return current and status["phase"] in phases and status

        status = eventually(reached, " or ".join(phases), PATIENCE_S)
        print(time.strftime("%T"), status["phase"], status["message"])
        return status

    def until_reports_are_demoted_on(self, nodes):
        def demoted_on():
            pods = self.kube.items("pods", "shop")
            return {pod["spec"]["nodeName"] for pod in pods if self.inspector.view(pod).demoted}

        eventually(lambda: demoted_on() == nodes, f"demoted reports on {nodes}", PATIENCE_S)

    def upgrade(self):
        """Replace the operator and every agent. Returns the fewest agents ready at one time."""
        generation, ready = self.api.get(AGENTS)["metadata"]["generation"], []

        def all_available(least_generation):
            status = self.api.get(AGENTS)["status"]
            ready.append(status["numberReady"])
            counts = {status.get("updatedNumberScheduled"), status.get("numberAvailable")}
            return status["observedGeneration"] >= least_generation and counts == {len(NODES)}

        eventually(lambda: all_available(generation), "the old agents", PATIENCE_S)
        ready.clear()
        self.release.install(agent={"podAnnotations": {"example.org/build": "next"}})
        eventually(lambda: all_available(generation + 1), "the new agents", PATIENCE_S)
        return min(ready)


@pytest.fixture
def site():
    with local_cluster(len(NODES)) as kube:
        site, done = Site(kube), threading.Event()
        kube.apply(Path(__file__).with_name("three_nodes.yaml"))
        site.release.install()
        core = f"/api/v1/namespaces/{NAMESPACE}"
        login = {"username": "dbsched", "password": "throwaway"}
        site.api.create(f"{core}/secrets", {"metadata": {"name": "monitor"}, "stringData": login})
        informer = Informer(site.api, SCHEDULES, "", site.witness.see, lambda: None, Patience())

        async def witness():
            watching = asyncio.create_task(informer.run())
            await asyncio.to_thread(done.wait)
            watching.cancel()

        threading.Thread(target=asyncio.run, args=(witness(),), daemon=True).start()
        yield site
        done.set()
        print(site.release.describe())


def test_a_good_revision_is_promoted_and_a_harmful_one_stays_on_its_canary(site):
    witness = site.witness
    steps = [shadow("3s"), PAUSE, canary(1, "30s")]
    site.apply(steps)
    paused = site.until_phase("Paused")
    good = paused["candidateRevision"]
    eventually(lambda: witness.shadowed[good] == NODES, "decisions in shadow", PATIENCE_S)
    assert not witness.ran[good]

    assert site.upgrade() == len(NODES) - 1
    assert site.until_phase("Paused")["progress"] == paused["progress"]

    site.apply(steps, promote=good)
    status = site.until_phase("Healthy", "RolledBack")
    assert (status["phase"], status["stableRevision"]) == ("Healthy", good)
    assert "SloViolations" in {finding["metric"] for finding in status["analysis"]["findings"]}
    site.until_reports_are_demoted_on(NODES)

    site.apply([shadow("3s"), canary(1, "1m")], HARMFUL)
    status = site.until_phase("Healthy", "RolledBack")
    assert (status["phase"], status["stableRevision"]) == ("RolledBack", good)
    assert "over the SLO" in status["message"]
    bad = status["candidateRevision"]
    site.until_reports_are_demoted_on(NODES)
    assert len(witness.ran[bad]) == 1

    site.apply([], HARMFUL, retry=bad)
    assert site.until_phase("Healthy")["stableRevision"] == bad
    site.until_reports_are_demoted_on(set())
    eventually(lambda: witness.everywhere_since_s(bad), "the harmful revision everywhere")
    asked_s = time.monotonic()
    site.apply([], HARMFUL, retry=bad, rollbackTo=good)
    took_s = eventually(lambda: witness.everywhere_since_s(good), "the rollback") - asked_s
    print(f"rollbackTo was in force on every node after {took_s:.1f} s")
    assert took_s < 5
    site.until_reports_are_demoted_on(NODES)
