"""otherPods is an entry like any other to a rollout, but for what it may wait for."""

import pytest

from dbsched_api.policy_file import PolicyError, parse_policy
from dbsched_operator import first_release
from tests.operator.builders import ORDERS, canary, policy
from tests.operator.world import settled

OTHERS = {"class": "background"}


def entry_of(revision, namespace="later", app="miner", **facts):
    return revision.entry_for(namespace, {"app": app}, **{"exempt": False} | facts)


def adding_other_pods(**fields):
    world = settled(policy(steps=[canary()], databases=[ORDERS]), nodes=2)
    world.spec["otherPods"] = OTHERS | fields
    world.reconcile()
    return world


@pytest.mark.parametrize(("harm", "phase"), [(1, "Healthy"), (5, "RolledBack")])
def test_it_is_only_watched_until_its_canary_passes(harm, phase):
    world = adding_other_pods()
    assert entry_of(world.given("node1").stable).mode == "Shadow"
    assert entry_of(world.given("node1").stable, "shop", "orders").mode == "Enforce"
    world.harm[world.revision()] = harm
    assert world.until(phase) >= 100
    assert (entry_of(world.given("node1").stable).mode == "Enforce") == (phase == "Healthy")
    assert [each.name for each in world.status.databases] == ["orders", "otherPods"]


@pytest.mark.parametrize("silent", [set(), {"node2"}])
def test_with_no_pod_over_its_request_it_passes_only_if_every_node_says_so(silent):
    world = adding_other_pods()
    world.silent = silent
    for agent in world.agents.values():
        agent.hosts = ["orders"]
    world.run(200)
    assert world.status.phase == "Progressing"
    world.run(200)
    assert (entry_of(world.given("node1").stable).mode == "Enforce") == (not silent)


@pytest.mark.parametrize("mode", ["Enforce", "Shadow", "Disabled"])
def test_an_entry_keeps_its_pods_from_it_and_hands_them_over_only_by_a_rollout(mode):
    world = settled(policy(steps=[canary()], databases=[ORDERS | {"mode": mode}], otherPods=OTHERS))
    assert entry_of(world.given("node1").stable, "shop", "orders").name == "orders"
    world.spec["databases"] = []
    world.reconcile()
    stable = world.given("node1").stable
    assert entry_of(stable, "shop", "orders").mode == "Shadow"
    assert entry_of(stable, "shop", "orders", exempt=True) is None
    assert entry_of(stable, "later", "orders").mode == "Enforce"
    assert world.until("Healthy") >= 100
    assert entry_of(world.given("node1").stable, "shop", "orders").name == "otherPods"


def test_a_wider_selector_is_a_change():
    narrow = OTHERS | {"namespaceSelector": {"matchLabels": {"batch": "true"}}}
    world = settled(policy(steps=[canary()], databases=[ORDERS], otherPods=narrow))
    assert entry_of(world.given("node1").stable, namespace_labels={}) is None
    world.spec["otherPods"] = OTHERS
    world.reconcile()
    assert entry_of(world.given("node1").stable).mode == "Shadow"


def test_an_agent_of_the_first_release_is_not_given_it_and_the_rollout_waits():
    world = settled(policy(steps=[canary()], databases=[ORDERS]), nodes=2)
    world.agents["node2"].release = first_release.VERSION
    world.run(10)
    world.spec["otherPods"] = OTHERS
    world.run(60)
    assert [entry.name for entry in world.given("node2").stable.databases] == ["orders"]
    assert "waits for the agent on node2" in world.status.message


def test_a_latency_bound_class_is_refused():
    with pytest.raises(
        PolicyError, match=r"otherPods\.class: 'oltp' is not one of olap, background"
    ):
        parse_policy(policy(otherPods={"class": "oltp"}))
