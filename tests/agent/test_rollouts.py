"""The node's part in a rollout, on virtual time."""

import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

from dbsched_agent.actuate.report import Knob, OutsideWrite, Writer
from dbsched_agent.engines import Instance
from dbsched_api.bundle import builtin, digest_of
from dbsched_api.revision import Revision
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import MAX_WINDOWS
from dbsched_control.observation import MOVES
from dbsched_control.plan import Plan
from tests.agent.stage import EPOCH_S, kernel, policy, revision
from tests.control.bundles import allocating_bundle, constant_bundle, looping_bundle, raising_bundle

SLOW = [0.01] * 40 + [0.2] * 60


def orders_in(window):
    return next(each for each in window.databases if each.database == "orders")


def oltp_in(window):
    return next(each for each in orders_in(window).classes if each.work_class == "oltp")


async def test_a_candidate_in_shadow_decides_while_stable_stays_in_force(stage):
    stage.schedule(revision())
    await stage.run(20)
    before = stage.plan
    candidate = revision(etl={"floor": "25%"})
    stage.schedule(revision(), candidate, role="Shadow")
    await stage.run(30)
    assert stage.plan == before
    report = stage.status.shadow
    assert report.revision == stage.status.candidate_revision == candidate.revision
    assert report.ticks >= 20
    assert report.divergence > 0.05
    weight = int(before.weights["etl"].value)
    assert any(line.startswith(f"default/etl: weight {weight} -> ") for line in report.changes)


async def test_a_candidate_that_decides_the_same_does_not_diverge(stage):
    stage.schedule(revision(), revision(etl={"numaLocality": True}), role="Shadow")
    await stage.run(30)
    assert (stage.status.shadow.divergence, stage.status.shadow.changes) == (0, ())


async def test_a_canary_is_in_force_and_a_rollback_takes_one_tick(stage):
    stage.schedule(kernel(), revision())
    await stage.run(5)
    assert stage.plan.weights
    stage.schedule(kernel())
    await stage.run(1)
    assert stage.plan == Plan()
    assert (stage.status.observed_generation, stage.status.candidate_revision) == (2, None)


async def test_a_canary_on_one_database_writes_to_no_other(stage):
    only_orders = Revision.of(policy(etl={"mode": "Shadow"}), None).within(policy())
    stage.schedule(kernel(), only_orders)
    await stage.run(5)
    assert stage.plan.threads
    assert "etl" not in stage.plan.weights


async def test_promotion_moves_no_setting(stage):
    stage.schedule(kernel(), revision())
    await stage.run(20)
    before, engine = stage.plan, stage.orders.engine
    stage.schedule(revision())
    await stage.run(1)
    assert stage.plan == before
    assert not engine.closed


async def test_the_node_returns_to_stable_when_the_lease_runs_out(stage):
    stage.schedule(kernel(), revision(), lease_s=8)
    await stage.run(8)
    assert stage.plan.weights
    await stage.run(1)
    assert stage.plan == Plan()
    assert stage.reasons() == {"LeaseExpired"}


async def test_a_switchback_follows_its_schedule_and_leaves_out_the_settling_time(stage):
    switchback = Switchback(period_s=10, seed=3)
    stage.schedule(kernel(), revision(), switchback=switchback)
    await stage.run(3)
    for second in range(3, 101):
        await stage.run(1)
        assert bool(stage.plan.weights) == (switchback.arm_at(EPOCH_S + second) == "Candidate")
    windows = stage.windows
    assert [each.arm for each in windows] == [switchback.arm_at(each.start_s) for each in windows]
    for earlier, window in pairwise(windows):
        assert window.start_s == earlier.start_s + 10
        assert window.length_s == (10 if window.arm == earlier.arm else 8)
        assert oltp_in(window).operations == 100 * window.length_s
    assert not any(orders_in(window).tainted for window in windows[2:])


async def test_windows_count_by_the_stable_revisions_slo(stage):
    stage.schedule(revision(slo="50ms"), revision(slo="10s"))
    await stage.run(31)
    window = stage.windows[-1]
    assert (window.arm, window.revision) == ("Candidate", revision(slo="10s").revision)
    counts = oltp_in(window)
    assert (counts.operations, counts.over_slo, counts.source) == (1000, 10, "script")
    assert (counts.cpu_s, counts.wait_s) == pytest.approx((4, 3))


async def test_a_window_never_mixes_two_revisions(stage):
    stage.schedule(kernel())
    await stage.run(24)
    stage.schedule(kernel(), revision())
    await stage.run(7)
    assert [(each.arm, each.length_s) for each in stage.windows[1:]] == [
        ("Stable", 10),
        ("Candidate", 4),
    ]


async def test_windows_are_bounded_and_each_is_published_while_there_is_a_candidate(stage):
    stage.schedule(kernel(), revision())
    await stage.run(205)
    assert len(stage.status.windows) == MAX_WINDOWS
    latest = {status.windows[-1].start_s for status in stage.statuses if status.windows}
    assert latest == set(range(EPOCH_S, EPOCH_S + 200, 10))


def reset(stage):
    write = OutsideWrite("orders", Knob.WEIGHT, "cgroup", "1900", "1024", Writer.RESET)
    stage.report.outside_writes.append(write)


@pytest.mark.parametrize(
    ("taint", "upset"),
    [
        (
            "Failover",
            lambda stage: setattr(stage.orders, "instance", Instance("primary", started_at=1)),
        ),
        (
            "Restart",
            lambda stage: setattr(stage.orders, "instance", Instance("replica", started_at=2)),
        ),
        ("Restart", lambda stage: stage.change_pod(stage.orders, restarts=1)),
        ("Reset", reset),
    ],
)
async def test_an_upset_taints_only_that_database_and_only_for_a_while(stage, taint, upset):
    stage.orders.instance = Instance("replica", started_at=1)
    stage.schedule(revision())
    await stage.run(35)
    assert [orders_in(window).tainted for window in stage.windows] == ["WarmUp", "WarmUp", None]
    upset(stage)
    await stage.run(26)
    assert {
        (each.database, each.tainted) for each in stage.windows[3].databases if each.tainted
    } == {("orders", taint)}
    assert orders_in(stage.windows[-1]).tainted is None


async def test_restarts_and_failed_probes_are_counted_even_when_the_pod_cannot_be_measured(stage):
    stage.schedule(revision())
    await stage.run(22)
    stage.change_pod(stage.orders, ready=False)
    await stage.run(1)
    stage.change_pod(stage.orders, restarts=2, running=False)
    await stage.run(8)
    counts = orders_in(stage.windows[-1])
    assert (counts.failed_probes, counts.restarts) == (1, 2)


async def test_a_hung_latency_source_is_stale_and_an_idle_one_is_zero(stage):
    stage.schedule(revision())
    await stage.run(20)
    stage.orders.hung = True
    await stage.run(11)
    counts = oltp_in(stage.windows[-1])
    assert (counts.stale, counts.operations, counts.over_slo) == (True, None, None)
    assert stage.metric("dbsched_latency_p99_seconds") is None
    stage.orders.hung, stage.orders.durations_s = False, []
    await stage.run(20)
    counts = oltp_in(stage.windows[-1])
    assert (counts.stale, counts.operations, counts.over_slo) == (False, 0, 0)


async def test_a_stopped_database_says_so_in_its_windows(stage):
    stage.schedule(kernel(), revision())
    stage.set(latches=frozenset(["database.orders"]))
    await stage.run(21)
    assert orders_in(stage.windows[-1]).tainted == "Stopped"


async def test_gross_harm_is_abandoned_for_good_even_across_a_restart(stage):
    stage.schedule(kernel())
    await stage.run(50)
    stage.schedule(kernel(), revision())
    stage.orders.durations_s = SLOW
    await stage.run(32)
    assert stage.plan == Plan()
    assert stage.status.abandoned.trial == "first"
    assert "oltp in orders had 60% of its operations over the SLO" in stage.status.abandoned.message
    assert "CandidateAbandoned" in [event.reason for event in stage.events]
    stage.restart()
    await stage.run(5)
    assert (stage.plan, stage.status.abandoned.trial) == (Plan(), "first")
    stage.schedule(kernel(), revision(), trial="second")
    await stage.run(3)
    assert stage.plan.weights


async def test_starving_a_class_is_gross_harm_too(stage):
    stage.schedule(kernel())
    await stage.run(50)
    stage.schedule(kernel(), revision())
    stage.etl.tasks = [replace(stage.etl.tasks[0], usage=0.001)]
    await stage.run(32)
    assert "background in etl was starved 100% of the time" in stage.status.abandoned.message


@pytest.mark.parametrize("story", ["it was as bad before", "a short burst", "a restart"])
async def test_the_candidate_is_not_blamed_for(stage, story):
    healthy = stage.orders.durations_s
    stage.orders.durations_s = SLOW if story == "it was as bad before" else healthy
    stage.schedule(kernel())
    await stage.run(50)
    stage.schedule(kernel(), revision())
    stage.orders.durations_s = SLOW
    await stage.run(18)
    if story == "a short burst":
        stage.orders.durations_s = healthy
    elif story == "a restart":
        stage.change_pod(stage.orders, restarts=1)
    await stage.run(30)
    assert stage.status.abandoned is None


async def test_a_candidate_with_a_corrupt_bundle_is_abandoned(stage):
    stage.schedule(kernel(), revision(stage.store(b"not a bundle")))
    await stage.run(3)
    assert stage.plan == Plan()
    assert "corrupt" in stage.status.abandoned.message


async def test_a_candidate_waits_for_a_bundle_that_cannot_be_fetched_yet(stage):
    stage.schedule(kernel(), revision(constant_bundle()))
    await stage.run(3)
    assert (stage.plan, stage.status.abandoned) == (Plan(), None)
    assert stage.reasons() == {"ModelUnavailable"}


async def test_a_stored_bundle_that_is_repaired_is_taken_up(stage, monkeypatch):
    monkeypatch.setattr("dbsched_agent.models.RETRY_S", 0)
    good = constant_bundle()
    stage.bundles[digest_of(good)] = b"overwritten"
    stage.schedule(revision(good))
    await stage.run(2)
    assert stage.reasons() == {"ModelRefused"}
    stage.store(good)
    while stage.reasons():
        await asyncio.sleep(0.01)
        await stage.run(1)
    assert stage.board.scene.stable.model == digest_of(good)


@pytest.mark.parametrize("fault", ["corrupt", "other features", "another digest"])
async def test_a_refused_bundle_leaves_the_last_good_model_running(stage, fault):
    good = stage.store(constant_bundle())
    bad = {
        "corrupt": good[:-99],
        "other features": constant_bundle(features={"state": ["weather"]}),
        "another digest": constant_bundle(seed=1),
    }[fault]
    stage.bundles[digest_of(bad)] = constant_bundle(seed=2) if fault == "another digest" else bad
    stage.schedule(revision(good))
    await stage.run(3)
    stage.schedule(revision(bad))
    await stage.run(3)
    assert stage.reasons() == {"ModelRefused"}
    assert stage.board.scene.stable.model == digest_of(good)
    assert stage.status.stable_revision == revision(good).revision
    assert stage.plan.weights
    stage.schedule(revision(bad, mode="Shadow"))
    await stage.run(1)
    assert stage.plan == Plan(), "going to Shadow never waits for a model"


FAILING = {
    "NaN or infinity for share": constant_bundle(share=float("nan")),
    "NaN or infinity for move_scores": constant_bundle(move=[float("nan")] * len(MOVES)),
    "out of data bounds": raising_bundle(),
    "needs over 96 MiB": allocating_bundle(250e6, by="load"),
}


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("dbsched_agent.decider.DEADLINE_S", 60)


@pytest.mark.parametrize(
    ("cause", "role"), list(zip(FAILING, ["Shadow", "Canary"] * 2, strict=True))
)
async def test_a_candidate_whose_model_fails_is_abandoned_and_the_error_logged_once(
    stage, patient, caplog, cause, role
):
    stage.schedule(revision(), revision(stage.store(FAILING[cause])), role=role)
    await stage.run(6)
    assert cause in stage.status.abandoned.message
    assert [cause in each.message for each in caplog.records if each.levelname == "ERROR"] == [True]
    assert stage.plan.weights


async def test_a_candidate_that_never_answers_costs_the_stable_model_nothing(stage, patient):
    good, endless = stage.store(constant_bundle()), stage.store(looping_bundle(1e18, by="load"))
    stage.schedule(revision(good), revision(endless), role="Shadow")
    await stage.run(6)
    assert "s of CPU" in stage.status.abandoned.message
    assert not stage.metric("dbsched_fallback_ticks_total")


async def test_a_stable_model_that_fails_is_a_problem_until_it_is_replaced(stage, patient):
    stage.schedule(revision(stage.store(raising_bundle())))
    await stage.run(20)
    (problem,) = stage.status.problems
    assert (problem.reason, "out of data bounds" in problem.message) == ("ModelFailed", True)
    assert [event.reason for event in stage.events] == ["ModelFailed"]
    stage.schedule(revision())
    await stage.run(1)
    assert not stage.status.problems


def calm(stage):
    for actor in stage.actors.values():
        actor.tasks = [replace(task, usage=0.1, wait=0.0) for task in actor.tasks]
    stage.orders.durations_s = [0.001] * 100


def breach(stage):
    stage.orders.durations_s = SLOW


@pytest.mark.parametrize("state", [calm, breach])
@pytest.mark.parametrize(
    ("model", "undecided"),
    [(constant_bundle(uncertainty=2), 1), (constant_bundle(), 0), (builtin(), 0)],
    ids=["uncertain", "confident", "built in"],
)
async def test_reports_say_for_how_long_the_model_did_not_decide(
    stage, patient, state, model, undecided
):
    state(stage)
    stage.schedule(kernel(), revision(stage.store(model)), role="Shadow")
    await stage.run(15)
    assert stage.status.shadow.fallback_ticks == undecided * stage.status.shadow.ticks
    stage.schedule(kernel(), revision(model))
    await stage.run(16)
    window = stage.windows[-1]
    assert (window.arm, window.undecided_s) == ("Candidate", undecided * window.length_s)
