"""Turns the evidence on one measure into a verdict, paying for each time that it looks.

A measure can pass only at a look. The first comes when the step's time is up, and each later one
when the evidence has grown by a fixed factor. Each is stricter than the last, so the risk of all
of them together is bounded however long the rollout holds.
"""

import math
from typing import Any

from scipy.special import ndtri, stdtrit

from dbsched_api.analysis import Design, Finding, Metric, Verdict
from dbsched_operator.analysis.estimates import Estimate
from dbsched_operator.analysis.ledger import Incidents, Series
from dbsched_operator.analysis.measures import Key, margin_of, scale_of, spell
from dbsched_operator.analysis.trial import Trial

PASS_RISK = 0.018
"""That the first look's upper bound is too low. Later looks share most of their evidence with it,
and all together they risk 5%."""
FAIL_RISK = 0.007
"""That the first look fails a candidate which does no harm, on any measure; 2% for all looks."""
EARLY_RISK = 0.01
"""The same for all the time between looks."""
GROWTH = 1.4
DECAY = 0.8
"""Each look's risk, as a share of the one before."""
MIN_UNITS = 4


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


def estimate_of(series: Series, design: Design, trial: Trial) -> Estimate | None:
    if design is Design.SWITCHBACK:
        return series.pairs.estimate()
    return series.groups.estimate(scale_of(series.key.metric, trial).tolerance)


def could_fail_by_chance(series: Series, estimate: Estimate | None, trial: Trial) -> bool:
    """Failing takes an effect of half the margin, which a steady measure never shows by chance."""
    if estimate is None:
        return False
    return 3 * estimate.error > margin_of(series.key.metric, estimate.stable, trial) / 2


def look(
    series: Series, estimate: Estimate | None, trial: Trial, rivals: int, time_is_up: bool
) -> Finding:
    """Judge one measure, and record the look in `series` if one was due.

    `rivals` is the number of measures that share the risk of a false failure. Passing needs no
    such sharing, since all must pass.
    """
    key, metric = series.key, series.key.metric
    scale = scale_of(metric, trial)
    if estimate is None or series.units < MIN_UNITS:
        return finding_for(key, Verdict.INCONCLUSIVE, f"too few windows to judge {scale.noun}")
    margin = margin_of(metric, estimate.stable, trial)
    share = DECAY**series.looks
    high = estimate.effect + _reach(estimate, metric, PASS_RISK * share)
    # These add up to EARLY_RISK over all counts of units.
    early = EARLY_RISK * MIN_UNITS / (series.units * (series.units + 1))
    early_low = estimate.effect - _reach(estimate, metric, early / rivals)
    if early_low > 0 and estimate.effect > margin:
        return _finding(key, Verdict.FAILED, estimate, early_low, high, margin, scale.noun)
    if series.passed and estimate.effect < margin:
        return series.passed

    low = estimate.effect - _reach(estimate, metric, FAIL_RISK * share / rivals)
    verdict, series.passed = Verdict.INCONCLUSIVE, None
    # A look that could not pass even without a single violation would only waste risk.
    blank = estimate._replace(stable=0.0, effect=0.0, error=0.0)
    can_pass = _reach(blank, metric, PASS_RISK * share) < margin
    # A backlog that the candidate leaves to the stable periods would hide its own cause.
    rise = estimate.stable + min(estimate.effect, 0) - series.past.level
    swamped = high >= 0 and series.past.exposure >= scale.enough and rise >= scale.gross
    if time_is_up and can_pass and series.units >= series.units_at_look * GROWTH:
        series.looks, series.units_at_look = series.looks + 1, series.units
        if high < margin and not swamped:
            verdict = Verdict.PASSED
        elif low > 0 and estimate.effect > margin / 2:
            verdict = Verdict.FAILED
    finding = _finding(key, verdict, estimate, low, high, margin, scale.noun)
    if verdict is Verdict.PASSED:
        series.passed = finding
    elif verdict is Verdict.INCONCLUSIVE and swamped:
        message = (
            f"{finding.message}; but both arms are far above the "
            f"{spell(metric, series.past.level)} from before the step, so they prove nothing"
        )
        return finding.model_copy(update={"message": message})
    return finding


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


def _reach(estimate: Estimate, metric: Metric, risk: float) -> float:
    """How far a one-sided bound lies from the effect."""
    reach = -float(stdtrit(estimate.freedom, risk)) * estimate.error
    if metric is not Metric.SLO_VIOLATIONS:
        return reach
    # Counts that are all zero have no spread, but are not certain: Agresti and Caffo's error.
    variance = 0.0
    levels = (estimate.stable, estimate.stable + estimate.effect)
    for level, operations in zip(levels, estimate.exposures, strict=True):
        share = (min(max(level, 0.0), 1.0) * operations + 1) / (operations + 2)
        variance += share * (1 - share) / (operations + 2)
    return max(reach, -float(ndtri(risk)) * math.sqrt(variance))


def _finding(
    key: Key,
    verdict: Verdict,
    estimate: Estimate,
    low: float,
    high: float,
    margin: float,
    noun: str,
) -> Finding:
    metric = key.metric
    effect, lowest, highest, limit = (
        spell(metric, value, "+") for value in (estimate.effect, low, high, margin)
    )
    return finding_for(
        key,
        verdict,
        f"{noun} {spell(metric, estimate.stable)} under the stable revision, {effect} "
        f"({lowest} to {highest}) under the candidate; the margin is {limit}",
        stable=estimate.stable,
        effect=estimate.effect,
        low=low,
        high=high,
        margin=margin,
    )
