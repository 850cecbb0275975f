"""paused, promote, rollbackTo and retry, as GitOps applies them: early, late and twice."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dbsched_api.rollout import next_request
from tests.operator.builders import PAUSE, canary, policy, shadow
from tests.operator.world import World, settled


def test_one_promote_passes_one_pause():
    world = settled(policy(steps=[PAUSE, PAUSE]))
    new = world.edit("40ms")
    world.spec["rollout"]["promote"] = new
    world.run(60)
    assert (world.status.phase, world.status.progress.step) == ("Paused", 1)
    assert f"rollout.promote: {new}/2" in world.status.message
    world.spec["rollout"]["promote"] = next_request(new, world.status.handled.promote)
    world.until("Healthy")


def test_an_earlier_promote_that_gitops_puts_back_passes_nothing():
    world = settled(policy(steps=[PAUSE] * 3))
    new = world.edit("40ms")
    for request in (new, f"{new}/2", new, f"{new}/2"):
        world.spec["rollout"]["promote"] = request
        world.run(10)
    assert world.status.progress.step == 2


def test_a_promote_that_is_removed_and_made_again_is_a_new_one():
    world = settled(policy(steps=[PAUSE, PAUSE]))
    new = world.edit("40ms")
    for request in (new, None, new):
        world.spec["rollout"]["promote"] = request
        world.run(10)
    assert world.status.stable_revision == new


def test_a_late_promote_passes_no_pause_now_or_when_its_revision_returns():
    world = settled(policy(steps=[PAUSE]))
    first = world.edit("40ms")
    world.run(10)
    world.edit("30ms")
    world.spec["rollout"]["promote"] = first
    world.run(10)
    assert world.status.phase == "Paused"
    world.edit("40ms")
    world.run(10)
    assert (world.status.phase, world.status.candidate_revision) == ("Paused", first)


def test_promote_does_not_skip_a_canary():
    world = settled(policy(steps=[canary(), PAUSE]))
    world.spec["rollout"]["promote"] = world.edit("40ms")
    assert world.until("Healthy") >= 240


def test_paused_holds_a_step_that_has_passed():
    world = settled(policy(steps=[shadow()]))
    world.edit("40ms")
    world.run(10)
    world.spec["rollout"]["paused"] = True
    world.run(300)
    assert (world.status.phase, world.condition("Paused").reason) == ("Paused", "PausedInSpec")
    world.spec["rollout"]["paused"] = False
    assert world.until("Healthy") <= 10


def test_an_edit_made_while_paused_reaches_no_node():
    world = settled(policy(steps=[canary()]))
    world.spec["rollout"]["paused"] = True
    new = world.edit("40ms")
    world.run(60)
    assert new not in world.enforced_on


def test_analysis_goes_on_in_a_pause():
    world = settled(policy(steps=[canary(), PAUSE]))
    new = world.edit("40ms")
    world.until("Paused")
    assert len(world.canaries()) == 1
    world.harm[new] = 10
    world.until("RolledBack")


def test_rollback_to_puts_an_old_revision_in_force_in_one_pass_and_only_once():
    world = settled(policy())
    first, second = world.revision(), world.edit("40ms")
    world.until("Healthy")
    world.spec["rollout"]["rollbackTo"] = first
    world.reconcile()
    assert {world.given(node).stable.revision for node in world.agents} == {first}
    assert world.given("node1").stable.databases[0].slo.oltp.p99 == "50ms"
    world.run(60)
    assert (world.status.phase, world.status.candidate_revision) == ("RolledBack", second)

    third = world.edit("30ms")
    world.run(60)
    assert (world.status.phase, world.status.stable_revision) == ("Healthy", third)


def test_rollback_to_kernel_ends_a_first_rollout():
    world = World(policy(steps=[canary()]))
    world.until_true(world.canaries)
    world.spec["rollout"]["rollbackTo"] = "kernel"
    world.reconcile()
    assert (world.status.phase, world.canaries()) == ("RolledBack", set())


def test_rollback_to_is_no_way_round_the_steps():
    world = settled(policy(steps=[PAUSE]))
    stable, new = world.revision(), world.edit("40ms")
    world.run(10)
    world.spec["rollout"]["rollbackTo"] = new
    world.run(30)
    assert world.status.stable_revision == stable
    assert world.reasons().count("RollbackRefused") == 1


def test_retry_starts_a_failed_revision_again_once():
    world = settled(policy(steps=[canary()]))
    bad = world.edit("40ms")
    world.harm[bad] = 5
    world.until("RolledBack")
    world.spec["rollout"]["retry"] = bad
    world.until_true(world.canaries)
    world.until("RolledBack")
    world.run(60)
    assert world.reasons().count("RolloutStarted") == 2


ACTIONS = st.sampled_from(["edit", "mode", "promote", "rollbackTo", "retry", "paused", "lower"])


@settings(max_examples=40)
@given(st.lists(st.tuples(ACTIONS, st.integers(0, 2)), max_size=12))
def test_no_sequence_of_edits_enforces_what_was_not_approved_or_more_than_the_spec_allows(actions):
    world = settled(policy(steps=[PAUSE]), nodes=1)
    rollout, revisions, approved = world.spec["rollout"], [world.revision()], {"50ms"}
    p99_of = {revisions[0]: "50ms"}
    for action, choice in actions:
        named = revisions[choice % len(revisions)]
        if action == "edit":
            revisions.insert(0, world.edit(f"{choice + 1}ms"))
            p99_of[revisions[0]] = f"{choice + 1}ms"
        elif action == "mode":
            world.spec["mode"] = ["Enforce", "Shadow", "Disabled"][choice]
        elif action == "lower":
            world.spec["databases"][1]["mode"] = ["Enforce", "Shadow", "Disabled"][choice]
        else:
            rollout[action] = bool(choice) if action == "paused" else named
            approved |= {p99_of[named]} if action == "promote" else set()
        world.reconcile()

        orders, etl = world.given("node1").stable.databases
        if orders.mode == "Enforce":
            assert world.spec["mode"] == "Enforce"
            assert orders.slo.oltp.p99 in approved
        if etl.mode == "Enforce":
            assert world.spec["databases"][1].get("mode", "Enforce") == "Enforce"
        assert world.reconcile() == 0
