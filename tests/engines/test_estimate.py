"""PostgreSQL's latency estimate, on transactions whose durations are known."""

import numpy as np
import pytest

from dbsched_agent.engines.postgresql.estimate import FRESH_FOR_S, Estimate

SECONDS, RATE_PER_S, SLO_S = 60, 500, 0.05


def observe(durations_s, random, wake_delay_s=0.0):
    """The estimate after a minute of polls, and its figure at each second."""
    starts = random.uniform(0, SECONDS, len(durations_s))
    estimate, figures, now_s = Estimate(SLO_S, longest_window_s=10), [], 0.0
    for second in range(1, SECONDS):
        while now_s < second:
            gap_s = random.uniform(0.07, 0.13)
            now_s += gap_s
            ages_s = now_s - starts
            ages_s = ages_s[(ages_s >= 0) & (ages_s < durations_s)]
            estimate.poll(ages_s.tolist(), gap_s, wake_delay_s)
        estimate.close_interval(len(durations_s) / SECONDS, now_s)
        figures.append(estimate.latency(now_s))
    return estimate, figures


@pytest.mark.parametrize(("median_s", "sigma"), [(0.002, 0.5), (0.01, 1.0), (0.02, 1.5)])
def test_ten_polls_a_second_find_the_p99_and_the_share_over_the_slo(median_s, sigma):
    random = np.random.default_rng(1)
    durations_s = random.lognormal(np.log(median_s), sigma, SECONDS * RATE_PER_S)
    estimate, figures = observe(durations_s, random)
    p99_s, over = np.percentile(durations_s, 99), np.mean(durations_s > SLO_S)
    assert np.median([each.p99_s for each in figures]) == pytest.approx(p99_s, rel=0.3)
    assert np.mean([each.violation_rate for each in figures]) == pytest.approx(over, rel=0.25)
    counted = estimate.counts.violations / estimate.counts.operations
    assert np.mean(durations_s > 1.5 * SLO_S) <= counted <= over
    assert estimate.counts.operations < len(durations_s)


def test_the_wait_for_a_cpu_before_a_transaction_begins_is_added():
    _, figures = observe(np.full(6000, 0.001), np.random.default_rng(1), wake_delay_s=0.08)
    assert (figures[-1].p99_s, figures[-1].violation_rate) == pytest.approx((0.081, 1), rel=0.02)


def test_an_idle_or_silent_server_has_no_latency():
    estimate, figures = observe(np.array([]), np.random.default_rng(1))
    assert (estimate.fresh(SECONDS), set(figures)) == (True, {None})
    estimate, _ = observe(np.full(6000, 0.001), np.random.default_rng(1))
    assert estimate.latency(SECONDS + FRESH_FOR_S) is None
