"""The verdict on a canary step: a pure function of the last verdict and the newest windows."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dbsched_api.analysis import MAX_FINDINGS, AnalysisStatus, Design, Finding, Verdict
from dbsched_operator.analysis import coverage, designs, turns
from dbsched_operator.analysis.checks import judge_check
from dbsched_operator.analysis.gross import gross_harm
from dbsched_operator.analysis.ledger import Ledger, Strikes, Turn
from dbsched_operator.analysis.looks import could_fail_by_chance, estimate_of, judge_incidents, look
from dbsched_operator.analysis.prometheus import Reading
from dbsched_operator.analysis.traffic import Traffic
from dbsched_operator.analysis.trial import Trial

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
    traffic = trial.traffic_to_judge()
    turns.follow(ledger, trial, traffic, now_s)
    designs.count_windows(ledger, trial, now_s)
    elapsed_s = now_s - max(trial.started_at_s, ledger.turn_started_at_s)
    time_is_up = elapsed_s >= trial.duration_s

    chosen = coverage.select(ledger, trial)
    findings = _findings(ledger, trial, chosen, time_is_up, now_s)
    gaps = coverage.gaps(ledger, trial, traffic, now_s)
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
    undecided = next((each for each in findings if each.verdict is not Verdict.PASSED), None)
    if not (undecided or ledger.missing):
        turns.end_turn(ledger, now_s)
    outcome = _failure(ledger, trial, findings, gaps) or _progress(
        ledger, traffic, chosen, undecided, time_is_up
    )
    if _controls_fall_short(ledger, trial, findings, elapsed_s):
        designs.switch_back(ledger, trial, now_s)
    return AnalysisStatus(
        **outcome._asdict(),
        design=ledger.design,
        time=datetime.fromtimestamp(now_s, UTC),
        findings=tuple(findings[:MAX_FINDINGS]),
        judged=tuple(map(str, ledger.work(Turn.JUDGED))),
        ledger=ledger.pack(),
    )


def _findings(
    ledger: Ledger, trial: Trial, chosen: coverage.Selection, time_is_up: bool, now_s: float
) -> list[Finding]:
    judged = chosen.required + chosen.watched
    estimates = [estimate_of(series, ledger.design, trial) for series in judged]
    rivals = max(
        sum(could_fail_by_chance(*each, trial) for each in zip(judged, estimates, strict=True)), 1
    )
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


def _failure(
    ledger: Ledger, trial: Trial, findings: list[Finding], gaps: dict[str, str]
) -> _Outcome | None:
    """Harm, or missing data, which fails the candidate in the end."""
    if findings and findings[0].verdict is Verdict.FAILED:
        return _Outcome(Verdict.FAILED, "Harm", findings[0].message)
    if not gaps:
        return None
    what, limit_s = max(gaps, key=ledger.missing.__getitem__), trial.patience_s
    if ledger.missing[what] * trial.interval_s >= limit_s:
        return _Outcome(Verdict.FAILED, "NoData", f"no data for {limit_s}s: {gaps[what]}")
    message = f"{gaps[what]}; {limit_s}s without data fail the candidate"
    return _Outcome(Verdict.INCONCLUSIVE, "NoData", message)


def _progress(
    ledger: Ledger,
    traffic: Traffic,
    chosen: coverage.Selection,
    undecided: Finding | None,
    time_is_up: bool,
) -> _Outcome:
    on_trial, waiting = ledger.work(Turn.ON_TRIAL), ledger.work(Turn.WAITING)
    idle = turns.without_traffic(ledger, traffic)
    notes = ""
    if by_wait := [series.key.subject for series in chosen.by_wait if series.units]:
        notes += (
            f"; {_few(by_wait)} judged by run-queue wait, for want of an SLO, "
            "a latency source or enough operations"
        )
    if traffic.shares.keys().isdisjoint(on_trial + waiting) and (idle or not ledger.cases):
        message = (
            f"no traffic on {_few(idle) or 'any changed entry'}, so there is nothing to judge "
            "it by; wait for some, or set the entry's mode to Shadow"
        )
        return _Outcome(Verdict.INCONCLUSIVE, "NoTraffic", message)
    if waiting and not on_trial:
        hosts = sorted(set().union(*map(traffic.carriers, waiting)))
        message = f"{_few(waiting)} must be tried where its traffic is, on {_few(hosts)}"
        return _Outcome(Verdict.INCONCLUSIVE, "Collecting", message)
    if undecided:
        notes += f"; no traffic on {_few(idle)}" if idle else ""
        notes += f"; {_few(waiting)} will be tried next" if waiting else ""
        reason = "Undecided" if time_is_up else "Collecting"
        return _Outcome(Verdict.INCONCLUSIVE, reason, undecided.message + notes)
    if ledger.missing:
        message = "data was missing lately, and has to be back for as long again"
        return _Outcome(Verdict.INCONCLUSIVE, "Collecting", message)
    message = f"every measure of {_few(ledger.work(Turn.JUDGED))} is within its margin{notes}"
    return _Outcome(Verdict.PASSED, "NoHarm", message)


def _few(subjects: Sequence[object]) -> str:
    more = f" and {len(subjects) - 3} more" if len(subjects) > 3 else ""
    return ", ".join(map(str, subjects[:3])) + more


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
