"""A change is judged on the work that it changes, wherever that work is."""

import random

import pytest

from testbed.reports import Instance
from tests.operator.builders import ETL, ORDERS, PAUSE, canary, policy, shadow
from tests.operator.world import World

USERS = ORDERS | {"name": "users", "podSelector": {"matchLabels": {"app": "users"}}}
DEMOTION = [{"class": "background", "user": "app"}]
BUSY, LIGHT = 2000.0, 20.0


def primary(operations_per_s=BUSY):
    return Instance("primary", operations_per_s)


def replica(operations_per_s=0.0):
    return Instance("replica", operations_per_s)


def job():
    return Instance("job", BUSY)


def placed(*nodes, steps=None):
    """A settled fleet, in which each node has these instances by entry."""
    world = World(policy(databases=[ORDERS, USERS, ETL]), nodes=0)
    for instances in nodes:
        world.agents[world.join()].instances = instances
    world.until("Healthy")
    world.run(120)
    world.spec["rollout"] = {"steps": steps or [canary()]}
    return world


def edit(world, *entries, **fields):
    for entry in world.spec["databases"]:
        if entry["name"] in entries:
            entry.update(fields or {"rules": DEMOTION})
    return world.revision()


def ending(world, most_canaries=None, limit_s=7200):
    def is_over():
        assert most_canaries is None or world.status.nodes.canary <= most_canaries
        return world.status.phase in ("Healthy", "RolledBack")

    world.until_true(is_over, limit_s)
    return world.status.phase


@pytest.mark.parametrize("order", [1, -1])
def test_another_databases_traffic_does_not_stand_in_for_an_idle_replicas(order):
    here = {"orders": primary()}
    world = placed(*[here, {"orders": replica(), "users": primary()}][::order])
    bad = edit(world, "orders")
    here["orders"].harm[bad] = 5
    assert ending(world) == "RolledBack"
    assert [world.agents[node].instances for node in world.enforced_on[bad]] == [here]


def test_one_canary_takes_each_busy_role_in_turn_for_the_whole_duration():
    world = placed({"orders": primary()}, {"orders": replica(BUSY)}, {"orders": replica()})
    new, began_s = edit(world, "orders"), world.now_s
    assert ending(world, most_canaries=1) == "Healthy"
    assert 480 <= world.now_s - began_s <= 600
    assert world.status.analysis.judged == ("orders primary oltp", "orders replica oltp")
    assert world.status.stable_revision == new


def test_enough_canaries_take_them_at_once():
    idle = [{"orders": replica()} for _ in range(6)]
    world = placed(*idle, {"orders": primary()}, {"orders": replica(BUSY)}, steps=[canary("25%")])
    edit(world, "orders")
    world.reconcile()
    assert world.canaries() == {"node7", "node8"}
    assert world.until("Healthy") <= 300


@pytest.mark.parametrize("after_s", [20, 120, 220])
@pytest.mark.parametrize("role", ["replica", "primary"], ids=["failover", "load balancer"])
def test_the_canary_follows_the_traffic(role, after_s):
    first, second = primary(), Instance(role, LIGHT if role == "primary" else 0)
    world = placed({"orders": first}, {"orders": second}, steps=[canary(duration="6m")])
    second.harm[edit(world, "orders")] = 5
    world.run(after_s)
    assert world.canaries() == {"node1"}
    first.role, first.operations_per_s = second.role, second.operations_per_s
    second.role, second.operations_per_s = "primary", BUSY
    assert ending(world, most_canaries=1) == "RolledBack"


def test_a_primary_that_is_down_is_waited_for():
    busy, nodes = primary(), [{"orders": primary()}, {"orders": replica(BUSY)}]
    world = placed(*nodes, steps=[canary(2, "2m")])
    busy.harm[edit(world, "orders")] = 5
    world.run(20)
    nodes[0].clear()
    world.run(220)
    assert "no traffic on orders primary oltp" in world.status.message
    nodes[0]["orders"] = busy
    assert ending(world) == "RolledBack"


def test_a_primary_on_a_silent_node_is_waited_for():
    world = placed({"orders": primary()}, {"orders": replica(BUSY)})
    world.silent.add("node1")
    world.run(100)
    edit(world, "orders")
    world.run(1200)
    assert (
        "orders primary oltp must be tried where its traffic is, on node1" in world.status.message
    )
    world.silent.clear()
    assert ending(world) == "Healthy"


@pytest.mark.parametrize("has_pods", [True, False])
def test_an_edit_to_an_idle_entry_does_not_ride_on_an_edit_to_a_busy_one(has_pods):
    idle = primary(0)
    nodes = [{"orders": primary()}, {"users": idle} if has_pods else {}]
    world = placed(*nodes)
    idle.harm[edit(world, "orders", "users")] = 5
    world.run(1200)
    assert (world.status.phase, world.status.analysis.reason) == ("Progressing", "NoTraffic")
    assert "no traffic on users" in world.status.message
    nodes[1]["users"], idle.operations_per_s = idle, BUSY
    assert ending(world) == "RolledBack"


def test_what_a_canary_showed_while_it_was_idle_does_not_count_once_it_is_busy():
    late = primary(1.0 / 1000)
    world = placed({"orders": primary(), "users": late})
    late.harm[edit(world, "orders", "users")] = 3
    world.run(1200)
    late.operations_per_s = BUSY
    assert ending(world) == "RolledBack"


def test_a_change_is_also_judged_on_the_databases_that_it_competes_with():
    victim = primary()
    alone = [{"etl": job()} for _ in range(4)]
    world = placed(*alone, {"etl": job(), "users": victim}, {"orders": primary()})
    victim.harm[edit(world, "etl", floor="25%")] = 5
    assert ending(world) == "RolledBack"


def test_a_neighbour_is_no_evidence_where_the_changed_entry_is_idle():
    victim = primary()
    others = [{"orders": replica(), "users": primary(10 * BUSY)} for _ in range(3)]
    world = placed({"orders": primary(), "users": victim}, *others, steps=[canary("100%")])
    victim.harm[edit(world, "orders")] = 3
    assert ending(world) == "RolledBack"


@pytest.mark.parametrize(("harm", "phase"), [(1, "Healthy"), (5, "RolledBack")])
@pytest.mark.parametrize(
    "narrowing", [{"databases": ["users"]}, {"nodeSelector": {"matchLabels": {"zone": "b"}}}]
)
def test_what_the_steps_leave_out_is_tried_after_the_last_of_them(narrowing, harm, phase):
    busy = primary()
    nodes = {"orders": busy}, {"orders": primary(LIGHT), "users": primary()}
    world = placed(*nodes, steps=[canary(**narrowing), PAUSE])
    world.labels["node2"] = {"zone": "b"}
    new = edit(world, "orders", "users")
    busy.harm[new] = harm
    world.until("Paused")
    assert world.enforced_on[new] == {"node2"}
    world.spec["rollout"]["promote"] = new
    world.reconcile()
    assert world.status.message.startswith("step 3 of 3 (canary)")
    assert ending(world, most_canaries=1) == phase


def test_narrow_steps_that_cover_everything_between_them_need_no_other():
    steps = [canary(databases=["users"]), canary(databases=["orders"])]
    world = placed({"orders": primary()}, {"users": primary()}, steps=steps)
    edit(world, "orders", "users")
    assert world.until("Healthy") <= 600
    assert "step 2 of 2" in world.status.history[0].message


def test_a_job_that_is_not_running_does_not_hold_a_first_rollout():
    world = World(policy(steps=None), nodes=0)
    world.agents[world.join()].instances = {"orders": primary()}
    assert world.until("Healthy") <= 360
    assert world.status.analysis.judged == ("orders primary oltp",)
    assert world.condition("Degraded").status == "False"


def test_a_job_that_finishes_on_its_canary_is_waited_for_and_fails_nothing():
    nodes = [{"etl": job()}, {"orders": primary()}]
    world = placed(*nodes)
    edit(world, "etl", floor="10%")
    world.run(60)
    nodes[0].clear()
    world.run(1200)
    assert (world.status.phase, world.status.analysis.reason) == ("Progressing", "NoTraffic")
    nodes[1]["etl"] = job()
    assert ending(world) == "Healthy"


def test_a_rule_is_tried_where_it_matches_although_another_replica_is_busier():
    checkouts = Instance("replica", BUSY / 10, users={"app"})
    others = [{"orders": Instance("replica", BUSY, users={"search"})} for _ in range(3)]
    world = placed(*others, {"orders": checkouts}, steps=[shadow(), canary()])
    checkouts.harm[edit(world, "orders")] = 5
    assert ending(world) == "RolledBack"


def test_a_rule_that_matches_on_no_node_is_a_warning_and_nothing_worse():
    here, there = Instance("primary", BUSY, users={"app"}), Instance("replica", BUSY, users={"bi"})
    world = placed({"orders": here, "users": primary()}, {"orders": there})
    edit(world, "orders", rules=[{"class": "olap", "user": user} for user in ("bi", "metabase")])
    assert ending(world) == "Healthy"
    (warning,) = world.status.warnings
    assert (warning.reason, warning.database) == ("RuleUnmatched", "orders")
    assert warning.message.startswith("rules[1] (user: metabase) has matched nothing")
    assert (world.condition("Degraded").status, world.reasons().count("RuleUnmatched")) == (
        "False",
        1,
    )
    there.users = {"bi", "metabase"}
    world.run(10)
    assert not world.status.warnings


def test_a_job_under_a_databases_entry_does_not_stand_in_for_the_database():
    server = Instance("", 0)
    world = placed({"orders": server}, {"orders": job()})
    server.harm[edit(world, "orders")] = 5
    world.run(1200)
    assert "no traffic on orders" in world.status.message
    server.operations_per_s = BUSY / 10
    assert ending(world) == "RolledBack"


def test_short_jobs_that_move_between_nodes_are_not_chased():
    others = [{}, {}, {}]
    world = placed({"orders": primary()}, *others)
    edit(world, "orders")
    for minute in range(6):
        others[minute % 3]["orders"] = job()
        world.run(40)
        others[minute % 3].clear()
        world.run(20)
    assert world.status.phase == "Healthy"


def new_model(world):
    world.extra_inputs["model_digest"] = "sha256:" + "b" * 64
    return world.revision()


@pytest.mark.parametrize("step", [canary("100%"), shadow()])
def test_a_model_that_does_not_decide_is_rolled_back(step):
    world = placed({"orders": primary()}, steps=[step])
    new_model(world)
    world.agents["node1"].undecided = 0.9
    assert ending(world) == "RolledBack"
    assert "uncertain" in world.status.message


def test_idle_nodes_on_which_a_model_decides_do_not_make_up_for_the_busy_one():
    idle = [{"orders": replica()} for _ in range(11)]
    world = placed({"orders": primary()}, *idle, steps=[canary("100%")])
    new_model(world)
    world.agents["node1"].undecided = 0.9
    assert ending(world) == "RolledBack"


def test_a_doubtful_model_that_is_already_stable_holds_no_other_change():
    world = placed({"orders": primary()})
    new_model(world)
    assert ending(world) == "Healthy", "users has no pod for the model to decide on"
    world.agents["node1"].undecided = 0.9
    edit(world, "orders")
    assert ending(world) == "Healthy"


def random_placement(rng):
    """Each database has a primary and replicas, of which some are busy, beside Jobs."""
    nodes = [{} for _ in range(rng.choice([1, 2, 3, rng.randint(4, 30)]))]
    for name in ("orders", "users"):
        first, *others = rng.sample(nodes, rng.randint(1, len(nodes)))
        first[name] = primary(rng.uniform(500, 5000))
        loads = rng.choice([[0], [0, 0, LIGHT, BUSY]])
        for node in others:
            node[name] = replica(rng.choice(loads))
    for node in rng.sample(nodes, rng.randint(0, len(nodes))):
        node.setdefault(rng.choice(["etl", "orders"]), job())
    return nodes


@pytest.mark.parametrize("harmful", [True, False], ids=["harmful", "harmless"])
@pytest.mark.parametrize("seed", range(30))
def test_harm_to_one_busy_role_is_never_promoted_on_other_traffic(seed, harmful):
    rng = random.Random(seed)
    nodes, count = random_placement(rng), rng.choice([1, 1, 2, "25%", "100%"])
    world = placed(*nodes, steps=[canary(count, "3m")])
    changed = rng.choice([["orders"], ["orders", "users"], "the model"])
    new = new_model(world) if changed == "the model" else edit(world, *changed)

    instances = [node["orders"] for node in nodes if node.get("orders", job()).role != "job"]
    role = rng.choice(sorted({each.role for each in instances if each.operations_per_s > LIGHT}))
    for each in instances:
        # Nothing competes on an instance with little traffic, so no harm shows there.
        if harmful and each.role == role and each.operations_per_s > LIGHT:
            each.harm[new] = 5

    for node in nodes:
        for name in [name for name, each in node.items() if each.role == "job"]:
            if rng.random() < 0.2:
                world.run(10)
                del node[name]
    most = count if isinstance(count, int) else None
    assert ending(world, most) == ("RolledBack" if harmful else "Healthy")
