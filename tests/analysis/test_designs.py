import json
import math
import random

import numpy as np
import pytest
from scipy.special import ndtri

from dbsched_operator.analysis import looks
from dbsched_operator.analysis.estimates import Pairs
from dbsched_operator.analysis.measures import Ratio
from tests.analysis.canary import Canary, database, work


def rate(of):
    return lambda node, on, s: [database(work("oltp", 5000, 5000 * of(node, on, s)))]


@pytest.mark.parametrize(
    ("canaries", "controls", "design"),
    [(1, 0, "Switchback"), (3, 27, "Switchback"), (20, 2, "Switchback"), (8, 8, "Controls")],
)
def test_controls_take_enough_nodes_on_both_sides(canaries, controls, design):
    assert Canary(rate(lambda *_: 0.02), canaries, controls).status.design == design


def test_replicas_are_no_controls_for_a_primary():
    def report(node, on, elapsed_s):
        return [database(role="primary" if node == "canary-0" else "replica")]

    assert Canary(report, 10, 10).status.design == "Switchback"


@pytest.mark.parametrize(("canaries", "controls"), [(1, 0), (10, 10)])
def test_neither_a_busy_hour_nor_an_unlike_node_is_blamed_on_the_candidate(canaries, controls):
    def of(node, on, elapsed_s):
        return (0.04 if "canary" in node else 0.015) * (3 if elapsed_s >= 0 else 1)

    canary = Canary(rate(of), canaries, controls)
    assert canary.decide().verdict == "Passed"


def test_controls_find_harm_that_a_quiet_hour_would_hide():
    canary = Canary(rate(lambda node, on, s: 0.06 * (0.4 if s >= 0 else 1) * (1 + on)), 10, 10)
    assert canary.decide().verdict == "Failed"
    assert canary.status.design == "Controls"


def test_controls_that_drift_apart_give_way_to_a_switchback():
    def of(node, on, elapsed_s):
        return 0.03 * math.exp(random.Random(node).gauss(0, 1) * (elapsed_s >= 0))

    canary = Canary(rate(of), 8, 8, duration_s=400)
    assert canary.status.design == "Controls"
    assert (canary.decide().verdict, canary.status.design) == ("Passed", "Switchback")


@pytest.mark.slow
def test_status_grows_neither_with_the_nodes_nor_with_the_time():
    def size(nodes, seconds):
        noise = random.Random(1)
        report = rate(lambda *_: noise.uniform(0.01, 0.03))
        status = Canary(report, *nodes, duration_s=10**5).run(seconds)
        return len(json.dumps(status.wire()))

    assert size((160, 160), 100) < 1.25 * size((40, 40), 100) < 4000
    assert size((1, 0), 2000) < 1.1 * size((1, 0), 400) < 2000


def test_equal_pairs_give_the_paired_t_statistic():
    from scipy.stats import ttest_rel

    stable, candidate, pairs = [3, 9, 4, 7, 5], [5, 9, 8, 6, 9], Pairs()
    for before, after in zip(stable, candidate, strict=True):
        pairs.add(Ratio(before, 100), Ratio(after, 100), enough=10)
    estimate, expected = pairs.estimate(), ttest_rel(candidate, stable)
    assert estimate.effect / estimate.error == pytest.approx(expected.statistic)
    assert estimate.freedom == pytest.approx(expected.df)


@pytest.mark.parametrize(("first", "total"), [(looks.PASS_RISK, 0.05), (looks.FAIL_RISK, 0.02)])
def test_all_looks_together_keep_to_their_stated_risk(first, total):
    numbers = np.arange(30)
    evidence = looks.GROWTH**numbers
    steps = np.random.default_rng(1).normal(size=(50_000, 30)) * np.diff(evidence, prepend=0) ** 0.5
    errs = steps.cumsum(1) / evidence**0.5 > -ndtri(first * looks.DECAY**numbers)
    assert errs.any(1).mean() == pytest.approx(total, abs=0.003)
