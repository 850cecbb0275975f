"""A group sequential non-inferiority test of one measure, with alpha spending.

A measure can pass only at an interim analysis (a look). The first comes when the step's time is up,
and each later one when the evidence has grown by a fixed factor. Each spends less alpha than the
last, so the error rate of all of them together is bounded however long the rollout holds.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from scipy.special import ndtri, stdtrit

from dbsched_api.analysis import Finding, Metric, Verdict
from dbsched_api.measures import GROSS_WINDOWS, GrossHarm, Key
from dbsched_api.schedule_status import Arm
from dbsched_operator.analysis.state import Estimate, Incidents, Series
from dbsched_operator.analysis.switchback import pool
from dbsched_operator.analysis.trial import Trial, reported_until_s

PASS_ALPHA = 0.018
"""That the first look's upper bound is too low. Later looks share most of their evidence with it,
and all together they risk 5%."""
FAIL_ALPHA = 0.007
"""That the first look fails a candidate which does no harm, on any measure; 2% for all looks."""
EARLY_ALPHA = 0.01
"""The same for all the time between looks."""
GROWTH = 1.4
DECAY = 0.8
"""Each look's alpha, as a share of the one before."""
MIN_PAIRS = 4
_GROSS_HORIZON = 8
"""Windows."""


def finding_for(key: Key, verdict: Verdict, message: str, **figures: Any) -> Finding:
    return Finding(
        metric=key.metric,
        database=key.database,
        role=key.role or None,
        work_class=key.work_class,
        verdict=verdict,
        message=f"{key.subject}: {message}",
        **{name: round(value, 6) for name, value in figures.items()},
    )


def could_fail_by_chance(series: Series, trial: Trial) -> bool:
    """Failing takes an effect of half the margin, which a steady measure never shows by chance."""
    if (estimate := series.pairs.estimate()) is None:
        return False
    return 3 * estimate.error > trial.margin(series.key.metric, estimate.stable) / 2


def judge_measure(series: Series, trial: Trial, comparisons: int, time_is_up: bool) -> Finding:
    """Judge one measure, and record the look in `series` if one was due.

    `comparisons` is the number of measures that share the alpha of a false failure (Bonferroni).
    Passing needs no such correction, since all must pass.
    """
    key, metric = series.key, series.key.metric
    scale, estimate = trial.scale(metric), series.pairs.estimate()
    if estimate is None or series.units < MIN_PAIRS:
        return finding_for(key, Verdict.INCONCLUSIVE, f"too few windows to judge {scale.noun}")
    margin = trial.margin(metric, estimate.stable)
    share = DECAY**series.looks
    high = estimate.effect + half_width(estimate, metric, PASS_ALPHA * share)

    def finding(verdict: Verdict, low: float, note: str = "") -> Finding:
        figures = {"effect": estimate.effect, "low": low, "high": high, "margin": margin}
        text = {name: _format(metric, value, "+") for name, value in figures.items()}
        message = (
            f"{scale.noun} {_format(metric, estimate.stable)} under the stable revision, "
            f"{text['effect']} ({text['low']} to {text['high']}) under the candidate; "
            f"the margin is {text['margin']}{note}"
        )
        return finding_for(key, verdict, message, stable=estimate.stable, **figures)

    # These add up to EARLY_ALPHA over all counts of pairs.
    early = EARLY_ALPHA * MIN_PAIRS / (series.units * (series.units + 1))
    early_low = estimate.effect - half_width(estimate, metric, early / comparisons)
    if early_low > 0 and estimate.effect > margin:
        return finding(Verdict.FAILED, early_low)
    if series.passed and estimate.effect < margin:
        return series.passed

    low = estimate.effect - half_width(estimate, metric, FAIL_ALPHA * share / comparisons)
    series.passed = None
    # A look that could not pass even without a single violation would only waste alpha.
    blank = estimate._replace(stable=0.0, effect=0.0, error=0.0)
    can_pass = half_width(blank, metric, PASS_ALPHA * share) < margin
    # A backlog that the candidate leaves to the stable periods would hide its own cause.
    rise = estimate.stable + min(estimate.effect, 0) - series.past.level
    swamped = high >= 0 and series.past.exposure >= scale.enough and rise >= scale.gross
    if time_is_up and can_pass and series.units >= series.units_at_look * GROWTH:
        series.looks, series.units_at_look = series.looks + 1, series.units
        if high < margin and not swamped:
            series.passed = finding(Verdict.PASSED, low)
            return series.passed
        if low > 0 and estimate.effect > margin / 2:
            return finding(Verdict.FAILED, low)
    note = (
        f"; but both arms are far above the {_format(metric, series.past.level)} "
        "from before the step, so they prove nothing"
    )
    return finding(Verdict.INCONCLUSIVE, low, note if swamped else "")


def gross_harm(trial: Trial, keys: Iterable[Key], now_s: float) -> Iterator[Finding]:
    """Harm that is plain after a few windows, long before an interval could show it: the
    candidate's last three are all far above every stable one since the first of them."""
    until_s = reported_until_s(now_s, trial.interval_s)
    starts_s = [until_s - age * trial.interval_s for age in range(1, _GROSS_HORIZON + 1)]
    stable, candidate = (
        [
            pool(trial.measure_at(each, at_s, arm) for each in trial.canary.values())
            for at_s in starts_s
        ]
        for arm in Arm
    )
    for key in keys:
        scale = trial.scale(key.metric)
        ages = [age for age, measures in enumerate(candidate) if key in measures][:GROSS_WINDOWS]
        recent, beside = [candidate[age] for age in ages], stable[: max(ages, default=0) + 1]
        if found := GrossHarm(scale.enough, over_worst=scale.gross).find(key, recent, beside):
            least, most = min(found[0]), max(found[1])
            message = (
                f"{scale.noun} at least {_format(key.metric, least)} in the candidate's last "
                f"{GROSS_WINDOWS} windows, against at most {_format(key.metric, most)} beside them"
            )
            figures = {"stable": most, "effect": least - most, "margin": scale.gross}
            yield finding_for(key, Verdict.FAILED, message, **figures)


def judge_incidents(incidents: Incidents) -> Finding:
    """Incidents are too rare for an interval to exclude anything, so they have a limit."""
    limit = 3 + 3 * incidents.expected
    noun = "restarts" if incidents.key.metric is Metric.RESTARTS else "failed probes"
    return finding_for(
        incidents.key,
        Verdict.FAILED if incidents.candidate >= limit else Verdict.PASSED,
        f"{noun}: {incidents.candidate} under the candidate, against {incidents.expected:.3g} "
        f"under the stable revision; the limit is {limit:.3g}",
        stable=incidents.expected,
        effect=incidents.candidate - incidents.expected,
        margin=limit - incidents.expected,
    )


def half_width(estimate: Estimate, metric: Metric | None, alpha: float) -> float:
    """How far a one-sided bound lies from the effect."""
    width = -float(stdtrit(estimate.freedom, alpha)) * estimate.error
    if metric is not Metric.SLO_VIOLATIONS:
        return width
    # Counts that are all zero have no spread, but are not certain: Agresti and Caffo's error.
    variance = 0.0
    levels = (estimate.stable, estimate.stable + estimate.effect)
    for level, operations in zip(levels, estimate.exposures, strict=True):
        share = (min(max(level, 0.0), 1.0) * operations + 1) / (operations + 2)
        variance += share * (1 - share) / (operations + 2)
    return max(width, -float(ndtri(alpha)) * math.sqrt(variance))


def _format(metric: Metric, value: float, sign: str = "") -> str:
    return f"{value:{sign}.1f}s" if metric is Metric.REPLICATION_LAG else f"{value:{sign}.2%}"
