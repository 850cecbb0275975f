"""Fails a candidate whose harm is plain after a few windows, long before an interval could."""

from functools import cache

from dbsched_api.analysis import Design, Finding, Verdict
from dbsched_api.schedule_status import Arm
from dbsched_operator.analysis.ledger import Ledger
from dbsched_operator.analysis.looks import finding_for
from dbsched_operator.analysis.measures import Key, Measures, measure_at, pool, scale_of, spell
from dbsched_operator.analysis.trial import Trial

_WINDOWS = 3
"""A switchback never runs one arm three times in a row, so one burst cannot fill three of the
candidate's windows and spare the stable one between them."""
_HORIZON = 8


def gross_harm(ledger: Ledger, trial: Trial, keys: list[Key], now_s: float) -> list[Finding]:
    """Find measures whose last three candidate windows are all far above every stable one."""
    controlled = ledger.design is Design.CONTROLS

    @cache
    def pooled(start_s: int, arm: Arm) -> Measures:
        nodes = trial.controls if controlled and arm is Arm.STABLE else trial.canary
        return pool(measure_at(trial, windows, start_s, arm) for windows in nodes.values())

    until_s = trial.reported_until_s(now_s)
    starts_s = [until_s - age * trial.interval_s for age in range(1, _HORIZON + 1)]
    pasts = {series.key: series.past for series in ledger.series}
    findings = []
    for key in keys:
        scale = scale_of(key.metric, trial)
        harmed: dict[int, float] = {}
        for start_s in starts_s:
            ratio = pooled(start_s, Arm.CANDIDATE).get(key)
            if ratio is None or (controlled and key not in pooled(start_s, Arm.STABLE)):
                continue
            if ratio.exposure < scale.enough or ratio.level < scale.gross:
                break
            harmed[start_s] = ratio.level
            if len(harmed) == _WINDOWS:
                break
        if len(harmed) < _WINDOWS:
            continue
        beside = (pooled(each, Arm.STABLE).get(key) for each in starts_s if each >= min(harmed))
        levels = [ratio.level for ratio in beside if ratio and ratio.exposure >= scale.enough]
        if not levels:
            continue
        # Controls may be unlike the canary, so it must be far above its own past too.
        stable = max(*levels, pasts[key].level) if controlled else max(levels)
        candidate = min(harmed.values())
        if candidate - stable >= scale.gross:
            message = (
                f"{scale.noun} at least {spell(key.metric, candidate)} in the candidate's last "
                f"{_WINDOWS} windows, against at most {spell(key.metric, stable)} beside them"
            )
            figures = {"stable": stable, "effect": candidate - stable, "margin": scale.gross}
            findings.append(finding_for(key, Verdict.FAILED, message, **figures))
    return findings
