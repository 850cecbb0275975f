"""What `explain` and a shadow say that the model did, and `rules` would not have."""

from dataclasses import replace

import numpy as np
import pytest

from dbsched_agent.accounting.against_rules import differences
from dbsched_agent.result import RevisionResult
from dbsched_agent.telemetry.live import node_state
from dbsched_cli.explanation import against_rules
from dbsched_control.allocation import ByThread
from dbsched_control.controller import Controller
from dbsched_control.ordering import Ranking, weighing
from dbsched_control.policies.rules import OLDEST_ON_TIME, Rules
from dbsched_control.tuning import Tuning
from tests.agent.harness import revision
from tests.agent.test_rollouts import calm
from tests.control.builders import OLAP, Task, snapshot
from tests.control.bundles import constant_bundle
from tests.control.test_caps import ETL, victim
from tests.control.test_ordering import READER, server, statement

WAVE = {tid: statement(tid / 10, age_s=tid / 10) for tid in range(10, 16)}
"""The oldest are the longest."""


def told(state, seconds=3, **changes):
    """Of a model that is `rules` with these changes."""
    controller = Controller()
    for second in range(seconds):
        signals = controller.sense(replace(state, time_s=float(second)))
        allocation = replace(Rules().allocate(signals), **changes)
        decision = controller.decide(signals, allocation)
    pods = {}, frozenset(), frozenset(), {}
    decided = RevisionResult("r", "model", *pods, state, decision, signals, allocation)
    return {(uid, kind): sentence for uid, kind, sentence in differences(decided)}


@pytest.mark.parametrize("seconds", [1, 2, 4, 30])
def test_a_model_that_answers_as_rules_does_never_differs(seconds):
    assert told(server(WAVE), seconds) == told(snapshot(victim(), ETL), seconds) == {}


def test_the_statements_that_go_first_are_named_beside_those_of_rules():
    assert told(server(WAVE), rankings={1: Ranking(weighing(size=-1), Tuning().lift)}) == {
        ("db", "order"): "Of 6 olap statements, the model puts first host thread 10 (1.0 s old, "
        "about 0.99 s of CPU to go), host thread 11 (1.1 s old, about 1.1 s of CPU to go). Rules, "
        "which takes the oldest that can still be on time, would put first host thread 14 (1.4 s "
        "old, about 1.4 s of CPU to go), host thread 15 (1.5 s old, about 1.5 s of CPU to go)."
    }


def test_other_weights_that_give_the_same_order_are_no_difference():
    assert told(server(WAVE), rankings={1: Ranking(weighing(size=1), Tuning().lift)}) == {}


def test_no_order_at_all_is_a_difference_only_in_a_crowd():
    assert "share the CPU evenly" in told(server(WAVE), rankings={})["db", "order"]
    assert told(server({10: statement()}), rankings={}) == {}


def test_a_lesser_lift_is_told_as_a_priority():
    [(key, sentence)] = told(server(WAVE), rankings={1: Ranking(OLDEST_ON_TIME, 1)}).items()
    assert key == ("db", "priority")
    assert "statements at nice 19, where rules would use nice" in sentence
    assert "they yield more" in sentence


@pytest.mark.parametrize(("p99_s", "granted"), [(3.5, True), (0.1, False)])
def test_a_lift_of_threads_is_told_only_if_it_was_granted(p99_s, granted):
    state = server({}, Task(7, OLAP, 1.0, 1.0, READER), p99_s=p99_s)
    found = told(state, lifts=ByThread(np.array([7]), np.array([3])))
    said = "1 of its olap threads at nice 10, where rules would use idle priority"
    assert [said in each for each in found.values()] == [True] * granted


def test_a_cap_is_told_in_cores():
    sentence = told(snapshot(victim(), ETL), 30, caps={})["etl", "cap"]
    assert "SLO of db at risk, the model gives it no cap, where rules would give it a" in sentence


@pytest.fixture
def neutral(harness, monkeypatch):
    """It leaves the kubelet's weights, where `rules` favours `orders`."""
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 60)
    return harness.store(constant_bundle())


def explained(harness):
    node = node_state("node", harness.reporter.result)
    return {pod.database: " ".join(against_rules(pod, node)) for pod in node.pods}


@pytest.mark.parametrize("etl_mode", ["Enforce", "Shadow"])
async def test_explain_tells_each_pod_its_own_weight(harness, neutral, etl_mode):
    harness.schedule(revision(neutral, etl={"mode": etl_mode}))
    await harness.run(8)
    said = explained(harness)
    assert "where rules would give" in said["etl"]
    assert "more of the CPU" in said["etl"]
    assert ("less of the CPU" if etl_mode == "Enforce" else "much the same") in said["orders"]


async def test_explain_says_when_the_model_is_not_deciding(harness, neutral):
    calm(harness)
    harness.schedule(revision(neutral))
    await harness.run(2)
    assert "takes over when work has to wait" in explained(harness)["etl"]
    harness.schedule(revision())
    await harness.run(1)
    assert explained(harness)["etl"] == ""


async def test_a_shadow_counts_the_ticks_in_which_its_model_differed(harness, neutral):
    harness.schedule(revision(), revision(neutral), role="Shadow")
    await harness.run(45)
    counts = harness.status.shadow.against_rules
    assert counts.ticks >= counts.weight >= 5
    assert counts.cap == counts.priority == counts.order == 0
    harness.schedule(revision(neutral), revision(), role="Shadow", trial="second")
    await harness.run(12)
    assert harness.status.shadow.against_rules is None
