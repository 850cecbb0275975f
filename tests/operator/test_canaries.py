"""Which nodes try a candidate, and what happens when they come and go."""

import pytest

from tests.operator.builders import ETL, ORDERS, canary, policy, shadow
from tests.operator.world import settled


def started(steps, nodes=3):
    world = settled(policy(steps=steps), nodes)
    world.edit("40ms")
    world.reconcile()
    return world


@pytest.mark.parametrize(
    ("nodes", "count"), [(2, 2), (99, 10), ("1%", 1), ("25%", 3), ("100%", 10)]
)
def test_a_count_or_a_share_rounded_up(nodes, count):
    assert len(started([canary(nodes)], nodes=10).canaries()) == count


def test_a_later_step_keeps_the_canaries_of_an_earlier_one():
    world = started([canary(1), canary("50%")], nodes=8)
    first = world.canaries()
    world.until_true(lambda: world.status.progress.step == 1)
    assert first < world.canaries()
    assert world.status.nodes.canary == 4


def test_a_node_selector_narrows_the_choice():
    world = settled(policy(steps=[canary("100%", nodeSelector={"matchLabels": {"zone": "b"}})]))
    world.labels["node2"] = {"zone": "b"}
    world.edit("40ms")
    world.reconcile()
    assert world.canaries() == {"node2"}


@pytest.mark.parametrize("host", ["node1", "node2", "node3"])
def test_a_canary_is_a_node_that_the_change_affects(host):
    world = settled(policy(steps=[canary()]))
    for name, agent in world.agents.items():
        agent.hosts = {"orders"} if name == host else {"etl"}
    world.run(10)
    world.edit("40ms")
    world.reconcile()
    assert world.canaries() == {host}


def test_each_changed_entry_gets_a_canary_before_any_gets_two():
    world = settled(policy(steps=[canary(2)]), nodes=9)
    for name, agent in world.agents.items():
        agent.hosts = {"etl"} if name == "node9" else {"orders"}
    world.run(10)
    for entry in world.spec["databases"]:
        entry["floor"] = "10%"
    world.reconcile()
    assert "node9" in world.canaries()


def test_named_databases_alone_change_on_the_canary():
    world = settled(policy(steps=[canary(databases=["etl"])]))
    for entry in world.spec["databases"]:
        entry["floor"] = "10%"
    world.reconcile()
    (node,) = world.canaries()
    assert [entry.floor for entry in world.given(node).candidate.policy.databases] == ["5%", "10%"]


def test_with_no_pods_anywhere_the_rollout_waits_and_names_the_entry():
    world = settled(policy(steps=[canary()]))
    for agent in world.agents.values():
        agent.hosts = {"etl"}
    world.run(10)
    world.edit("40ms")
    world.run(600)
    assert world.status.phase == "Progressing"
    assert "reports pods of orders" in world.status.message


def test_a_new_node_starts_on_stable_and_displaces_no_canary():
    world = started([canary(2, "30m")])
    chosen = world.canaries()
    joined = [world.join() for _ in range(10)]
    world.run(120)
    assert world.canaries() == chosen
    assert {world.given(node).stable.revision for node in joined} == {world.status.stable_revision}


def test_a_lost_canary_is_replaced_and_does_not_return_as_a_second():
    world = started([canary()])
    (lost,) = world.canaries()
    world.run(40)
    world.silent.add(lost)
    world.run(90)
    (replacement,) = world.canaries()
    assert replacement != lost
    assert world.condition("Ready").reason == "AgentSilent"
    world.silent.clear()
    world.run(20)
    assert world.canaries() == {replacement}
    world.until("Healthy")


@pytest.mark.parametrize(("harm", "phase"), [(1, "Healthy"), (3, "RolledBack")])
def test_a_failover_in_mid_canary_is_not_blamed_on_the_candidate_and_hides_no_harm(harm, phase):
    world = started([canary(duration="5m")])
    (node,) = world.canaries()
    world.run(60)
    world.agents[node].fail_over()
    world.run(60)
    assert (world.status.phase, world.canaries()) == ("Progressing", {node})
    world.harm[world.revision()] = harm
    world.until(phase)
    assert world.status.analysis.findings[0].role == "replica"


def test_an_entry_that_is_only_watched_never_holds_a_canary():
    world = settled(policy(steps=[canary()], databases=[ORDERS, ETL | {"mode": "Shadow"}]))
    world.edit("40ms")
    world.until("Healthy")
    assert {finding.database for finding in world.status.analysis.findings} == {"orders"}


def test_a_canary_that_is_switched_off_is_replaced():
    world = started([canary()])
    world.off |= world.canaries()
    world.reconcile()
    assert len(world.canaries() - world.off) == len(world.canaries()) == 1


def test_a_candidate_that_silences_each_canary_is_not_handed_round_the_fleet():
    world = started([canary()], nodes=10)
    while world.status.phase != "RolledBack":
        world.silent |= world.canaries()
        world.run(10)
    assert len(world.silent) <= 3


def test_an_outage_of_the_api_server_loses_no_canary():
    world = started([canary(4, "30m")], nodes=8)
    chosen = world.canaries()
    world.now_s += 200
    world.watching_since_s = world.now_s
    world.silent |= chosen
    world.run(20)
    assert world.canaries() == chosen


def test_a_lease_runs_out_without_the_operator_and_never_with_it():
    world = started([canary(duration="30m")])
    for _ in range(30):
        world.run(10)
        assert len(world.canaries()) == 1
    world.now_s += 121
    assert not world.canaries()


def test_leases_are_renewed_seldom_and_leave_nodes_ready():
    world = started([shadow("1h")], nodes=4)
    world.run(20)
    writes = 0
    for _ in range(60):
        world.now_s += 10
        world.report()
        writes += world.reconcile()
        world.reconcile()
        assert world.status.nodes.ready == 4
    assert writes == 2 * 4


def test_a_canary_is_given_a_switchback():
    world = started([canary()], nodes=1)
    candidate = world.given("node1").candidate
    arms = [candidate.switchback.arm_at(20 * period) for period in range(100)]
    assert all(arms[at] != arms[at + 1] for at in range(0, 100, 2))
    assert len({arms[at] for at in range(0, 100, 2)}) == 2
