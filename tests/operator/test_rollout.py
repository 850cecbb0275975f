"""Steps, verdicts and edits."""

import pytest

from dbsched_api.policy_status import MAX_HISTORY
from dbsched_api.schedule_status import Abandoned, Problem
from dbsched_operator import first_release
from tests.operator.builders import ETL, ORDERS, PAUSE, canary, policy, shadow
from tests.operator.world import World, settled


def modes(world, node="node1"):
    return {entry.name: entry.mode for entry in world.given(node).stable.databases}


def test_with_no_steps_a_revision_is_stable_at_once_and_healthy_when_agents_run_it():
    world = World(policy())
    world.reconcile()
    assert (world.status.stable_revision, world.status.phase) == (world.revision(), "Progressing")
    assert modes(world) == {"orders": "Enforce", "etl": "Enforce"}
    world.run(10)
    assert (world.status.phase, world.condition("Healthy").status) == ("Healthy", "True")


@pytest.mark.parametrize(("nodes", "wait_s"), [(99, 0), (200, 2)])
def test_only_a_long_queue_of_orders_puts_off_their_confirmations(nodes, wait_s):
    world = settled(policy(), nodes)
    world.agents["node1"].release = first_release.VERSION
    world.run(10)
    world.spec["mode"] = "Shadow"
    assert world.reconcile() == nodes
    assert (world.given("node1").confirm_after_s, world.given("node2").confirm_after_s) == (
        0,
        wait_s,
    )
    assert world.reconcile() == 0


def test_shadow_is_the_default_and_enforces_nothing():
    document = policy()
    del document["spec"]["mode"]
    world = World(document)
    world.run(60)
    assert (world.status.phase, world.status.stable_revision) == ("Shadowing", None)
    assert not world.enforced_on


@pytest.mark.parametrize("nodes", [1, 3, 12])
def test_the_default_steps_take_about_five_minutes_against_the_kernel_alone(nodes):
    world = World(policy(steps=None), nodes)
    world.until_true(world.canaries)
    assert world.given("node1").stable.revision == "kernel"
    assert set(modes(world).values()) == {"Shadow"}
    assert 240 <= world.until("Healthy") <= 330
    assert world.reasons()[-3:] == ["StepPassed", "Promoted", "Healthy"]
    assert world.status.analysis.verdict == "Passed"


def test_a_shadow_step_leaves_stable_in_force_and_shows_what_would_change():
    world = settled(policy(steps=[shadow("5m")]))
    stable, new = world.revision(), world.edit("40ms")
    world.run(60)
    assert world.given("node1").stable.revision == stable
    assert new not in world.enforced_on
    assert (world.status.shadow.revision, world.status.shadow.divergence) == (new, 0.1)
    assert "weight 1024 -> 64" in world.status.shadow.changes[0]
    assert world.status.shadow.against_rules.wire() == {"ticks": 30, "order": 12}


def test_a_shadow_step_that_no_agent_runs_never_passes():
    world = settled(policy(steps=[shadow("10s")]))
    world.edit("40ms")
    world.silent.update(world.agents)
    world.run(600)
    assert world.status.phase == "Progressing"
    assert "waiting for an agent" in world.status.message


def test_a_harmful_revision_is_rolled_back_and_never_leaves_its_canary():
    world = settled(policy(steps=[shadow(), canary(), canary("100%")]))
    stable, bad = world.revision(), world.edit("40ms")
    world.harm[bad] = 3
    world.until("RolledBack")
    world.run(300)
    assert len(world.enforced_on[bad]) == 1
    assert (world.status.stable_revision, world.status.candidate_revision) == (stable, bad)
    assert not any(world.given(node).candidate for node in world.agents)
    assert world.status.analysis.findings[0].low > 0
    assert world.reasons().count("RolledBack") == 1


def test_a_failed_revision_stays_failed_when_the_spec_comes_back_to_it():
    world = settled(policy(steps=[canary()]))
    world.harm[world.edit("40ms")] = 5
    world.until("RolledBack")
    world.edit("30ms")
    world.until("Healthy")
    world.edit("40ms")
    world.run(30)
    assert (world.status.phase, world.canaries()) == ("RolledBack", set())


def test_an_agent_that_abandons_the_candidate_fails_the_rollout():
    world = settled(policy(steps=[canary()]))
    world.edit("40ms")
    world.run(20)
    (node,) = world.canaries()
    gave_up = Abandoned(trial=world.status.progress.trial, message="ten times the violations")
    world.reports[node] = world.reports[node].model_copy(update={"abandoned": gave_up})
    world.reconcile()
    assert world.status.phase == "RolledBack"
    assert f"{node} gave it up: ten times the violations" in world.status.message


def test_no_traffic_holds_the_rollout_and_says_so():
    world = settled(policy(steps=[canary(duration="1m")]))
    for agent in world.agents.values():
        agent.operations_per_s = 0
    world.run(300)
    world.edit("40ms")
    world.run(900)
    assert world.status.phase == "Progressing"
    assert "no traffic" in world.status.message


def test_a_canary_whose_reports_stop_is_held_and_then_rolled_back():
    world = settled(policy(steps=[canary(duration="2m")]), nodes=1)
    new = world.edit("40ms")
    world.run(60)
    world.silent.add("node1")
    world.run(150)
    assert (world.status.phase, world.status.analysis.reason) == ("Progressing", "NoData")
    world.until("RolledBack")
    assert world.status.stable_revision != new


def test_an_edit_in_mid_rollout_starts_again_from_stable():
    world = settled(policy(steps=[shadow(), canary()]))
    stable = world.revision()
    world.edit("40ms")
    world.until_true(world.canaries)
    newest = world.edit("30ms")
    world.reconcile()
    assert (world.status.candidate_revision, world.status.progress.step) == (newest, 0)
    assert (world.canaries(), world.given("node1").stable.revision) == (set(), stable)
    assert "Superseded" in world.reasons()


def test_changing_the_steps_restarts_them_and_emptying_them_applies_at_once():
    world = settled(policy(steps=[shadow(), PAUSE]))
    new = world.edit("40ms")
    world.until("Paused")
    world.spec["rollout"]["steps"] = [shadow("2m")]
    world.reconcile()
    assert (world.status.progress.step, world.status.progress.steps) == (0, 1)
    world.spec["rollout"]["steps"] = []
    world.reconcile()
    assert world.status.stable_revision == new


@pytest.mark.parametrize("mode", ["Shadow", "Disabled"])
def test_going_down_a_mode_never_waits_for_a_step(mode):
    world = settled(policy(steps=[canary()]))
    world.edit("40ms")
    world.run(20)
    world.spec["mode"] = mode
    world.spec["rollout"]["paused"] = True
    world.reconcile()
    for node in world.agents:
        assert (set(modes(world, node).values()), world.given(node).candidate) == ({mode}, None)


def test_coming_back_to_enforce_needs_no_rollout_for_the_stable_revision():
    world = settled(policy(steps=[PAUSE]))
    world.spec["mode"] = "Disabled"
    world.until("Disabled")
    world.spec["mode"] = "Enforce"
    assert world.until("Healthy") <= 10


@pytest.mark.parametrize("databases", [[ORDERS, ETL | {"mode": "Shadow"}], [ORDERS]])
def test_lowering_or_dropping_an_entry_is_stable_at_once(databases):
    world = settled(policy(steps=[PAUSE]))
    world.spec["databases"] = databases
    world.reconcile()
    assert (world.status.stable_revision, world.status.progress) == (world.revision(), None)
    assert modes(world).get("etl") != "Enforce"


def test_pods_that_the_spec_no_longer_selects_are_let_go_before_any_step():
    world = settled(policy(steps=[PAUSE]))
    world.spec["databases"][1]["podSelector"] = {"matchLabels": {"app": "other"}}
    world.reconcile()
    stable = world.given("node1").stable
    assert stable.entry_for("shop", {"app": "etl"}) is None
    assert stable.entry_for("shop", {"app": "other"}).mode == "Shadow"


def test_adding_a_shadow_entry_or_a_secret_restarts_nothing():
    world = settled(policy(steps=[canary()]))
    world.edit("40ms")
    world.run(60)
    before = world.status.progress
    world.spec["databases"][0]["connection"] = {"secretName": "rotated"}
    world.spec["databases"].insert(0, ETL | {"name": "new", "mode": "Shadow"})
    world.reconcile()
    assert world.status.progress == before
    assert modes(world)["new"] == "Shadow"
    assert world.given("node1").stable.databases[1].connection.secret_name == "rotated"


def test_a_new_built_in_model_arrives_as_a_candidate():
    old, new = "sha256:" + "a" * 64, "sha256:" + "b" * 64
    world = World(policy())
    world.extra_inputs["model_digest"] = old
    world.until("Healthy")
    world.spec["rollout"]["steps"] = [shadow()]
    world.extra_inputs["model_digest"] = new
    world.reconcile()
    given = world.given("node1")
    assert (given.stable.model_digest, given.candidate.policy.model_digest) == (old, new)


def test_a_new_model_waits_for_upgraded_agents_but_a_rollout_under_way_does_not():
    world = settled(policy(steps=[shadow(), canary()]))
    world.edit("40ms")
    world.reconcile()
    world.agents["node2"].release = "0.0.1"
    world.until("Healthy")

    world.extra_inputs["model_digest"] = "sha256:" + "b" * 64
    world.run(120)
    assert world.given("node1").candidate is None
    assert "waits for the agent on node2" in world.status.message
    world.agents["node2"].release = world.agents["node1"].release
    world.until("Healthy")


def test_status_does_not_grow_with_the_fleet():
    sizes = []
    for nodes in (12, 120):
        world = settled(policy(steps=[shadow("20s"), canary()]), nodes)
        world.edit("40ms")
        world.run(20)
        sizes.append(len(world.status.model_dump_json()))
    assert sizes[1] - sizes[0] < 20


@pytest.mark.parametrize(
    ("problems", "reason"),
    [((), "Updating"), ((Problem(reason="ModelRefused", message="corrupt"),), "AgentBehind")],
)
def test_an_agent_is_behind_only_if_its_model_fails_and_not_while_it_loads(problems, reason):
    world = settled(policy())
    behind = {"stable_revision": "older", "problems": problems}
    world.reports["node1"] = world.reports["node1"].model_copy(update=behind)
    world.reconcile()
    assert world.condition("Ready").reason == reason
    assert ("AgentBehind" in world.reasons()) == bool(problems)


@pytest.mark.parametrize(
    ("reason", "degraded"), [("ModelOutdated", "True"), ("BuiltinReplaced", "False")]
)
def test_an_outdated_model_degrades_a_policy_only_if_a_person_must_replace_it(reason, degraded):
    world = settled(policy())
    problems = {"problems": (Problem(reason=reason, message="rules decides"),)}
    world.reports["node1"] = world.reports["node1"].model_copy(update=problems)
    world.reconcile()
    assert (world.status.phase, world.condition("Degraded").status) == ("Healthy", degraded)
    assert [each.reason for each in world.status.problems] == [reason]


def test_a_refused_model_leaves_stable_in_force_and_the_off_switch_working():
    world = settled(policy())
    stable = world.revision()
    world.extra_inputs["refusal"] = Problem(reason="ModelRefused", message="corrupt")
    world.edit("40ms")
    world.run(10)
    assert (world.status.phase, world.given("node1").stable.revision) == ("Paused", stable)
    assert world.condition("Degraded").reason == "ModelRefused"
    world.spec["mode"] = "Disabled"
    world.reconcile()
    assert set(modes(world).values()) == {"Disabled"}


def test_dbsched_stop_holds_a_rollout_and_its_step_starts_again():
    world = settled(policy(steps=[canary()]))
    world.edit("40ms")
    world.run(200)
    world.stops["fleet"] = "incident"
    world.run(600)
    assert (world.status.phase, world.canaries()) == ("Paused", set())
    world.stops.clear()
    assert world.until("Healthy") >= 240


def test_history_is_bounded_and_keeps_the_stable_revision():
    world = settled(policy(steps=[PAUSE]), nodes=1)
    stable = world.revision()
    for count in range(1, 16):
        world.edit(f"{count}ms")
        world.spec["rollout"]["rollbackTo"] = f"{stable}/{count}"
        world.reconcile()
    assert len(world.status.history) == len(world.stored) == MAX_HISTORY
    assert stable in {entry.revision for entry in world.status.history}


def test_a_stable_revision_whose_record_is_lost_gives_way_to_the_kernel():
    world = settled(policy(steps=[PAUSE]))
    world.edit("40ms")
    world.stored.clear()
    world.reconcile()
    assert set(modes(world).values()) == {"Shadow"}
    assert "StableLost" in world.reasons()


def test_an_operator_killed_between_status_and_schedules_at_every_pass_loses_nothing():
    outcomes = []
    for killed in (False, True):
        world = settled(policy(steps=[shadow(), canary(), {"pause": {"duration": "30s"}}]))
        world.edit("40ms")
        for _ in range(45):
            world.now_s += 10
            world.report()
            world.reconcile(die_before_schedules=killed)
            world.reconcile()
        outcomes.append((world.status.phase, world.status.history, world.reasons()))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0] == "Healthy"


def test_nodes_are_asked_to_measure_the_gain_only_outside_a_rollout():
    world = World(policy(steps=[canary()]))
    world.spec["measureGain"] = {}
    world.until_true(world.canaries)
    assert not any(world.given(node).measure_gain for node in world.agents)
    world.until("Healthy")
    assert all(world.given(node).measure_gain for node in world.agents)
    world.agents["node2"].release = first_release.VERSION
    world.run(20)
    assert (world.given("node2").measure_gain, world.status.candidate_revision) == (None, None)
