"""The paper's evaluation: its baselines learn, its variants lack what they say, its truth holds."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from bench.paper import coaching, plots, tables
from bench.paper.allocation import PLAN, BudgetPolicy
from bench.paper.baselines import BASELINES
from bench.paper.baselines.baseline import ARMS, Step
from bench.paper.coaching import explore
from bench.paper.detectors import LESSONS, detector, scenes
from bench.paper.flat import FlatTeacher
from bench.paper.parts import ATTENTION, DAY_BINS, PARTS, Part, path_of
from bench.paper.play import STEADY, Scheduler, day, recovery_s
from bench.paper.variants import ABLATIONS, FLAT, HDRL, Variant
from bench.twin import foresight
from dbsched_control.controller import Controller
from dbsched_control.model.answer import SHARE
from dbsched_control.model.onnx import blank_observation
from dbsched_control.policies.rules import Rules
from dbsched_control.shares import apportion
from dbsched_training.acting import Lever, levers
from dbsched_training.batch import Batch
from dbsched_training.networks.sub_controllers import influence
from dbsched_training.teacher import Teacher
from dbsched_training.twin.run import run
from dbsched_training.twin.simulator import Simulator
from tests.control.builders import BACKGROUND, OLTP, busy, snapshot, steady, strained_database

pytestmark = pytest.mark.slow

SHORT = STEADY.draw(0).model_copy(update={"duration_s": 41, "warm_up_s": 5})


@pytest.fixture(autouse=True)
def one_thread():
    """As in the benchmark. On a busy machine, more threads only wait for each other."""
    torch.set_num_threads(1)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_learns_which_class_to_favour(name):
    torch.manual_seed(0)
    baseline, blank = BASELINES[name](), blank_observation(2, 3)
    seen = [replace(blank, state=blank.state + 0.5)]
    for _ in range(12):
        tilts = [baseline.choose(seen) for _ in range(64)]
        baseline.learn([Step(seen, tilt, float(tilt[2]), float(tilt[2]), None) for tilt in tilts])
    assert baseline.eval().choose(seen)[2] > 0.5


def test_a_baseline_is_rewarded_against_episodes_with_the_same_arrivals():
    torch.manual_seed(0)
    rewards = np.reshape([step.reward for step in explore(BASELINES["CDBTune"](), SHORT)], (4, 4))
    assert rewards.any()
    assert rewards.sum(0) == pytest.approx(0)


def test_a_plan_divides_the_cpu_between_the_classes_that_are_present():
    state = snapshot(strained_database(), busy("etl", BACKGROUND, 2))
    planned = steady(Controller(), state, 5, BudgetPolicy()).classes[OLTP].budget
    assert planned == pytest.approx(PLAN[0] / (PLAN[0] + PLAN[3]))
    tilted = (
        steady(Controller(), state, 9, BudgetPolicy(lambda _: np.array([-1.0, 0, 0, 1])))
        .classes[OLTP]
        .budget
    )
    assert tilted == pytest.approx(0.175 / 0.375)


def test_a_baseline_is_scored_with_what_it_learned(monkeypatch):
    monkeypatch.setattr(
        coaching, "explore", lambda *_: [Step([], ARMS[3].numpy(), 1.0, 1.0, None)] * 9
    )
    [(_, scheduler)] = coaching.train_baseline(1, BASELINES["Thompson sampling"])
    policy = scheduler.new_policy()
    policy.allocate(moments()[0])
    assert policy.tilts[0].tolist() == ARMS[3].tolist()


@cache
def moments():
    """The signals of each tick under `rules`."""
    simulator, controller, seen = Simulator(SHORT), Controller(), []
    while not simulator.finished:
        simulator.tick()
        seen.append(controller.sense(simulator.snapshot))
        simulator.apply(controller.decide(seen[-1], Rules().allocate(seen[-1])).plan)
    return seen


def wanted(variant, teacher, signals):
    policy = variant.new_policy()
    return policy.wanted(signals, teacher.act(policy.observe(signals)))


@pytest.mark.parametrize(("variant", "whole"), [(Variant(), True), (ABLATIONS[FLAT], False)])
def test_flat_rl_sees_no_graph_and_no_moves(variant, whole):
    seen = variant.new_policy().observe(moments()[0])
    parts = (np.diff(seen.edge_index, axis=0), seen.candidates, seen.move_mask[1:])
    assert [part.any() for part in parts] == [whole] * 3


def test_with_no_hierarchy_the_shares_carry_the_teachers_whole_division():
    signals = moments()[20]
    gains = np.exp(Teacher().log_gains(Variant().new_policy().observe(signals)))
    flat = wanted(ABLATIONS["No hierarchy"], FlatTeacher(), signals)
    claims = (gains * signals.stats.entitlements).tolist()
    assert gains.max() > 2
    assert flat.budgets == pytest.approx(apportion(1, claims, signals.floors.by_class), abs=0.01)


def test_with_no_hierarchy_every_share_is_explored_and_learned():
    policy = ABLATIONS["No hierarchy"].new_policy()
    seen = policy.observe(moments()[0])
    assert np.bincount(seen.group_rank).max() == 1
    assert Lever.SHARES in levers(seen)
    assert Lever.MOVE not in levers(seen)
    assert influence(Batch.of([seen])).groups[:, SHARE].all()


def test_with_no_learned_order_only_the_order_is_that_of_rules():
    signals = next(each for each in moments() if Rules().allocate(each).rankings)
    whole = wanted(Variant(), Teacher(), signals)
    lacking = wanted(ABLATIONS["No learned order"], Teacher(), signals)
    assert lacking.rankings == Rules().allocate(signals).rankings != whole.rankings
    assert lacking.budgets == whole.budgets


def test_flat_rl_trains_one_sub_controller_and_keeps_its_imitation(tmp_path, monkeypatch):
    tiny = {"scenarios": 1, "imitation_updates": 30, "batch": 32, "sac_updates": 3}
    monkeypatch.setattr(coaching, "CONFIG", coaching.CONFIG.changed(tiny))
    _, (_, scheduler) = coaching.train_hdrl(1, ABLATIONS[FLAT], tmp_path)
    late, untouched = (each.play(SHORT).late.sum() for each in (scheduler, Scheduler(None)))
    assert late < untouched

    head = scheduler.new_policy.args[0].networks.subs.groups
    answers = head(torch.randn(1, head.first.in_features).expand(4, -1), torch.arange(4))
    assert answers.abs().max() > 0.01
    assert torch.allclose(answers, answers[0], atol=1e-4)

    monkeypatch.setattr(coaching, "Trainer", None)
    assert coaching.train_hdrl(1, replace(ABLATIONS[FLAT], fine_tunes=False), tmp_path)


def test_scheduling_matters_in_the_steady_scenario_and_so_does_knowing_the_future():
    scenarios = [STEADY.draw(seed).model_copy(update={"duration_s": 50}) for seed in range(3)]
    kernel, rules, knowing = (
        sum(play(each).weighted_violation_rate for each in scenarios)
        for play in (
            partial(run, scheduler="kernel"),
            partial(run, scheduler="rules"),
            foresight.play,
        )
    )
    assert kernel > 2 * rules
    assert 0.9 * rules > knowing > 0


def test_reported_edges_are_true_and_a_tree_finds_more_of_them_than_chance():
    solved = scenes(0)
    truth = np.concatenate([each.truth for each in solved])
    reported = np.concatenate([each.reported for each in solved])
    found = np.concatenate([detector("Decision tree", LESSONS[:4])(each.scene) for each in solved])
    assert reported.any()
    assert truth[reported].all()
    assert truth[found].mean() > 5 * truth.mean()


def test_the_day_peaks_from_nine_to_five():
    pattern = day().pods[0].workloads[0].pattern
    assert pattern.period_s == day().duration_s
    assert np.flatnonzero(np.array(pattern.levels) > 1).tolist() == list(range(9, 17))


def test_every_row_has_a_file_of_its_own_and_stands_beside_the_papers_figure(tmp_path):
    assert len({path_of(tmp_path, name) for name in PARTS}) == len(PARTS)
    assert {*tables.SCHEDULERS, *tables.ABLATIONS, *tables.DETECTION} <= PARTS.keys()
    keys = "p99_ms violations utilisation fairness adaptation_s precision recall f1 accuracy"
    scores = {key: [7.0, 7.0] for key in keys.split()} | {"late": [0.01] * DAY_BINS}
    parts = dict.fromkeys(PARTS, Part(scores=scores, curve=[(1, 0.1)]))
    parts[ATTENTION] = Part(scores={"Lock wait": [0.6, 0.4]})
    parts[HDRL] = Part(scores=scores | {"violations": [2.0, 4.0]}, curve=[(1, 0.1)])
    parts[FLAT] = Part(scores=scores | {"violations": [3.0, 6.0]}, curve=[(1, 0.1)])
    papers = "| Flat RL | 7 ± 0 (125.7) | 7.0 ± 0.0 (74.2) | 7.0 ± 0.0 (31.6) |"
    assert f"{papers} 4.50 ± 19.06 | +50% ± 0% |" in tables.lines(parts)
    assert "Lock wait" in plots.figure(parts)


@pytest.mark.parametrize(
    ("late", "expected"), [([0] * 12, 0), ([0] * 4 + [1, 1] + [0] * 6, 2), ([0] * 4 + [1] * 8, 4)]
)
def test_recovery_runs_from_a_shift_until_oltp_stays_within_its_slo(late, expected):
    assert recovery_s(np.array(late)) == expected
