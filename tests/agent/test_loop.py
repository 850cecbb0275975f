"""Modes, off switches, faults and the fast path, on virtual time."""

import asyncio
import gc
import threading
from dataclasses import replace

import pytest

from dbsched_agent.actuate.report import Change, Knob, OutsideWrite, Writer
from dbsched_agent.node.discovery import Problem
from dbsched_agent.views.live import node_state
from dbsched_api import labels
from dbsched_api.classes import WorkClass
from dbsched_api.database import Mode
from dbsched_control.model import OnnxModel
from dbsched_control.plan import Plan, Reason, Rung
from dbsched_control.snapshot import Sight, Tier
from tests.agent.stage import Stage, revision
from tests.control.bundles import constant_bundle


async def enforcing(stage, **arguments):
    stage.schedule(revision(**arguments))
    await stage.run(4)
    assert stage.plan.weights.keys() == {"orders", "etl"}
    assert stage.plan.threads[stage.report_task.tid].rung < Rung.NORMAL


def shown(stage):
    return {pod.database: pod for pod in node_state("node", stage.board.scene).pods}


async def test_shadow_writes_nothing_and_says_what_it_would(stage):
    stage.schedule(revision(mode="Shadow"))
    for _ in range(31):
        await stage.run(1)
        assert stage.plan == Plan()
    assert stage.status.shadow.divergence > 0.1
    assert any(
        line.startswith("default/etl: weight 1024 -> ") for line in stage.status.shadow.changes
    )
    assert {setting.knob for setting in shown(stage)["orders"].settings} == {"weight", "thread"}
    assert stage.orders.engine.demoted == ()


async def test_a_shadow_entry_is_untouched_beside_an_enforced_one_and_still_previewed(stage):
    stage.schedule(revision(etl={"mode": "Shadow"}))
    await stage.run(4)
    assert stage.plan.threads
    assert "etl" not in {*stage.plan.weights, *stage.plan.quotas}
    assert (shown(stage)["etl"].enforced, shown(stage)["etl"].settings[0].knob) == (False, "weight")
    assert {each.name: each.mode for each in stage.status.databases} == {
        "orders": Mode.ENFORCE,
        "etl": Mode.SHADOW,
    }


async def capping(stage):
    stage.orders.tier, stage.orders.durations_s = Tier.GUARANTEED, [0.2] * 100
    stage.schedule(revision())
    await stage.run(8)
    assert "etl" in stage.plan.quotas


async def test_a_capped_pods_owner_is_told_once_when_the_cap_comes_and_when_it_goes(stage):
    await capping(stage)
    await stage.run(140)
    told = [each for each in stage.events if each.pod == stage.etl.info]
    assert [each.reason for each in told] == ["Capped", "CapLifted"]
    assert "the SLO of orders" in told[0].message


@pytest.mark.parametrize("written", [True, False])
async def test_a_cap_is_shown_as_in_force_only_if_it_was_written(stage, written):
    stage.refused = set() if written else {"quota"}
    await capping(stage)
    assert ("quota" in {setting.knob for setting in shown(stage)["etl"].settings}) is written
    assert ("Capped" in {event.reason for event in stage.events}) is written


async def test_a_shadow_only_agent_never_opens_the_actuator(tmp_path, monkeypatch):
    stage = Stage(tmp_path, monkeypatch, writes=False)
    monkeypatch.setattr("dbsched_agent.enforcer.Actuator", None)
    stage.schedule(revision(), revision(slo="40ms"))
    await stage.run(12)
    assert {each.mode for each in stage.status.databases} == {Mode.SHADOW}
    assert [window.arm for window in stage.windows] == ["Stable"]


OFF = {labels.OFF: "true"}
SWITCHES = {
    "Disabled": lambda stage, on: stage.schedule(revision(mode="Disabled" if on else "Enforce")),
    "the node's annotation": lambda stage, on: stage.set(node_off=on),
    "stop": lambda stage, on: stage.set(latches=frozenset(["fleet"] if on else [])),
    "restore": lambda stage, on: stage.state.latch.touch() if on else stage.state.latch.unlink(),
    "no schedule": lambda stage, on: stage.set(spec=None) if on else stage.schedule(revision()),
}


@pytest.mark.parametrize("switch", SWITCHES)
async def test_an_off_switch_restores_and_disconnects_at_the_next_tick_until_cleared(stage, switch):
    await enforcing(stage)
    SWITCHES[switch](stage, True)
    await stage.run(1)
    assert stage.plan == Plan()
    assert stage.orders.engine.closed
    await stage.run(30)
    assert stage.plan == Plan()
    SWITCHES[switch](stage, False)
    await stage.run(3)
    assert stage.plan.weights


@pytest.mark.parametrize("by_annotation", [True, False])
async def test_a_switch_for_one_database_leaves_the_others_enforced(stage, by_annotation):
    await enforcing(stage)
    if by_annotation:
        stage.change_pod(stage.etl, annotations=OFF)
    else:
        stage.set(latches=frozenset(["database.etl"]))
    await stage.run(1)
    assert "etl" not in stage.plan.weights
    assert stage.plan.threads
    assert list(node_state("node", stage.board.scene).spared) == ["default/etl"]
    assert {each.name: each.mode for each in stage.status.databases}["etl"] is Mode.DISABLED


async def test_a_lock_holder_is_lifted_between_ticks(stage):
    await enforcing(stage)
    holder = stage.report_task.tid
    assert stage.orders.engine.demoted == (holder,)
    stage.orders.tasks[0].blocked_by = (holder,)
    stage.orders.engine.target.on_change()
    assert stage.loop.stirred.is_set()
    await stage.loop.react(stage.now_s)
    assert stage.plan.threads[holder].rung >= Rung.NORMAL
    assert stage.plan.threads[holder].reason is Reason.LEND
    assert stage.orders.engine.demoted == (holder,), "it must still be watched, to see it let go"


@pytest.mark.parametrize("cause", ["terminating", "out of sight"])
async def test_demotions_are_lifted_between_ticks(stage, cause):
    await enforcing(stage)
    if cause == "terminating":
        stage.change_pod(stage.orders, terminating=True)
    else:
        stage.orders.sight = Sight.BLIND
    stage.loop.stir()
    await stage.loop.react(stage.now_s)
    assert not stage.plan.threads
    assert stage.orders.engine.demoted == ()


async def test_nothing_stirs_the_loop_while_nothing_is_demoted(stage):
    stage.schedule(revision(mode="Shadow"))
    await stage.run(3)
    stage.loop.stir("orders")
    assert not stage.loop.stirred.is_set()


async def test_an_engine_that_raises_costs_only_its_own_pod_its_sight(stage, caplog):
    await enforcing(stage)
    stage.etl.broken = True
    await stage.run(2)
    assert [(each.reason, each.pod) for each in stage.status.problems] == [
        ("EngineFailed", "default/etl")
    ]
    assert stage.plan.weights.keys() == {"orders", "etl"}
    assert stage.plan.threads
    assert "vault" not in caplog.text + stage.status.model_dump_json()
    stage.etl.broken = False
    await stage.run(32)
    assert not stage.status.problems


async def test_no_connection_is_kept_to_a_pod_whose_cgroup_is_gone(stage):
    await enforcing(stage)
    stage.sensor.problems["orders"] = Problem("CgroupNotFound", "it is gone")
    await stage.run(2)
    assert stage.orders.engine.closed
    assert [(event.reason, event.pod.name) for event in stage.events] == [
        ("CgroupNotFound", "orders")
    ]


async def test_a_new_address_gets_a_new_connection_and_a_new_label_does_not(stage):
    await enforcing(stage)
    first = stage.orders.engine
    stage.change_pod(stage.orders, labels={"app": "orders", "role": "primary"})
    await stage.run(1)
    assert not first.closed
    stage.change_pod(stage.orders, ip="127.0.0.2")
    await stage.run(1)
    assert first.closed
    assert stage.orders.engine.target.host == "127.0.0.2"


async def test_a_tick_that_raises_restores_everything_and_the_agent_recovers(stage):
    await enforcing(stage)
    stage.sensor.failing = True
    await stage.run(1)
    assert stage.plan == Plan()
    await stage.run(1)
    assert not stage.board.ready
    assert [problem.reason for problem in stage.status.problems] == ["TickFailed"]
    stage.sensor.failing, stage.board.failures = False, 0
    await stage.run(12)
    assert stage.board.ready
    assert stage.plan.weights


async def test_a_persons_write_is_announced_once_and_the_pod_is_left_alone(stage):
    await enforcing(stage)
    write = OutsideWrite("etl", Knob.WEIGHT, "cgroup", "102", "4000", Writer.PERSON)
    stage.report.outside_writes.append(write)
    stage.held.add("etl")
    await stage.run(5)
    assert "etl" not in stage.plan.weights
    (event,) = stage.events
    assert (event.reason, event.pod.name) == ("OutsideWrite", "etl")
    assert "from 102 to 4000" in event.message


async def test_nothing_is_reported_as_enforced_while_the_journal_cannot_be_written(stage):
    await enforcing(stage)
    for _ in range(3):
        stage.report.journal_fault = "the disk is full"
        await stage.run(1)
    assert [problem.reason for problem in stage.status.problems] == ["JournalFault"]
    assert {each.mode for each in stage.status.databases} == {Mode.SHADOW}
    assert stage.metric("dbsched_pod_enforced") == 0
    await stage.run(13)
    assert stage.plan.weights


async def test_a_late_model_is_set_aside_until_it_answers_again(stage, monkeypatch):
    monkeypatch.setattr("dbsched_agent.decider.DEADLINE_S", 60)
    await enforcing(stage, bundle=stage.store(constant_bundle()))
    act, released = OnnxModel.act, threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(OnnxModel, "act", lambda *arguments: released.wait() and act(*arguments))
        patch.setattr("dbsched_agent.decider.DEADLINE_S", 0.01)
        try:
            await stage.run(3)
        finally:
            released.set()
    assert stage.status.fallback == "Late"
    assert stage.metric("dbsched_fallback_ticks_total", reason="Late") == 3
    assert stage.plan.weights, "rules decides in its place"
    while stage.metric("dbsched_fallback", reason="Late"):
        await asyncio.sleep(0.01)
        await stage.run(1)
    await stage.run(11)
    assert stage.status.fallback is None


async def test_a_slow_model_is_not_waited_for_while_a_lock_holder_may_be(stage, monkeypatch):
    monkeypatch.setattr("dbsched_agent.decider.DEADLINE_S", 600)
    await enforcing(stage, bundle=stage.store(constant_bundle()))
    released = threading.Event()
    monkeypatch.setattr(OnnxModel, "act", lambda *_: released.wait())
    monkeypatch.setattr("dbsched_agent.decider.GLANCES", 60_000)
    stage.orders.engine.target.on_change()
    try:
        await asyncio.wait_for(stage.run(1), 60)
    finally:
        released.set()
    assert stage.status.fallback == "Late"


@pytest.mark.parametrize(
    ("answer", "fallback"),
    [({"share": float("nan")}, "Invalid"), ({"uncertainty": 2}, "Uncertain")],
)
async def test_a_fallback_shows_in_status_and_metrics(stage, monkeypatch, answer, fallback):
    monkeypatch.setattr("dbsched_agent.decider.DEADLINE_S", 60)
    await enforcing(stage, bundle=stage.store(constant_bundle(**answer)))
    assert stage.status.fallback == fallback
    assert stage.metric("dbsched_fallback", reason=fallback) == 1


async def test_a_quiet_node_writes_its_status_once_in_three_windows(stage):
    await enforcing(stage)
    stage.statuses.clear()
    await stage.run(90)
    assert len(stage.statuses) == 3


async def test_status_names_every_kind_of_problem_however_many_there_are(stage):
    for number in range(40):
        stage.add_pod("etl", WorkClass.BACKGROUND, 0, 0, f"etl-{number}")
        stage.sensor.problems[f"etl-{number}"] = Problem(
            "Many" if number < 39 else "One", "x" * 9999
        )
    await enforcing(stage)
    assert {problem.reason for problem in stage.status.problems} == {"Many", "One"}
    assert len(stage.status.model_dump_json()) < 20_000


@pytest.mark.slow
async def test_ten_thousand_pods_come_and_go_and_leave_no_series_or_objects(stage, caplog):
    caplog.set_level("ERROR")

    async def churn(batches):
        for _ in range(batches):
            names = [f"etl-{stage.now_s}-{number}" for number in range(200)]
            for name in names:
                actor = replace(stage.etl, info=replace(stage.etl.info, uid=name, name=name))
                actor.tasks = [
                    replace(stage.etl.tasks[0], tid=int(stage.now_s * 1000) + len(stage.actors))
                ]
                stage.actors[name] = actor
                stage.report.changes.append(Change(name, Knob.WEIGHT, name, "1", "2", "Share"))
            stage.sensor.problems[names[0]] = Problem("CgroupNotFound", "it is gone")
            stage.set()
            await stage.run(2)
            assert stage.metric("dbsched_pod_enforced") == 201
            for name in names:
                del stage.actors[name]
        stage.sensor.problems.clear()
        stage.set()
        await stage.run(130)
        stage.statuses.clear()
        stage.events.clear()
        gc.collect()
        return len(stage.samples()), len(gc.get_objects()), len(stage.board.audit.recent(None))

    await enforcing(stage)
    series, objects, changes = await churn(1)
    after = await churn(50)
    assert (after[0], after[2]) == (series, changes)
    assert after[1] < objects + 500
