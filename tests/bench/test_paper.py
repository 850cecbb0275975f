"""The paper's evaluation: its baselines learn, its variants lack what they say, its truth holds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.paper import plots, tables
from bench.paper.allocation import PLAN, BudgetPolicy
from bench.paper.baselines import BASELINES
from bench.paper.baselines.baseline import Step
from bench.paper.coaching import explore, train_hdrl
from bench.paper.detectors import LESSONS, detector, scenes
from bench.paper.parts import ATTENTION, DAY_BINS, PARTS, Part, path_of
from bench.paper.play import STEADY, Scheduler, day
from bench.paper.variants import ABLATIONS, FLAT, Variant
from dbsched_control.controller import Controller
from dbsched_control.model.onnx import blank_observation
from dbsched_control.policies.hdrl import Hdrl
from dbsched_training.twin.simulator import Simulator
from tests.control.builders import BACKGROUND, OLTP, busy, snapshot, steady, strained_database

pytestmark = pytest.mark.slow

SHORT = STEADY.draw(0).model_copy(update={"duration_s": 41, "warm_up_s": 5})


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


@pytest.mark.parametrize(("variant", "whole"), [(Variant(), True), (ABLATIONS[FLAT], False)])
def test_flat_rl_sees_no_graph_no_classes_and_no_moves(variant, whole):
    simulator, policy = Simulator(SHORT), Hdrl(observer=variant.new_observer())
    simulator.tick()
    seen = policy.observe(Controller().sense(simulator.snapshot))
    parts = (np.diff(seen.edge_index, axis=0), seen.candidates, seen.node_rank, seen.move_mask[1:])
    assert [part.any() for part in parts] == [whole] * 4


@pytest.mark.full
def test_a_variant_trains_and_plays():
    flat = ABLATIONS[FLAT]
    scheduler, [(ticks, _)] = train_hdrl(1, flat.changes, flat.new_observer)
    assert ticks == 16 * 440
    late, untouched = (each.play(SHORT).late.sum() for each in (scheduler, Scheduler(None)))
    assert late < untouched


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
    assert pattern.period_s == 24 * 3600
    assert np.flatnonzero(np.array(pattern.levels) > 1).tolist() == list(range(9, 17))


def test_every_row_has_a_file_of_its_own_and_stands_beside_the_papers_figure(tmp_path):
    assert len({path_of(tmp_path, name) for name in PARTS}) == len(PARTS)
    assert {*tables.SCHEDULERS, *tables.ABLATIONS, *tables.DETECTION} <= PARTS.keys()
    keys = "p99_ms violations utilisation fairness adaptation_s precision recall f1 accuracy"
    scores = {key: [7.0, 7.0] for key in keys.split()} | {"late": [0.01] * DAY_BINS}
    parts = dict.fromkeys(PARTS, Part(scores=scores, curve=[(1, 0.1)]))
    parts[ATTENTION] = Part(scores={"Lock wait": [0.6, 0.4]})
    assert "| Flat RL | 7 ± 0 (125.7) | 7.0 ± 0.0 (74.2) | 7.0 ± 0.0 (31.6) |" in tables.lines(
        parts
    )
    assert "Lock wait" in plots.figure(parts)
