"""Modes, off switches, faults and the fast path, on virtual time."""

import asyncio
import gc
import threading
from dataclasses import replace

import pytest

from dbsched_agent.actuators.report import Change, Knob, OutsideWrite, Writer
from dbsched_agent.telemetry.live import node_state
from dbsched_api import labels
from dbsched_api.classes import WorkClass
from dbsched_api.database import Mode
from dbsched_api.schedule_status import Problem
from dbsched_control.model.onnx import OnnxModel
from dbsched_control.plan import Plan, PriorityLevel, Reason
from dbsched_control.snapshot import QosClass, Visibility
from tests.agent.harness import Harness, revision
from tests.control.bundles import constant_bundle, protective_bundle


async def enforcing(harness, **arguments):
    harness.schedule(revision(**arguments))
    await harness.run(4)
    assert harness.plan.weights.keys() == {"orders", "etl"}
    assert harness.plan.threads[harness.report_task.tid].level < PriorityLevel.NORMAL


def shown(harness):
    return {pod.database: pod for pod in node_state("node", harness.reporter.result).pods}


async def test_shadow_writes_nothing_and_says_what_it_would(harness):
    harness.schedule(revision(mode="Shadow"))
    for _ in range(31):
        await harness.run(1)
        assert harness.plan == Plan()
    assert harness.status.shadow.divergence > 0.1
    assert any(
        line.startswith("default/etl: weight 1024 -> ") for line in harness.status.shadow.changes
    )
    assert {setting.knob for setting in shown(harness)["orders"].settings} == {"weight", "thread"}
    assert harness.orders.engine.demoted == ()


async def test_a_shadow_entry_is_untouched_beside_an_enforced_one_and_still_previewed(harness):
    harness.schedule(revision(etl={"mode": "Shadow"}))
    await harness.run(4)
    assert harness.plan.threads
    assert "etl" not in {*harness.plan.weights, *harness.plan.quotas}
    assert (shown(harness)["etl"].enforced, shown(harness)["etl"].settings[0].knob) == (
        False,
        "weight",
    )
    assert {each.name: each.mode for each in harness.status.databases} == {
        "orders": Mode.ENFORCE,
        "etl": Mode.SHADOW,
    }


async def test_the_preview_follows_an_edit_to_a_shadow_entry(harness):
    for floor in ("5%", "20%"):
        harness.schedule(revision(etl={"mode": "Shadow", "floor": floor}))
        await harness.run(2)
    assert harness.reporter.result.stable.preview.pods["etl"].entry.floor == "20%"


async def capping(harness):
    harness.orders.qos_class, harness.orders.durations_s = QosClass.GUARANTEED, [0.2] * 100
    harness.schedule(revision())
    await harness.run(8)
    assert "etl" in harness.plan.quotas


async def test_a_capped_pods_owner_is_told_once_when_the_cap_comes_and_when_it_goes(harness):
    await capping(harness)
    await harness.run(140)
    told = [each for each in harness.events if each.pod == harness.etl.info]
    assert [each.reason for each in told] == ["Capped", "CapLifted"]
    assert "the SLO of orders" in told[0].message


@pytest.mark.parametrize("written", [True, False])
async def test_a_cap_is_shown_as_in_force_only_if_it_was_written(harness, written):
    harness.refused = set() if written else {"quota"}
    await capping(harness)
    assert ("quota" in {setting.knob for setting in shown(harness)["etl"].settings}) is written
    assert ("Capped" in {event.reason for event in harness.events}) is written


async def test_a_shadow_only_agent_never_opens_the_actuator(tmp_path, monkeypatch):
    harness = Harness(tmp_path, monkeypatch, writes=False)
    monkeypatch.setattr("dbsched_agent.actuators.enforcer.Actuator", None)
    harness.schedule(revision(), revision(slo="40ms"))
    await harness.run(12)
    assert {each.mode for each in harness.status.databases} == {Mode.SHADOW}
    assert [window.arm for window in harness.windows] == ["Stable"]


OFF = {labels.OFF: "true"}
SWITCHES = {
    "Disabled": lambda harness, on: harness.schedule(
        revision(mode="Disabled" if on else "Enforce")
    ),
    "the node's annotation": lambda harness, on: harness.set(node_off=on),
    "stop": lambda harness, on: harness.set(stops=frozenset(["fleet"] if on else [])),
    "restore": lambda harness, on: (
        harness.state.stopped.touch() if on else harness.state.stopped.unlink()
    ),
    "no schedule": lambda harness, on: (
        harness.set(spec=None) if on else harness.schedule(revision())
    ),
}


@pytest.mark.parametrize("switch", SWITCHES)
async def test_an_off_switch_restores_and_disconnects_at_the_next_tick_until_cleared(
    harness, switch
):
    await enforcing(harness)
    SWITCHES[switch](harness, True)
    await harness.run(1)
    assert harness.plan == Plan()
    assert harness.orders.engine.closed
    await harness.run(30)
    assert harness.plan == Plan()
    SWITCHES[switch](harness, False)
    await harness.run(3)
    assert harness.plan.weights


@pytest.mark.parametrize("by_annotation", [True, False])
async def test_a_switch_for_one_database_leaves_the_others_enforced(harness, by_annotation):
    await enforcing(harness)
    if by_annotation:
        harness.change_pod(harness.etl, annotations=OFF)
    else:
        harness.set(stops=frozenset(["database.etl"]))
    await harness.run(1)
    assert "etl" not in harness.plan.weights
    assert harness.plan.threads
    assert list(node_state("node", harness.reporter.result).spared) == ["default/etl"]
    assert {each.name: each.mode for each in harness.status.databases}["etl"] is Mode.DISABLED


async def test_a_lock_holder_is_lifted_between_ticks(harness):
    await enforcing(harness)
    holder = harness.report_task.tid
    assert harness.orders.engine.demoted == (holder,)
    harness.orders.tasks[0].blocked_by = (holder,)
    harness.orders.engine.target.on_change()
    assert harness.loop.woken.is_set()
    await harness.loop.react(harness.now_s)
    assert harness.plan.threads[holder].level >= PriorityLevel.NORMAL
    assert harness.plan.threads[holder].reason is Reason.INHERITANCE
    assert harness.orders.engine.demoted == (holder,), "it must still be watched, to see it let go"


@pytest.mark.parametrize("cause", ["terminating", "out of sight"])
async def test_demotions_are_lifted_between_ticks(harness, cause):
    await enforcing(harness)
    if cause == "terminating":
        harness.change_pod(harness.orders, terminating=True)
    else:
        harness.orders.visibility = Visibility.BLIND
    harness.loop.wake()
    await harness.loop.react(harness.now_s)
    assert not harness.plan.threads
    assert harness.orders.engine.demoted == ()


async def test_nothing_wakes_the_loop_while_nothing_is_demoted(harness):
    harness.schedule(revision(mode="Shadow"))
    await harness.run(3)
    harness.loop.wake()
    assert not harness.loop.woken.is_set()


async def test_an_engine_that_raises_costs_only_its_own_pod_its_visibility(harness, caplog):
    await enforcing(harness)
    harness.etl.broken = True
    await harness.run(2)
    assert [(each.reason, each.pod) for each in harness.status.problems] == [
        ("EngineFailed", "default/etl")
    ]
    assert harness.plan.weights.keys() == {"orders", "etl"}
    assert harness.plan.threads
    assert "vault" not in caplog.text + harness.status.model_dump_json()
    harness.etl.broken = False
    await harness.run(32)
    assert not harness.status.problems


async def test_no_connection_is_kept_to_a_pod_whose_cgroup_is_gone(harness):
    await enforcing(harness)
    harness.sensor.problems["orders"] = Problem(reason="CgroupNotFound", message="it is gone")
    await harness.run(2)
    assert harness.orders.engine.closed
    assert [(event.reason, event.pod.name) for event in harness.events] == [
        ("CgroupNotFound", "orders")
    ]


async def test_a_new_address_gets_a_new_connection_and_a_new_label_does_not(harness):
    await enforcing(harness)
    first = harness.orders.engine
    harness.change_pod(harness.orders, labels={"app": "orders", "role": "primary"})
    await harness.run(1)
    assert not first.closed
    harness.change_pod(harness.orders, ip="127.0.0.2")
    await harness.run(1)
    assert first.closed
    assert harness.orders.engine.target.host == "127.0.0.2"


async def test_a_tick_that_raises_restores_everything_and_the_agent_recovers(harness):
    await enforcing(harness)
    harness.sensor.failing = True
    await harness.run(1)
    assert harness.plan == Plan()
    await harness.run(1)
    assert not harness.reporter.ready
    assert [problem.reason for problem in harness.status.problems] == ["TickFailed"]
    harness.sensor.failing, harness.reporter.failures = False, 0
    await harness.run(12)
    assert harness.reporter.ready
    assert harness.plan.weights


async def test_a_persons_write_is_announced_once_and_the_pod_is_left_alone(harness):
    await enforcing(harness)
    write = OutsideWrite("etl", Knob.WEIGHT, "cgroup", "102", "4000", Writer.PERSON)
    harness.report.outside_writes.append(write)
    harness.held.add("etl")
    await harness.run(5)
    assert "etl" not in harness.plan.weights
    (event,) = harness.events
    assert (event.reason, event.pod.name) == ("OutsideWrite", "etl")
    assert "from 102 to 4000" in event.message


async def test_nothing_is_reported_as_enforced_while_the_journal_cannot_be_written(harness):
    await enforcing(harness)
    for _ in range(3):
        harness.report.journal_fault = "the disk is full"
        await harness.run(1)
    assert [problem.reason for problem in harness.status.problems] == ["JournalFault"]
    assert {each.mode for each in harness.status.databases} == {Mode.SHADOW}
    assert harness.metric("dbsched_pod_enforced") == 0
    await harness.run(13)
    assert harness.plan.weights


async def test_a_late_model_is_set_aside_until_it_answers_again(harness, monkeypatch):
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 60)
    await enforcing(harness, bundle=harness.store(protective_bundle()))
    act, released = OnnxModel.act, threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(OnnxModel, "act", lambda *arguments: released.wait() and act(*arguments))
        patch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 0.01)
        try:
            await harness.run(3)
        finally:
            released.set()
    assert harness.status.fallback == "Late"
    assert harness.metric("dbsched_fallback_ticks_total", reason="Late") == 3
    assert harness.plan.weights, "rules decides in its place"
    while harness.metric("dbsched_fallback", reason="Late"):
        await asyncio.sleep(0.01)
        await harness.run(1)
    await harness.run(11)
    assert harness.status.fallback is None


async def test_a_slow_model_is_not_waited_for_while_a_lock_holder_may_be(harness, monkeypatch):
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 600)
    await enforcing(harness, bundle=harness.store(protective_bundle()))
    released = threading.Event()
    monkeypatch.setattr(OnnxModel, "act", lambda *_: released.wait())
    monkeypatch.setattr("dbsched_agent.revisions.deadline.CHECKS", 60_000)
    harness.orders.engine.target.on_change()
    try:
        await asyncio.wait_for(harness.run(1), 60)
    finally:
        released.set()
    assert harness.status.fallback == "Late"


@pytest.mark.parametrize(
    ("answer", "fallback"),
    [({"share": float("nan")}, "Invalid"), ({"uncertainty": 2}, "Uncertain")],
)
async def test_a_fallback_shows_in_status_and_metrics(harness, monkeypatch, answer, fallback):
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 60)
    await enforcing(harness, bundle=harness.store(constant_bundle(**answer)))
    assert harness.status.fallback == fallback
    assert harness.metric("dbsched_fallback", reason=fallback) == 1


async def test_a_quiet_node_writes_its_status_once_in_three_windows(harness):
    await enforcing(harness)
    harness.statuses.clear()
    await harness.run(90)
    assert len(harness.statuses) == 3


async def test_a_node_obeys_at_once_and_confirms_when_asked_but_tells_of_an_off_switch(harness):
    await enforcing(harness)
    harness.statuses.clear()
    lowered = revision(mode="Shadow")
    harness.amend(stable=lowered, confirm_after_s=5)
    await harness.run(5)
    assert (harness.plan, harness.statuses) == (Plan(), [])
    await harness.run(1)
    assert {each.mode for each in harness.status.databases} == {"Shadow"}

    harness.amend(confirm_after_s=10)
    harness.set(stops=frozenset(["database.orders"]))
    await harness.run(1)
    assert harness.status.latches == ("database.orders",)


async def test_status_names_every_kind_of_problem_however_many_there_are(harness):
    for number in range(40):
        harness.add_pod("etl", WorkClass.BACKGROUND, 0, 0, f"etl-{number}")
        harness.sensor.problems[f"etl-{number}"] = Problem(
            reason="Many" if number < 39 else "One", message="x" * 9999
        )
    await enforcing(harness)
    assert {problem.reason for problem in harness.status.problems} == {"Many", "One"}
    assert len(harness.status.model_dump_json()) < 20_000


@pytest.mark.slow
async def test_ten_thousand_pods_come_and_go_and_leave_no_series_or_objects(harness, caplog):
    caplog.set_level("ERROR")

    async def churn(batches):
        for _ in range(batches):
            names = [f"etl-{harness.now_s}-{number}" for number in range(200)]
            for name in names:
                actor = replace(harness.etl, info=replace(harness.etl.info, uid=name, name=name))
                actor.tasks = [
                    replace(
                        harness.etl.tasks[0], tid=int(harness.now_s * 1000) + len(harness.actors)
                    )
                ]
                harness.actors[name] = actor
                harness.report.changes.append(Change(name, Knob.WEIGHT, name, "1", "2", "Share"))
            harness.sensor.problems[names[0]] = Problem(
                reason="CgroupNotFound", message="it is gone"
            )
            harness.set()
            await harness.run(2)
            assert harness.metric("dbsched_pod_enforced") == 201
            for name in names:
                del harness.actors[name]
        harness.sensor.problems.clear()
        harness.set()
        await harness.run(130)
        harness.statuses.clear()
        harness.events.clear()
        await harness.reporter.periods.read(0, 0, None)  # The disk is not on virtual time.
        gc.collect()
        return (
            len(harness.samples()),
            len(gc.get_objects()),
            len(harness.reporter.audit.recent(None)),
        )

    await enforcing(harness)
    series, objects, changes = await churn(1)
    after = await churn(50)
    assert (after[0], after[2]) == (series, changes)
    assert after[1] < objects + 500
