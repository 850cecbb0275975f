"""From the agent's switchbacks with the kernel alone to the report's sentence, on virtual time."""

import random
import time
from dataclasses import replace
from math import inf

import pytest

from dbsched_agent.inputs.last_stable import LastStable
from dbsched_agent.telemetry.live import node_state
from dbsched_api.gain import MeasureGain, read_turns
from dbsched_api.periods import read_periods
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.schedule import Switchback
from dbsched_cli.report import page
from dbsched_cli.report.effects import Measure, Switchbacks
from dbsched_cli.report.evidence import Evidence
from dbsched_cli.report.history import History
from dbsched_cli.report.sections import sections
from dbsched_control.plan import Plan
from tests.agent.harness import EPOCH_S, kernel, policy, revision
from tests.agent.test_reports import served

ASKED = MeasureGain(every="1h", duration="2m")


async def opt_in(harness, stable=None, candidate=None, **fields):
    """Ends as a switchback of six pairs is due."""
    harness.now_s = 3600 - 20
    harness.schedule(stable or revision(), candidate, **fields)
    harness.set(spec=harness.inputs().spec.model_copy(update={"measure_gain": ASKED}))
    await harness.run(20)


async def play(harness, seconds, late_alone=10):
    """The load drifts by more than Enforce changes. Gives the seconds left to the kernel."""
    alone, chance = 0, random.Random(0)
    for second in range(seconds):
        await harness.run(1)
        unprotected = harness.plan == Plan()
        late = 2 + second // 20 * 3 + chance.randint(0, 2) + late_alone * unprotected
        harness.orders.durations_s = [0.11] * late + [0.01] * (200 - late)
        alone += unprotected
    return alone


async def reported(harness, since_s=0, **spec):
    switchbacks = Switchbacks()
    switchbacks.add_node(read_turns(await served(harness, "/turns")))
    head = {"apiVersion": "dbsched.io/v1alpha1", "kind": "SchedulingPolicy"}
    own = SchedulingPolicy(
        **head,
        metadata={"name": "p"},
        spec=policy().model_copy(update=spec),
        status={"stableRevision": revision().revision},
    )
    evidence = Evidence(since_s, EPOCH_S + harness.now_s, [own], History("a test", 60))
    evidence = replace(evidence, switchbacks=switchbacks)
    made = sections(evidence)
    orders = next(each for each in made if each.database == "orders")
    assert "no gain of its own" in next(each.gain for each in made if each.database == "etl")
    assert orders.gain in page.render(evidence, made).replace("&#39;", "'")
    return orders


def assert_true_gain(section):
    found = {each.measure: each for each in section.effects if each.work_class == "oltp"}
    for measure, truth in {Measure.LATE: -0.05, Measure.LATENCY: -0.005}.items():
        assert 1.5 * truth < found[measure].low < truth < found[measure].high < truth / 2


async def test_without_the_opt_in_nothing_is_measured_and_the_report_says_how(harness):
    harness.schedule(revision())
    await harness.run(5)
    assert await play(harness, 60) == 0
    assert "not been measured. With measureGain: {}" in (await reported(harness)).gain


async def test_the_opt_in_takes_turns_for_its_duration_and_finds_the_true_gain(harness):
    await opt_in(harness)
    assert harness.plan != Plan()
    assert await play(harness, 200) == 60
    assert {each.candidate_revision for each in harness.statuses} == {None}
    assert {each.mode for status in harness.statuses for each in status.databases} == {"Enforce"}
    section = await reported(harness)
    assert_true_gain(section)
    when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(EPOCH_S + 3600))
    assert f"in 6 pairs of windows from {when}" in section.gain
    assert "no clear change" not in section.gain


async def test_periods_tell_the_kernels_turns_from_those_under_enforce(harness):
    await opt_in(harness)
    await play(harness, 200)
    periods = read_periods(await harness.reporter.periods.read(0, inf, "default/orders"))
    during = [each for each in periods if 0 < each.end_s - EPOCH_S - 3600 <= 125]
    assert {(each.enforced, each.kernels_turn) for each in during} == {(True, False), (False, True)}
    assert not any(each.kernels_turn for each in periods if each not in during)


async def test_no_gain_is_claimed_where_there_is_none(harness):
    await opt_in(harness)
    await play(harness, 130, late_alone=0)
    assert (await reported(harness)).gain.count("no clear change") == 2


async def test_a_first_canary_measures_it_and_is_remembered(harness):
    harness.schedule(kernel(), revision(), switchback=Switchback(period_s=10, seed=3))
    await play(harness, 170)
    harness.schedule(revision())
    await harness.run(30)
    harness.restart()
    assert_true_gain(await reported(harness, since_s=EPOCH_S + 190))


async def test_a_canary_of_two_revisions_is_no_measure_of_the_gain(harness):
    harness.schedule(revision(), revision(slo="40ms"), switchback=Switchback(period_s=10, seed=3))
    await play(harness, 60)
    assert not read_turns(await served(harness, "/turns"))


@pytest.mark.parametrize("why", ["rollout", "stop"])
async def test_it_gives_way_at_once(harness, why):
    await opt_in(harness)
    while harness.plan != Plan():
        await harness.run(1)
    [*_, pod] = node_state("node", harness.reporter.result).pods
    assert pod.hands_off.startswith("measureGain leaves it")
    if why == "stop":
        harness.set(stops=frozenset(["database.other"]))
    else:
        harness.schedule(revision(), revision(slo="40ms"), role="Shadow")
        harness.set(spec=harness.inputs().spec.model_copy(update={"measure_gain": ASKED}))
    assert await play(harness, 60) == 0


async def test_gross_harm_under_the_kernel_ends_it_for_good(harness):
    await opt_in(harness)
    assert await play(harness, 70, late_alone=150) <= 31
    assert "CandidateAbandoned" in {each.reason for each in harness.events}
    harness.restart()
    await harness.run(3)
    assert await play(harness, 50) == 0
    assert "cannot show it" in (await reported(harness, measure_gain=ASKED)).gain


async def test_an_agent_that_restarts_without_the_api_server_does_not_measure(harness):
    await opt_in(harness)
    LastStable(harness.state).remember(harness.inputs())
    assert LastStable(harness.state).remembered.spec.measure_gain is None
