"""The node's part in a rollout, on virtual time."""

import asyncio
from dataclasses import replace
from errno import EROFS
from itertools import pairwise

import pytest

from dbsched_agent.actuators.report import Knob, OutsideWrite, Writer
from dbsched_agent.engines import Instance
from dbsched_agent.engines.report import Regression
from dbsched_api.bundle import builtin, digest_of
from dbsched_api.classes import WorkClass
from dbsched_api.revision import Revision
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import ESTIMATE, MAX_WINDOWS
from dbsched_control.model.answer import MOVES
from dbsched_control.plan import Plan
from tests.agent.harness import EPOCH_S, kernel, policy, revision
from tests.control.bundles import (
    allocating_bundle,
    constant_bundle,
    looping_bundle,
    protective_bundle,
    raising_bundle,
)

SLOW = [0.01] * 40 + [0.2] * 60


def orders_in(window):
    return next(each for each in window.databases if each.database == "orders")


def oltp_in(window):
    return next(each for each in orders_in(window).classes if each.work_class == "oltp")


async def test_a_candidate_in_shadow_decides_while_stable_stays_in_force(harness):
    harness.schedule(revision())
    await harness.run(20)
    before = harness.plan
    candidate = revision(etl={"floor": "25%"})
    harness.schedule(revision(), candidate, role="Shadow")
    await harness.run(30)
    assert harness.plan == before
    report = harness.status.shadow
    assert report.revision == harness.status.candidate_revision == candidate.revision
    assert report.ticks >= 20
    assert report.divergence > 0.05
    weight = int(before.weights["etl"].value)
    assert any(line.startswith(f"default/etl: weight {weight} -> ") for line in report.changes)


async def test_a_candidate_that_decides_the_same_does_not_diverge(harness):
    harness.schedule(revision(), revision(etl={"numaLocality": True}), role="Shadow")
    await harness.run(30)
    assert (harness.status.shadow.divergence, harness.status.shadow.changes) == (0, ())


async def test_a_canary_is_in_force_and_a_rollback_takes_one_tick(harness):
    harness.schedule(kernel(), revision())
    await harness.run(5)
    assert harness.plan.weights
    harness.schedule(kernel())
    await harness.run(1)
    assert harness.plan == Plan()
    assert (harness.status.observed_generation, harness.status.candidate_revision) == (2, None)


async def test_a_canary_on_one_database_writes_to_no_other(harness):
    only_orders = Revision.of(policy(etl={"mode": "Shadow"}), None).within(policy())
    harness.schedule(kernel(), only_orders)
    await harness.run(5)
    assert harness.plan.threads
    assert "etl" not in harness.plan.weights


async def test_promotion_moves_no_setting(harness):
    harness.schedule(kernel(), revision())
    await harness.run(20)
    before, engine = harness.plan, harness.orders.engine
    harness.schedule(revision())
    await harness.run(1)
    assert harness.plan == before
    assert not engine.closed


async def test_the_node_returns_to_stable_when_the_lease_runs_out(harness):
    harness.schedule(kernel(), revision(), lease_s=8)
    await harness.run(8)
    assert harness.plan.weights
    await harness.run(1)
    assert harness.plan == Plan()
    assert harness.reasons() == {"LeaseExpired"}


async def test_a_switchback_follows_its_schedule_and_leaves_out_the_settling_time(harness):
    switchback = Switchback(period_s=10, seed=3)
    harness.schedule(kernel(), revision(), switchback=switchback)
    await harness.run(3)
    for second in range(3, 101):
        await harness.run(1)
        assert bool(harness.plan.weights) == (switchback.arm_at(EPOCH_S + second) == "Candidate")
    windows = harness.windows
    assert [each.arm for each in windows] == [switchback.arm_at(each.start_s) for each in windows]
    for earlier, window in pairwise(windows):
        assert window.start_s == earlier.start_s + 10
        assert window.length_s == (10 if window.arm == earlier.arm else 8)
        assert oltp_in(window).operations == 100 * window.length_s
    assert not any(orders_in(window).tainted for window in windows[2:])


async def test_windows_count_by_the_stable_revisions_slo(harness):
    harness.schedule(revision(slo="50ms"), revision(slo="10s"))
    await harness.run(31)
    window = harness.windows[-1]
    assert (window.arm, window.revision) == ("Candidate", revision(slo="10s").revision)
    counts = oltp_in(window)
    assert (counts.operations, counts.over_slo, counts.source) == (1000, 10, "script")
    assert (counts.cpu_s, counts.wait_s) == pytest.approx((4, 3))


async def test_a_window_whose_counts_began_as_an_estimate_is_one(harness):
    harness.schedule(revision())
    harness.orders.source = ESTIMATE
    await harness.run(25)
    harness.orders.source = "ebpf"
    await harness.run(17)
    assert [oltp_in(window).source for window in harness.windows[-2:]] == [ESTIMATE, "ebpf"]


async def test_a_window_never_mixes_two_revisions(harness):
    harness.schedule(kernel())
    await harness.run(24)
    harness.schedule(kernel(), revision())
    await harness.run(7)
    assert [(each.arm, each.length_s) for each in harness.windows[1:]] == [
        ("Stable", 10),
        ("Candidate", 4),
    ]


async def test_windows_are_bounded_and_each_is_published_while_there_is_a_candidate(harness):
    harness.schedule(kernel(), revision())
    await harness.run(205)
    assert len(harness.status.windows) == MAX_WINDOWS
    latest = {status.windows[-1].start_s for status in harness.statuses if status.windows}
    assert latest == set(range(EPOCH_S, EPOCH_S + 200, 10))


def overwrite(harness, *writers):
    for writer in writers:
        write = OutsideWrite("orders", Knob.WEIGHT, "cgroup", "1900", "1024", writer)
        harness.report.outside_writes.append(write)


@pytest.mark.parametrize(("every_s", "tainted"), [(60, None), (5, None), (2, "Reset")])
async def test_reloads_of_systemd_spoil_no_window_unless_they_never_cease(
    harness, every_s, tainted
):
    harness.schedule(kernel(), revision())
    await harness.run(25)
    for _ in range(60 // every_s):
        overwrite(harness, Writer.RESET, Writer.RESET)
        await harness.run(every_s)
    assert {orders_in(window).tainted for window in harness.windows[-6:]} <= {None, tainted}
    assert orders_in(harness.windows[-1]).tainted == tainted


@pytest.mark.parametrize(
    ("cause", "upset"),
    [
        (
            "Failover",
            lambda harness: setattr(harness.orders, "instance", Instance("primary", started_at=1)),
        ),
        (
            "Restart",
            lambda harness: setattr(harness.orders, "instance", Instance("replica", started_at=2)),
        ),
        ("Restart", lambda harness: harness.change_pod(harness.orders, restarts=1)),
        ("Resize", lambda harness: overwrite(harness, Writer.RESIZE, Writer.RESET)),
        (
            "WriteRefused",
            lambda harness: harness.report.refuse("orders", Knob.WEIGHT, "", "", EROFS),
        ),
    ],
)
async def test_an_upset_discards_only_that_database_and_only_for_a_while(harness, cause, upset):
    harness.orders.instance = Instance("replica", started_at=1)
    harness.schedule(revision())
    await harness.run(35)
    assert [orders_in(window).tainted for window in harness.windows] == ["WarmUp", "WarmUp", None]
    upset(harness)
    await harness.run(26)
    assert {
        (each.database, each.tainted) for each in harness.windows[3].databases if each.tainted
    } == {("orders", cause)}
    assert orders_in(harness.windows[-1]).tainted is None


@pytest.mark.parametrize("on_trial_first", [True, False])
async def test_a_shape_that_turns_slow_with_a_new_role_is_not_the_canarys_doing(
    harness, on_trial_first
):
    orders, trial = harness.orders, (revision(), revision(etl={"floor": "25%"}))
    orders.instance, orders.durations_s = Instance("replica"), [0.01] * 95 + [0.2] * 5
    harness.schedule(*trial[: 1 + on_trial_first])
    await harness.run(5)
    orders.instance = Instance("primary")
    await harness.run(5)
    harness.schedule(*trial)
    await harness.run(5)
    orders.regressed["cold"] = Regression(0.01, 0.2)
    await harness.run(70)
    orders.regressed["cold, and slow to show"] = Regression(0.01, 0.2, age_s=65)
    await harness.run(2)
    assert harness.status.abandoned is None

    orders.regressed["bad plan"] = Regression(0.01, 0.2)
    await harness.run(2)
    assert "turned slow during the canary" in harness.status.abandoned.message


async def test_a_shape_that_turned_slow_before_the_canary_is_excused_though_it_shows_later(harness):
    orders = harness.orders
    orders.durations_s = [0.01] * 95 + [0.2] * 5
    harness.schedule(revision(), revision(etl={"floor": "25%"}))
    await harness.run(20)
    orders.regressed["earlier"] = Regression(0.01, 0.2, age_s=30)
    await harness.run(20)
    assert harness.status.abandoned is None

    orders.regressed["later"] = Regression(0.01, 0.2, age_s=15)
    await harness.run(2)
    assert "turned slow during the canary" in harness.status.abandoned.message


async def test_restarts_and_failed_probes_are_counted_even_when_the_pod_cannot_be_measured(harness):
    harness.schedule(revision())
    await harness.run(22)
    harness.change_pod(harness.orders, ready=False)
    await harness.run(1)
    harness.change_pod(harness.orders, restarts=2, running=False)
    await harness.run(8)
    counts = orders_in(harness.windows[-1])
    assert (counts.failed_probes, counts.restarts) == (1, 2)


async def test_a_hung_latency_source_is_stale_and_an_idle_one_is_zero(harness):
    harness.schedule(revision())
    await harness.run(20)
    harness.orders.hung = True
    await harness.run(11)
    counts = oltp_in(harness.windows[-1])
    assert (counts.stale, counts.operations, counts.over_slo) == (True, None, None)
    assert harness.metric("dbsched_latency_p99_seconds") is None
    harness.orders.hung, harness.orders.durations_s = False, []
    await harness.run(20)
    counts = oltp_in(harness.windows[-1])
    assert (counts.stale, counts.operations, counts.over_slo) == (False, 0, 0)


async def test_a_stopped_database_says_so_in_its_windows(harness):
    harness.schedule(kernel(), revision())
    harness.set(stops=frozenset(["database.orders"]))
    await harness.run(21)
    assert orders_in(harness.windows[-1]).tainted == "Stopped"


async def test_gross_harm_is_abandoned_for_good_even_across_a_restart(harness):
    harness.schedule(kernel())
    await harness.run(50)
    harness.schedule(kernel(), revision())
    harness.orders.durations_s = SLOW
    await harness.run(32)
    assert harness.plan == Plan()
    assert harness.status.abandoned.trial == "first"
    assert (
        "oltp in orders had 60% of its operations over the SLO" in harness.status.abandoned.message
    )
    assert "CandidateAbandoned" in [event.reason for event in harness.events]
    harness.restart()
    await harness.run(5)
    assert (harness.plan, harness.status.abandoned.trial) == (Plan(), "first")
    harness.schedule(kernel(), revision(), trial="second")
    await harness.run(3)
    assert harness.plan.weights


async def test_pods_that_starve_together_count_each_second_once(harness):
    pods = [harness.etl, harness.add_pod("etl", WorkClass.BACKGROUND, 1.0, 2.0, name="etl-2")]
    harness.schedule(kernel())
    await harness.run(22)
    for usage, seconds in ((0.001, 3), (1.0, 6)):
        for pod in pods:
            pod.tasks = [replace(pod.tasks[0], usage=usage)]
        await harness.run(seconds)
    (etl,) = (row for row in harness.windows[-1].databases if row.database == "etl")
    assert etl.classes[0].starved_s == 3


async def test_starving_a_class_is_gross_harm_too(harness):
    harness.schedule(kernel())
    await harness.run(50)
    harness.schedule(kernel(), revision())
    harness.etl.tasks = [replace(harness.etl.tasks[0], usage=0.001)]
    await harness.run(32)
    assert "background in etl was starved 100% of the time" in harness.status.abandoned.message


@pytest.mark.parametrize("story", ["it was as bad before", "a short burst", "a restart"])
async def test_the_candidate_is_not_blamed_for(harness, story):
    healthy = harness.orders.durations_s
    harness.orders.durations_s = SLOW if story == "it was as bad before" else healthy
    harness.schedule(kernel())
    await harness.run(50)
    harness.schedule(kernel(), revision())
    harness.orders.durations_s = SLOW
    await harness.run(18)
    if story == "a short burst":
        harness.orders.durations_s = healthy
    elif story == "a restart":
        harness.change_pod(harness.orders, restarts=1)
    await harness.run(30)
    assert harness.status.abandoned is None


async def test_a_candidate_with_a_corrupt_bundle_is_abandoned(harness):
    harness.schedule(kernel(), revision(harness.store(b"not a bundle")))
    await harness.run(3)
    assert harness.plan == Plan()
    assert "corrupt" in harness.status.abandoned.message


async def test_a_candidate_waits_for_a_bundle_that_cannot_be_fetched_yet(harness):
    harness.schedule(kernel(), revision(constant_bundle()))
    await harness.run(3)
    assert (harness.plan, harness.status.abandoned) == (Plan(), None)
    assert harness.reasons() == {"ModelUnavailable"}


async def test_a_stored_bundle_that_is_repaired_is_taken_up(harness, monkeypatch):
    monkeypatch.setattr("dbsched_agent.revisions.models.RETRY_S", 0)
    good = constant_bundle()
    harness.bundles[digest_of(good)] = b"overwritten"
    harness.schedule(revision(good))
    await harness.run(2)
    assert harness.reasons() == {"ModelRefused"}
    harness.store(good)
    while harness.reasons():
        await asyncio.sleep(0.01)
        await harness.run(1)
    assert harness.reporter.result.stable.model == digest_of(good)


@pytest.mark.parametrize(
    ("ending", "retried"), [("kill -KILL $$", True), (None, True), ("kill -SEGV $$", False)]
)
async def test_a_model_is_tried_again_if_its_process_is_lost_but_not_if_it_crashes(
    harness, monkeypatch, tmp_path, ending, retried
):
    monkeypatch.setattr("dbsched_agent.revisions.models.RETRY_S", 0.05)
    python, good = tmp_path / "python", harness.store(constant_bundle())
    if ending:
        python.write_text(f"#!/bin/sh\nulimit -c 0\n{ending}\n")
        python.chmod(0o700)
    with monkeypatch.context() as broken:
        broken.setattr("sys.executable", str(python))
        harness.schedule(revision(good))
        await harness.run(2)
        assert harness.reasons() == {"ModelUnavailable" if retried else "ModelRefused"}
    while retried and harness.reasons():
        await asyncio.sleep(0.01)
        await harness.run(1)
    assert (harness.reporter.result.stable.model == digest_of(good)) == retried


@pytest.mark.parametrize("fault", ["corrupt", "another digest"])
async def test_a_refused_bundle_leaves_the_last_good_model_running(harness, fault):
    good = harness.store(protective_bundle())
    bad = {
        "corrupt": good[:-99],
        "another digest": constant_bundle(seed=1),
    }[fault]
    harness.bundles[digest_of(bad)] = constant_bundle(seed=2) if fault == "another digest" else bad
    harness.schedule(revision(good))
    await harness.run(3)
    harness.schedule(revision(bad))
    await harness.run(3)
    assert harness.reasons() == {"ModelRefused"}
    assert harness.reporter.result.stable.model == digest_of(good)
    assert harness.status.stable_revision == revision(good).revision
    assert harness.plan.weights
    harness.schedule(revision(bad, mode="Shadow"))
    await harness.run(1)
    assert harness.plan == Plan(), "going to Shadow never waits for a model"


FAILING = {
    "NaN or infinity for group_actions": constant_bundle(share=float("nan")),
    "NaN or infinity for move_scores": constant_bundle(move=[float("nan")] * len(MOVES)),
    "out of data bounds": raising_bundle(),
    "needs over 96 MiB": allocating_bundle(250e6, by="load"),
}


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 60)


@pytest.mark.parametrize(
    ("cause", "role"), list(zip(FAILING, ["Shadow", "Canary"] * 2, strict=True))
)
async def test_a_candidate_whose_model_fails_is_abandoned_and_the_error_logged_once(
    harness, patient, caplog, cause, role
):
    harness.schedule(revision(), revision(harness.store(FAILING[cause])), role=role)
    await harness.run(6)
    assert cause in harness.status.abandoned.message
    assert [cause in each.message for each in caplog.records if each.levelname == "ERROR"] == [True]
    assert harness.plan.weights


async def test_a_candidate_that_never_answers_costs_the_stable_model_nothing(harness, patient):
    good, endless = harness.store(constant_bundle()), harness.store(looping_bundle(1e18, by="load"))
    harness.schedule(revision(good), revision(endless), role="Shadow")
    await harness.run(6)
    assert "s of CPU" in harness.status.abandoned.message
    assert not harness.metric("dbsched_fallback_ticks_total")


async def test_a_stable_model_that_fails_is_a_problem_until_it_is_replaced(harness, patient):
    harness.schedule(revision(harness.store(raising_bundle())))
    await harness.run(20)
    (problem,) = harness.status.problems
    assert (problem.reason, "out of data bounds" in problem.message) == ("ModelFailed", True)
    assert [event.reason for event in harness.events] == ["ModelFailed"]
    harness.schedule(revision())
    await harness.run(1)
    assert not harness.status.problems


def calm(harness):
    for actor in harness.actors.values():
        actor.tasks = [replace(task, usage=0.1, wait=0.0) for task in actor.tasks]
    harness.orders.durations_s = [0.001] * 100


def breach(harness):
    harness.orders.durations_s = SLOW


@pytest.mark.parametrize("state", [calm, breach])
@pytest.mark.parametrize(
    ("model", "undecided"),
    [(constant_bundle(uncertainty=2), 1), (constant_bundle(), 0), (builtin(), 0)],
    ids=["uncertain", "confident", "built in"],
)
async def test_reports_say_for_how_long_the_model_did_not_decide(
    harness, patient, state, model, undecided
):
    state(harness)
    harness.schedule(kernel(), revision(harness.store(model)), role="Shadow")
    await harness.run(15)
    assert harness.status.shadow.fallback_ticks == undecided * harness.status.shadow.ticks
    harness.schedule(kernel(), revision(model))
    await harness.run(16)
    window = harness.windows[-1]
    assert (window.arm, window.undecided_s) == ("Candidate", undecided * window.length_s)
