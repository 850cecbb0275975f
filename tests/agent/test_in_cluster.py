"""The real agent process between the real API server and real cgroups."""

import signal
import time

import pytest

from dbsched_api import labels, stop_keys
from dbsched_api.bundle import digest_of
from dbsched_api.kube.client import SCHEDULES
from dbsched_api.policy import PolicySpec
from dbsched_api.revision import Revision, resolve
from dbsched_api.schedule import Candidate
from testbed.agent import Agent
from tests.agent.api_server import NODE, PODS
from tests.agent.shop import UNTOUCHED, priority, spec
from tests.control.bundles import protective_bundle

pytestmark = pytest.mark.slow

POLICY = PolicySpec.model_validate(spec())
MODEL = protective_bundle()
ENFORCING, KERNEL = resolve(POLICY, digest_of(MODEL)), Revision().within(POLICY)


@pytest.fixture(scope="module")
def shared_agent(_api_server):
    with Agent(**_api_server.agent_options) as agent:
        yield agent
        assert "Traceback" not in agent.output()


@pytest.fixture
def agent(shop, api_server, shared_agent):
    """Enforcing, with a model from a ConfigMap."""
    for pod in shop.node.pods:
        api_server.add_pod(pod)
    api_server.store_model(digest_of(MODEL), MODEL)
    api_server.schedule(ENFORCING, window_s=2)
    if not shared_agent.running:
        shared_agent.start()

    def in_touch():
        status = api_server.status()
        return status and "ApiServerAway" not in {problem.reason for problem in status.problems}

    shared_agent.wait_until(lambda: in_touch() and shop.enforced(), "enforcement")
    return shared_agent


def test_every_off_switch_restores_and_the_agent_confirms_it(shop, api_server, agent):
    def confirmed(*latches):
        status = api_server.status()
        return status and status.latches == latches

    status = api_server.status()
    assert status.capabilities.keys() >= {"cgroups", "writes"}

    api_server.put("ConfigMap", stop_keys.CONFIG_MAP, data={stop_keys.FLEET: "an incident"})
    agent.wait_until(lambda: confirmed("fleet"), "the stop to be confirmed")
    assert shop.restored()
    api_server.annotate(f"/api/v1/nodes/{NODE}", {labels.OFF: "true"})
    api_server.put("ConfigMap", stop_keys.CONFIG_MAP, data={})
    agent.wait_until(lambda: confirmed("node"), "the node's annotation to be confirmed")
    assert shop.restored()
    agent.wait_until(lambda: ("Stopped", NODE) in api_server.events(), "an Event")

    api_server.annotate(f"/api/v1/nodes/{NODE}", {})
    agent.wait_until(shop.enforced, "the agent to resume")
    api_server.annotate(f"{PODS}/orders", {labels.OFF: "true"})
    agent.wait_until(
        lambda: list(agent.live().spared) == ["default/orders"], "the pod's annotation"
    )
    assert priority(shop.report) == UNTOUCHED
    assert shop.orders.cgroup.weight() == shop.baseline_weight(shop.orders)


def test_with_the_api_server_away_even_a_restarted_agent_keeps_its_stable_revision(
    shop, api_server, agent
):
    agent.wait_until(lambda: agent.live().model == digest_of(MODEL), "the model")
    api_server.link.cut()
    agent.stop(signal.SIGKILL)
    agent.start().wait_until(shop.enforced, "the new agent to enforce")
    state = agent.live()
    assert (state.revision, state.model) == (ENFORCING.revision, digest_of(MODEL))
    assert "ApiServerAway" in {problem.reason for problem in state.problems}

    api_server.admin.delete(f"{SCHEDULES}/{NODE}")
    api_server.link.mend()
    agent.wait_until(shop.restored, "a deletion that it missed to be undone")


def test_a_canary_reports_its_windows_and_ends_with_its_lease(shop, api_server, agent):
    def offer(lease_s):
        terms = {"role": "Canary", "trial": "first", "lease_until": int(time.time()) + lease_s}
        api_server.schedule(KERNEL, Candidate(policy=ENFORCING, **terms), window_s=2)

    def tried():
        status = api_server.status()
        return status and [window for window in status.windows if window.arm == "Candidate"]

    offer(lease_s=3600)
    window = agent.wait_until(tried, "a window of the canary")[-1]
    assert window.revision == ENFORCING.revision
    assert {each.database for each in window.databases} == {"orders", "etl"}
    agent.wait_until(shop.enforced, "the canary to enforce")

    offer(lease_s=2)
    agent.wait_until(api_server.status, "the last renewal to arrive")
    api_server.link.cut()
    agent.wait_until(shop.restored, "the lease to run out")
