"""Judges the user's PromQL checks against their bounds."""

from typing import NamedTuple

from dbsched_api.analysis import Finding, Metric, Verdict
from dbsched_api.rollout import PrometheusCheck
from dbsched_operator.analysis.state import Strikes

_CLEARING = 3
"""Results in a row that clear a check. A switchback runs the stable revision twice in a row at
most, so harm that comes and goes with the candidate is never cleared."""


class QueryResult(NamedTuple):
    """The values that a query gave, or else why it gave none."""

    values: tuple[float, ...] = ()
    error: str = "it was not queried"


def judge_check(check: PrometheusCheck, values: tuple[float, ...], strikes: Strikes) -> Finding:
    """Judge this interval's result, and record it in `strikes`."""
    if check.max is not None and max(values) > check.max:
        breach = f"{max(values):.4g} is above {check.max:g}"
    elif check.min is not None and min(values) < check.min:
        breach = f"{min(values):.4g} is below {check.min:g}"
    else:
        breach = None
    strikes.out_of_bounds += breach is not None
    strikes.within_since = 0 if breach else min(strikes.within_since + 1, _CLEARING)

    if breach:
        failed = strikes.out_of_bounds >= check.failure_limit
        verdict = Verdict.FAILED if failed else Verdict.INCONCLUSIVE
        message = f"{breach} ({strikes.out_of_bounds} of {check.failure_limit} failures)"
    elif strikes.within_since < _CLEARING:
        verdict = Verdict.INCONCLUSIVE
        message = f"within bounds for {strikes.within_since} of {_CLEARING} results"
    else:
        strikes.out_of_bounds = 0
        verdict, message = Verdict.PASSED, f"{max(values):.4g} is within bounds"
    return Finding(metric=Metric.PROMETHEUS, verdict=verdict, message=f"{check.name}: {message}")
