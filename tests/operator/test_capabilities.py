"""A node that cannot load the sensor or set time slices is a warning, and no more."""

from testbed.reports import Instance
from tests.operator.builders import ETL, ORDERS, canary, policy
from tests.operator.world import settled

NO_BTF = {"statements": "polled: the kernel has no BTF; use one that has"}


def warnings(world):
    return [(each.reason, each.message) for each in world.status.warnings]


def test_status_says_what_is_lost_and_why_once_and_a_rollout_still_passes():
    world = settled(policy(steps=[canary()]))
    for agent in world.agents.values():
        agent.capabilities |= NO_BTF | {"slices": "no"}
        world.run(10)
    sensor, slices = warnings(world)
    assert "node1 and 2 more: the kernel has no BTF; use one that has. There, slow" in sensor[1]
    assert "Linux 6.12" in slices[1]
    assert world.reasons() == [sensor[0], slices[0]] == ["SensorUnavailable", "SlicesUnavailable"]
    assert world.condition("Degraded").status == "False"
    world.edit("40ms")
    assert world.until("Healthy") <= 300


def test_nothing_is_said_of_what_no_pod_there_needs_or_an_older_agent_does_not_report():
    world = settled(policy())
    world.agents["node1"].hosts = ["etl"]
    world.agents["node1"].capabilities = {"statements": "unused", "slices": "no"}
    world.agents["node2"].capabilities = {}
    world.run(10)
    assert not warnings(world)

    world.agents["node3"].capabilities["slices"] = "no"
    world.run(10)
    assert warnings(world)
    world.spec["databases"] = [ORDERS | {"shortSlices": False}, ETL]
    world.run(10)
    assert not warnings(world)


def test_a_fleet_with_a_cause_for_each_node_takes_a_few_lines():
    world = settled(policy(), nodes=100)
    for number, agent in enumerate(world.agents.values()):
        agent.capabilities["statements"] = f"polled: cause {max(number, 9)} {'long ' * 500}"
    world.run(10)
    first, *_, last = messages = [message for _, message in warnings(world)]
    assert ("and 9 more: cause 9 " in first, "and 87 more: see" in last) == (True, True)
    assert sum(map(len, messages)) < 2500


def test_a_rule_that_needs_the_sensor_is_not_blamed_where_there_is_none():
    world = settled(policy(databases=[ORDERS | {"rules": [{"class": "olap", "queryId": "7"}]}]), 1)
    world.agents["node1"].instances = {"orders": Instance("primary", 2000, users=["app"])}
    world.run(10)
    assert [reason for reason, _ in warnings(world)] == ["RuleUnmatched"]
    world.agents["node1"].capabilities |= NO_BTF
    world.run(10)
    assert [reason for reason, _ in warnings(world)] == ["SensorUnavailable"]
