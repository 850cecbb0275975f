"""slowStatements and shortSlices are on by default, and reach enforced nodes by a rollout."""

import json

import pytest

from dbsched_api.database import Rule
from dbsched_api.policy_file import parse_policy
from dbsched_api.revision import resolve
from dbsched_operator import first_release
from testbed.reports import Instance
from tests.operator.builders import ETL, ORDERS, canary, policy, shadow
from tests.operator.world import settled

OFF = {"slowStatements": "Ignore", "shortSlices": False}
NEW_FIELDS = ("slowStatements", "shortSlices", "requestPerThread", "tags", "queryId")
USERS = ORDERS | {"name": "users", "podSelector": {"matchLabels": {"app": "users"}}}
WAREHOUSE = USERS | {"class": "olap", "slo": {}}
DASHBOARD = {"rules": [{"class": "oltp", "user": "dashboard"}]}
EXPORTS = {"rules": [{"class": "olap", "tags": {"route": "/exports/*"}}]}


def before_upgrade(*entries, nodes=3, steps=None):
    """Ignore and false are stored as the first release stored an entry, with neither field."""
    databases = [entry | OFF for entry in entries]
    world = settled(policy(steps=steps or [shadow(), canary()], databases=databases), nodes)
    assert not new_fields(world.stored[world.revision()].wire())
    return world


def upgrade(world):
    """The spec comes to mean the defaults, with no edit. Returns its revision."""
    for entry in world.spec["databases"]:
        for field in OFF:
            del entry[field]
    world.last_spec = json.dumps(world.spec)
    world.reconcile()
    return world.revision()


def new_fields(value):
    return [field for field in NEW_FIELDS if f'"{field}"' in json.dumps(value)]


def settings(resolved):
    return [(entry.slow_statements, entry.short_slices) for entry in resolved.databases]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (ORDERS, ("Yield", True)),
        (ORDERS | {"mode": "Shadow"}, ("Yield", True)),
        (ORDERS | {"shortSlices": False}, ("Yield", False)),
        (ORDERS | {"slowStatements": "Ignore"}, ("Ignore", True)),
        (ORDERS | {"engine": "clickhouse"}, ("Ignore", True)),
        (WAREHOUSE | {"engine": "clickhouse", "slo": {"olap": {"p99": "9s"}}}, ("Yield", False)),
        (WAREHOUSE, ("Ignore", False)),
        (WAREHOUSE | {"slo": {"olap": {"p99": "30s"}}}, ("Yield", False)),
        (WAREHOUSE | DASHBOARD, ("Yield", True)),
        (WAREHOUSE | {"slo": {"vector": {"p99": "50ms"}}}, ("Yield", True)),
        (ETL, ("Ignore", False)),
        (ETL | {"engine": "milvus"}, ("Ignore", True)),
    ],
)
def test_each_is_on_where_it_can_have_an_effect(entry, expected):
    resolved = resolve(parse_policy(policy(databases=[entry])).spec, None)
    assert settings(resolved) == [expected]
    assert type(resolved).model_validate(resolved.wire()) == resolved


@pytest.mark.parametrize(("harm", "phase"), [(1, "Healthy"), (5, "RolledBack")])
def test_the_defaults_make_a_candidate(harm, phase):
    world = before_upgrade(ORDERS, ETL)
    old, new = world.revision(), upgrade(world)
    given = world.given("node1")
    assert (given.stable.revision, given.candidate.policy.revision) == (old, new)
    assert settings(given.stable) == [("Ignore", False)] * 2
    assert settings(given.candidate.policy) == [("Yield", True), ("Ignore", False)]
    world.harm[new] = harm
    assert world.until(phase) >= 100
    assert world.given("node1").stable.databases[0].short_slices == (phase == "Healthy")


def test_a_policy_of_batch_work_has_no_rollout():
    world = before_upgrade(WAREHOUSE, ETL)
    assert world.revision() == upgrade(world)
    assert (world.status.phase, world.events) == ("Healthy", [])


def test_rolling_back_to_an_old_revision_turns_them_off():
    world = before_upgrade(ORDERS)
    old = world.revision()
    upgrade(world)
    world.until("Healthy")
    world.spec["rollout"]["rollbackTo"] = old
    world.run(60)
    assert (world.status.phase, world.status.stable_revision) == ("RolledBack", old)
    assert settings(world.given("node1").stable) == [("Ignore", False)]


@pytest.mark.parametrize("model", [None, "sha256:" + "b" * 64])
def test_an_upgrade_does_not_bring_back_what_was_rolled_back(model):
    world = before_upgrade(ORDERS)
    good, world.spec["rollout"]["steps"] = world.revision(), []
    world.edit("40ms")
    world.until("Healthy")
    world.spec["rollout"]["rollbackTo"] = good
    world.until("RolledBack")

    world.extra_inputs["model_digest"] = model
    new = upgrade(world)
    world.run(60)
    assert (world.status.phase, world.status.stable_revision) == ("RolledBack", good)
    world.spec["rollout"]["retry"] = new
    world.until("Healthy")


def test_turning_them_on_by_hand_after_a_failure_is_a_new_rollout():
    world = before_upgrade(ORDERS)
    world.harm[world.edit("40ms")] = 5
    world.until("RolledBack")
    world.spec["databases"][0]["slowStatements"] = "Yield"
    world.until("Healthy")


def test_renamed_pods_are_judged_with_their_slow_statements_where_they_were():
    world = before_upgrade(ORDERS)
    world.spec["databases"] = [ORDERS | {"name": "renamed"}]
    world.reconcile()
    given = world.given("node1")
    assert given.stable.databases[0].slow_statements == "Ignore"
    assert given.candidate.policy.databases[0].slow_statements == "Yield"


def test_an_old_agent_is_given_nothing_that_it_cannot_read_and_the_rollout_waits_for_it():
    watched = USERS | EXPORTS | {"mode": "Shadow"}
    world = before_upgrade(ORDERS, watched, ETL | {"requestPerThread": True})
    old, current = world.revision(), world.agents["node2"].release
    world.agents["node2"].release = first_release.VERSION
    world.run(10)
    upgrade(world)
    for _ in range(12):
        world.run(10)
        assert not new_fields(world.schedules["node2"])
        assert (world.given("node2").stable.revision, world.canaries()) == (old, set())
    assert [entry.mode for entry in world.given("node2").stable.databases] == [
        *("Enforce", "Shadow", "Enforce")
    ]
    assert len(new_fields(world.schedules["node1"])) == 4
    assert "waits for the agent on node2" in world.status.message
    assert world.reconcile() == 0

    world.agents["node2"].release = current
    world.until("Healthy")
    assert world.given("node2") == world.given("node1")


def test_an_old_agent_that_was_silent_throughout_can_read_what_it_comes_back_to():
    world = before_upgrade(ORDERS)
    world.agents["node2"].release = first_release.VERSION
    world.run(10)
    world.silent.add("node2")
    world.run(100)
    new = upgrade(world)
    world.until_true(
        lambda: new_fields(world.schedules["node2"]) or world.status.stable_revision == new
    )
    assert not new_fields(world.schedules["node2"])
    assert world.given("node2").stable.databases[0].mode == "Enforce"


@pytest.mark.parametrize(
    ("other", "instance"),
    [(USERS, None), (WAREHOUSE | DASHBOARD, Instance("primary", 0)), (ETL, Instance("job", 0))],
    ids=["no pods", "no latency-bound work", "batch"],
)
def test_an_idle_entry_that_they_do_not_touch_now_is_not_waited_for(other, instance):
    world = before_upgrade(ORDERS, other, nodes=1)
    pods = {"orders": Instance("primary", 2000), other["name"]: instance}
    world.agents["node1"].instances = {name: pod for name, pod in pods.items() if pod}
    world.run(260)
    upgrade(world)
    assert world.until("Healthy") <= 400
    assert world.status.analysis.judged == ("orders primary oltp",)


def test_idle_latency_bound_work_is_waited_for():
    world = before_upgrade(ORDERS, USERS, nodes=1)
    idle = Instance("primary", 0)
    world.agents["node1"].instances = {"orders": Instance("primary", 2000), "users": idle}
    world.run(260)
    upgrade(world)
    world.run(900)
    assert "no traffic on users" in world.status.message
    idle.operations_per_s = 2000
    world.until("Healthy")


def test_only_the_latency_bound_classes_have_to_pass():
    world = before_upgrade(ORDERS | {"slo": {"oltp": {"p99": "50ms"}, "olap": {"p99": "5s"}}})
    upgrade(world)
    world.until("Healthy")
    assert world.status.analysis.judged == ("orders primary oltp",)


@pytest.mark.parametrize("capable", ["node1", "node2", "node3"])
def test_they_are_tried_where_they_have_an_effect(capable):
    world = before_upgrade(ORDERS)
    lacking = [{"statements": "polled: no BTF"}, {"slices": "no"}]
    for name in world.agents.keys() - {capable}:
        world.agents[name].capabilities |= lacking.pop()
    upgrade(world)
    world.until_true(world.canaries)
    assert world.canaries() == {capable}


def test_request_per_thread_needs_no_rollout():
    world = settled(policy(steps=[canary()]))
    stable, world.spec["databases"][1]["requestPerThread"] = world.revision(), True
    world.run(20)
    assert (world.status.phase, world.status.stable_revision) == ("Healthy", stable)
    assert world.given("node1").stable.databases[1].request_per_thread


def test_a_rule_on_tags_goes_through_a_rollout():
    world = settled(policy(steps=[canary()]))
    world.spec["databases"][0] |= EXPORTS
    assert world.until("Healthy") >= 240


def test_a_rules_key_is_the_same_in_every_release_and_any_order():
    def key(**conditions):
        return Rule.model_validate({"class": "olap", **conditions}).key

    assert key(user="analyst", cpuTimeOver="2s") == "fcb08c9e"
    assert key(tags={"a": "1", "b": "2"}) == key(tags={"b": "2", "a": "1"}) != key(tags={"a": "1"})
