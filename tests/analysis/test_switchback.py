import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtri

from dbsched_api.analysis import AnalysisStatus
from dbsched_api.measures import Ratio
from dbsched_operator.analysis import sequential_test
from dbsched_operator.analysis.state import Pairs
from tests.analysis.canary import Canary, database, work


def rate(of):
    return lambda node, on, s: [database(work("oltp", 5000, 5000 * of(node, on, s)))]


@pytest.mark.parametrize("canaries", [1, 10])
def test_neither_a_busy_hour_nor_an_unlike_node_is_blamed_on_the_candidate(canaries):
    def of(node, on, elapsed_s):
        return (0.04 if node == "canary-0" else 0.015) * (3 if elapsed_s >= 0 else 1)

    canary = Canary(rate(of), canaries)
    assert canary.decide().verdict == "Passed"


def test_a_quiet_hour_does_not_hide_harm():
    canary = Canary(rate(lambda node, on, s: 0.06 * (0.4 if s >= 0 else 1) * (1 + on)), 10)
    assert canary.decide().verdict == "Failed"


def test_nodes_that_drift_apart_do_not_hold_a_rollout():
    def of(node, on, elapsed_s):
        return 0.03 * math.exp(random.Random(node).gauss(0, 1) * (elapsed_s >= 0))

    canary = Canary(rate(of), 8, duration_s=400)
    assert (canary.decide().verdict, canary.status.design) == ("Passed", "Switchback")


@pytest.mark.parametrize("design", ["Switchback", "Controls"])
@pytest.mark.parametrize("harm", [0, 0.05])
def test_a_step_that_the_first_release_began_carries_on(design, harm):
    """Both were stored 280 s into a step of 600 s. Pairs are kept, and controls give none."""
    stored = json.loads(Path(__file__).with_name("first_release_statuses.json").read_text())
    canary = Canary(rate(lambda node, on, s: 0.02 + harm * (on and s >= 280)), 8, duration_s=600)
    canary.run(280, judging=False)
    canary.status = AnalysisStatus.model_validate(stored[design])
    has_pairs = canary.run(20).findings[0].effect is not None
    assert (canary.status.design, has_pairs) == ("Switchback", design == "Switchback")
    assert canary.decide().verdict == ("Failed" if harm else "Passed")
    assert canary.elapsed_s <= 600


@pytest.mark.slow
def test_status_grows_neither_with_the_nodes_nor_with_the_time():
    def size(nodes, seconds):
        noise = random.Random(1)
        report = rate(lambda *_: noise.uniform(0.01, 0.03))
        status = Canary(report, nodes, duration_s=10**5).run(seconds)
        return len(json.dumps(status.wire()))

    assert size(160, 100) < 1.25 * size(40, 100) < 4000
    assert size(1, 2000) < 1.1 * size(1, 400) < 2000


def test_equal_pairs_give_the_paired_t_statistic():
    from scipy.stats import ttest_rel

    stable, candidate, pairs = [3, 9, 4, 7, 5], [5, 9, 8, 6, 9], Pairs()
    for before, after in zip(stable, candidate, strict=True):
        pairs.add(Ratio(before, 100), Ratio(after, 100), enough=10)
    estimate, expected = pairs.estimate(), ttest_rel(candidate, stable)
    assert estimate.effect / estimate.error == pytest.approx(expected.statistic)
    assert estimate.freedom == pytest.approx(expected.df)


@pytest.mark.parametrize(
    ("first", "total"), [(sequential_test.PASS_ALPHA, 0.05), (sequential_test.FAIL_ALPHA, 0.02)]
)
def test_all_looks_together_keep_to_their_stated_risk(first, total):
    numbers = np.arange(30)
    evidence = sequential_test.GROWTH**numbers
    steps = np.random.default_rng(1).normal(size=(50_000, 30)) * np.diff(evidence, prepend=0) ** 0.5
    errs = steps.cumsum(1) / evidence**0.5 > -ndtri(first * sequential_test.DECAY**numbers)
    assert errs.any(1).mean() == pytest.approx(total, abs=0.003)
