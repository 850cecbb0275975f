"""The verdict on a canary step: a pure function of the last verdict and the newest windows."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from dbsched_api.analysis import MAX_FINDINGS, AnalysisStatus, Design, Finding, Verdict
from dbsched_operator.analysis import coverage, designs
from dbsched_operator.analysis.checks import judge_check
from dbsched_operator.analysis.gross import gross_harm
from dbsched_operator.analysis.ledger import Ledger, Series, Strikes
from dbsched_operator.analysis.looks import could_fail_by_chance, estimate_of, judge_incidents, look
from dbsched_operator.analysis.prometheus import Reading
from dbsched_operator.analysis.trial import Trial

MAX_MISSING = 15
"""Intervals without data after which the candidate fails: five minutes by default."""
_MIN_MISSING_S = 60
_MIN_CONTROLLED_WINDOWS = 4


class _Outcome(NamedTuple):
    verdict: Verdict
    reason: str
    message: str


def is_due(previous: AnalysisStatus | None, trial: Trial, now_s: float) -> bool:
    """Whether `judge` would do more than return `previous`, and so needs fresh readings."""
    if previous is None:
        return True
    judged_until_s = trial.reported_until_s(previous.time.timestamp())
    return previous.verdict is not Verdict.FAILED and trial.reported_until_s(now_s) > judged_until_s


def judge(
    previous: AnalysisStatus | None, trial: Trial, readings: Mapping[str, Reading], now_s: float
) -> AnalysisStatus:
    """Carry the analysis on. Pass None at the start of each canary step.

    The result's `design` says whether the canary nodes must run a switchback. It may turn from
    controls to a switchback in mid-step, and never back.
    """
    if previous and not is_due(previous, trial, now_s):
        return previous
    ledger = (previous and Ledger.unpack(previous.ledger)) or designs.begin(trial, now_s)
    designs.count_windows(ledger, trial, now_s)
    elapsed_s = now_s - trial.started_at_s

    chosen = coverage.select(ledger, trial)
    findings = _findings(ledger, trial, chosen, now_s)
    gaps = coverage.gaps(trial, now_s)
    for check in trial.settings.prometheus:
        reading = readings.get(check.name, Reading())
        if not reading.values:
            gaps[f"check/{check.name}"] = f"check {check.name}: {reading.error}"
        elif previous:  # The first reading is from before the candidate was in force.
            strikes = ledger.strikes.setdefault(check.name, Strikes())
            findings.append(judge_check(check, reading.values, strikes))
    counts = {what: count - 1 for what, count in ledger.missing.items() if count > 1}
    ledger.missing = counts | {what: ledger.missing.get(what, 0) + 1 for what in gaps}

    findings.sort(key=_severity)
    outcome = _outcome(ledger, trial, chosen, findings, gaps, elapsed_s)
    if _controls_fall_short(ledger, trial, findings, elapsed_s):
        designs.switch_back(ledger, trial, now_s)
    return AnalysisStatus(
        **outcome._asdict(),
        design=ledger.design,
        time=datetime.fromtimestamp(now_s, UTC),
        findings=tuple(findings[:MAX_FINDINGS]),
        ledger=ledger.pack(),
    )


def _findings(
    ledger: Ledger, trial: Trial, chosen: coverage.Selection, now_s: float
) -> list[Finding]:
    judged = chosen.required + chosen.watched
    estimates = [estimate_of(series, ledger.design, trial) for series in judged]
    rivals = max(
        sum(could_fail_by_chance(*each, trial) for each in zip(judged, estimates, strict=True)), 1
    )
    time_is_up = now_s >= trial.started_at_s + trial.duration_s
    findings = [
        look(series, estimate, trial, rivals, time_is_up)
        for series, estimate in zip(judged, estimates, strict=True)
    ]
    required = len(chosen.required)
    return [
        *gross_harm(ledger, trial, [series.key for series in judged], now_s),
        *findings[:required],
        *(finding for finding in findings[required:] if finding.verdict is Verdict.FAILED),
        *map(judge_incidents, ledger.incidents),
    ]


def _severity(finding: Finding) -> tuple[int, float]:
    reach = (finding.high or 0.0) / (finding.margin or 1.0)
    return list(Verdict).index(finding.verdict), -reach


def _outcome(
    ledger: Ledger,
    trial: Trial,
    chosen: coverage.Selection,
    findings: list[Finding],
    gaps: dict[str, str],
    elapsed_s: float,
) -> _Outcome:
    worst = findings[0] if findings else None
    if worst and worst.verdict is Verdict.FAILED:
        return _Outcome(Verdict.FAILED, "Harm", worst.message)
    if gaps:
        what = max(gaps, key=ledger.missing.__getitem__)
        limit_s = max(MAX_MISSING * trial.interval_s, _MIN_MISSING_S)
        if ledger.missing[what] * trial.interval_s >= limit_s:
            return _Outcome(Verdict.FAILED, "NoData", f"no data for {limit_s}s: {gaps[what]}")
        message = f"{gaps[what]}; {limit_s}s without data fail the candidate"
        return _Outcome(Verdict.INCONCLUSIVE, "NoData", message)
    if not (worst and chosen.required):
        return _Outcome(Verdict.INCONCLUSIVE, "Collecting", "waiting for the first windows")
    if not coverage.has_traffic(chosen, trial):
        idle = _subjects(chosen.idle) or "any database"
        message = f"no traffic on {idle}, so there is nothing to judge"
        return _Outcome(Verdict.INCONCLUSIVE, "NoTraffic", message)

    notes = ""
    if chosen.by_wait:
        notes += (
            f"; {_subjects(chosen.by_wait)} judged by run-queue wait, for want of an SLO, "
            "a latency source or enough operations"
        )
    if chosen.idle:
        notes += f"; {_subjects(chosen.idle)} had no traffic to judge"
    if worst.verdict is Verdict.PASSED and ledger.missing:
        message = "data was missing lately, and has to be back for as long again"
        return _Outcome(Verdict.INCONCLUSIVE, "Collecting", message)
    if worst.verdict is Verdict.PASSED:
        return _Outcome(Verdict.PASSED, "NoHarm", f"every measure is within its margin{notes}")
    reason = "Collecting" if elapsed_s < trial.duration_s else "Undecided"
    return _Outcome(Verdict.INCONCLUSIVE, reason, worst.message + notes)


def _subjects(series: list[Series]) -> str:
    names = sorted(each.key.subject for each in series)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _controls_fall_short(
    ledger: Ledger, trial: Trial, findings: list[Finding], elapsed_s: float
) -> bool:
    """Waiting does not shrink the drift between nodes, so from halfway controls must suffice."""
    if ledger.design is not Design.CONTROLS or elapsed_s < trial.duration_s / 2:
        return False
    if ledger.through_s < trial.started_at_s + (_MIN_CONTROLLED_WINDOWS + 2) * trial.interval_s:
        return False
    looked = elapsed_s >= trial.duration_s
    return any(
        looked or finding.high is None or finding.high >= (finding.margin or 0.0)
        for finding in findings
        if finding.verdict is Verdict.INCONCLUSIVE and finding.database
    )
