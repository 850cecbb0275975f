"""Edits that move pods between entries are changes too, judged by what the pods had before."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbsched_api.revision import MAX_TRANSFERS
from dbsched_api.selector import Selector
from testbed.reports import Instance
from tests.operator.builders import ETL, ORDERS, canary, policy
from tests.operator.world import settled

REST = ORDERS | {"name": "rest", "podSelector": {}, "class": "background", "slo": {}}
LABELS = {"app": "orders"}
DEMOTED = {"rules": [{"class": "background", "user": "app"}], "slo": {}}
NARROWER = {"podSelector": {"matchLabels": LABELS | {"zone": "a"}}}


def edited(before, after):
    world = settled(policy(steps=[canary()], databases=before), nodes=1)
    world.spec["databases"] = after
    world.reconcile()
    return world


@pytest.mark.parametrize(
    "after",
    [[REST], [REST, ORDERS], [ORDERS | NARROWER, REST]],
    ids=["removed", "reordered", "narrowed"],
)
def test_pods_that_fall_to_another_entry_are_not_enforced_by_it_untried(after):
    world = edited([ORDERS, REST], after)
    stable = world.given("node1").stable
    watched = stable.entry_for("shop", LABELS)
    assert (watched.mode, watched.work_class, watched.slo.oltp.p99) == ("Shadow", "oltp", "50ms")
    assert stable.entry_for("shop", {}).mode == "Enforce"

    world.until_true(world.canaries)
    tried = world.given("node1").candidate.policy.entry_for("shop", LABELS)
    assert (tried.name, tried.mode, tried.work_class) == (watched.name, "Enforce", "background")
    world.harm[world.revision()] = 5
    world.until("RolledBack")
    assert world.given("node1").stable == stable


@pytest.mark.parametrize("mode", ["Shadow", "Disabled"])
@pytest.mark.parametrize("edit", ["removed", "reordered", "narrowed"])
@pytest.mark.parametrize(("harm", "phase"), [(1, "Healthy"), (5, "RolledBack")])
def test_nor_are_pods_that_leave_an_entry_which_was_not_enforced(mode, edit, harm, phase):
    lowered = ORDERS | {"mode": mode}
    after = {
        "removed": [REST],
        "reordered": [REST, lowered],
        "narrowed": [lowered | NARROWER, REST],
    }
    world = edited([lowered, REST], after[edit])
    assert world.given("node1").stable.entry_for("shop", LABELS).mode == "Shadow"
    assert world.given("node1").stable.entry_for("shop", {}).mode == "Enforce"

    world.harm[world.revision()] = harm
    assert world.until(phase) >= 100
    world.run(60)
    enforced = world.given("node1").stable.entry_for("shop", LABELS).mode == "Enforce"
    assert (world.status.phase, enforced) == (phase, phase == "Healthy")


@pytest.mark.parametrize("detour", ["the policy in Shadow", "the entry raised"])
def test_an_exclusion_is_not_forgotten_by_way_of(detour):
    world = settled(policy(steps=[canary()], databases=[ORDERS | {"mode": "Shadow"}, REST]), 1)
    if detour == "the entry raised":
        world.spec["databases"] = [ORDERS, REST]
    else:
        world.spec.update(mode="Shadow", databases=[REST])
    world.run(30)
    world.spec.update(mode="Enforce", databases=[REST])
    world.reconcile()
    assert world.given("node1").stable.entry_for("shop", LABELS).mode == "Shadow"


def test_an_entry_in_shadow_renames_no_revision_and_can_be_put_back():
    before = [ORDERS | {"mode": "Shadow"}, REST]
    world = edited([REST], before)
    world.run(30)
    assert (world.status.stable_revision, world.reasons()) == (world.revision(), ["Healthy"])
    world.spec["databases"] = [REST]
    world.until_true(world.canaries)
    world.spec["databases"] = before
    assert world.until("Healthy") <= 20
    assert world.status.stable_revision == world.revision()


def test_a_transfer_that_passes_leaves_no_trace():
    world = edited([ORDERS, REST], [REST])
    assert world.until("Healthy") >= 240
    assert [entry.name for entry in world.given("node1").stable.databases] == ["rest"]


def test_a_transfer_with_no_pods_needs_no_traffic():
    etl = ETL | {"podSelector": {"matchLabels": {"job": "etl"}}}
    world = settled(policy(steps=[canary()], databases=[etl, ORDERS]), nodes=1)
    world.agents["node1"].instances = {"orders": Instance("primary", 0)}
    world.spec["databases"] = [ORDERS]
    world.reconcile()
    assert world.given("node1").stable.entry_for("shop", LABELS).mode == "Enforce"
    assert world.until("Healthy") <= 100


def test_too_many_transfers_leave_the_entry_watched():
    apps = [f"app{number}" for number in range(MAX_TRANSFERS + 1)]
    many = [ORDERS | {"name": app, "podSelector": {"matchLabels": {"app": app}}} for app in apps]
    (entry,) = edited([*many, REST], [REST]).given("node1").stable.databases
    assert entry.mode == "Shadow"


@pytest.mark.parametrize(
    "after",
    [
        [ORDERS | DEMOTED | NARROWER],
        [ORDERS | DEMOTED | {"name": "renamed"}],
        [ORDERS | DEMOTED | NARROWER | {"name": "split"}, ORDERS],
    ],
    ids=["selector", "name", "new entry"],
)
def test_rules_and_slos_cannot_be_loosened_under_cover_of_a_new(after):
    stable = edited([ORDERS], after).given("node1").stable
    watched = stable.entry_for("shop", LABELS | {"zone": "a"})
    assert (watched.mode, watched.rules, watched.slo.oltp.p99) == ("Shadow", (), "50ms")


def test_a_new_entry_behind_an_old_one_has_its_own_classes():
    stable = edited([ORDERS], [ORDERS, REST]).given("node1").stable
    assert stable.entry_for("shop", {}).work_class == "background"


KEYS, VALUES = st.sampled_from("ab"), st.sampled_from("xy")
TERMS = st.one_of(
    st.fixed_dictionaries({"key": KEYS, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
    st.fixed_dictionaries(
        {
            "key": KEYS,
            "operator": st.sampled_from(["In", "NotIn"]),
            "values": st.lists(VALUES, min_size=1, max_size=2),
        }
    ),
)
SELECTORS = st.builds(
    Selector,
    match_labels=st.dictionaries(KEYS, VALUES),
    match_expressions=st.lists(TERMS, max_size=2),
)


@given(SELECTORS, SELECTORS)
def test_an_intersection_selects_what_both_do_and_is_none_if_that_is_nothing(one, other):
    pods = [{k: v for k, v in (("a", a), ("b", b)) if v != "-"} for a in "xyz-" for b in "xyz-"]
    both, common = one.intersection(other), [p for p in pods if one.matches(p) and other.matches(p)]
    assert ([pod for pod in pods if both.matches(pod)] if both else None) == (common or None)
