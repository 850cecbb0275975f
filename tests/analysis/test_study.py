"""A small run of bench/rollout_study. It is seeded, so its counts never vary."""

from collections import Counter

import pytest

from bench.rollout_study.rollouts import roll_out


@pytest.mark.slow
@pytest.mark.parametrize(("canaries", "nodes", "count"), [(1, 1, 15), (15, 30, 2)])
def test_unchanged_policies_are_promoted_and_doubled_violations_are_not(canaries, nodes, count):
    unchanged, doubled = (
        Counter(roll_out(5, index, nodes, canaries, harm).verdict for index in range(count))
        for harm in (1, 2)
    )
    assert unchanged["Passed"] >= 0.85 * count
    assert doubled["Failed"] >= 0.9 * count
    assert doubled["Passed"] == 0
