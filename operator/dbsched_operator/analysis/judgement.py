"""The verdict on a canary step: a pure function of the last verdict and the newest windows."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dbsched_api.analysis import MAX_FINDINGS, AnalysisStatus, Design, Finding, Metric, Verdict
from dbsched_operator.analysis import coverage, missing_data, sequential_test, switchback
from dbsched_operator.analysis.checks import QueryResult, judge_check
from dbsched_operator.analysis.state import AnalysisState, Coverage, Series, Strikes, Target
from dbsched_operator.analysis.traffic import Traffic
from dbsched_operator.analysis.trial import Trial, reported_until_s


class _Outcome(NamedTuple):
    verdict: Verdict
    reason: str
    message: str


def is_due(previous: AnalysisStatus, interval_s: int, now_s: float) -> bool:
    """Whether `judge` would do more than return `previous`."""
    judged_until_s = reported_until_s(previous.time.timestamp(), interval_s)
    is_news = reported_until_s(now_s, interval_s) > judged_until_s
    return is_news and previous.verdict is not Verdict.FAILED


def judge(
    previous: AnalysisStatus | None, trial: Trial, results: Mapping[str, QueryResult], now_s: float
) -> AnalysisStatus:
    """Carry the analysis on. Pass None at the start of each canary step."""
    if previous and not is_due(previous, trial.interval_s, now_s):
        return previous
    state = (previous and AnalysisState.unpack(previous.ledger)) or switchback.begin(trial, now_s)
    if state.design:
        _migrate(state, trial, now_s)
    coverage.follow(state, trial, now_s)
    switchback.count_windows(state, trial, now_s)
    round_started_at_s = max(trial.started_at_s, state.round_started_at_s)
    time_is_up = now_s - round_started_at_s >= trial.duration_s

    chosen = coverage.select(state, trial)
    findings = _findings(state, trial, chosen, time_is_up, now_s)
    gaps = missing_data.gaps(trial, round_started_at_s, now_s)
    for check in trial.settings.prometheus:
        result = results.get(check.name, QueryResult())
        if not result.values:
            gaps[f"check/{check.name}"] = f"check {check.name}: {result.error}"
        elif previous:  # The first result is from before the candidate was in force.
            strikes = state.strikes.setdefault(check.name, Strikes())
            findings.append(judge_check(check, result.values, strikes))
    counts = {what: count - 1 for what, count in state.missing.items() if count > 1}
    state.missing = counts | {what: state.missing.get(what, 0) + 1 for what in gaps}

    findings.sort(key=_severity)
    undecided = next((each for each in findings if each.verdict is not Verdict.PASSED), None)
    if not (undecided or state.missing):
        coverage.end_round(state, now_s)
    outcome = _failure(state, trial, findings, gaps) or _progress(
        state, trial.traffic, chosen, undecided, time_is_up
    )
    return AnalysisStatus(
        **outcome._asdict(),
        design=Design.SWITCHBACK,
        time=datetime.fromtimestamp(now_s, UTC),
        findings=tuple(findings[:MAX_FINDINGS]),
        judged=tuple(map(str, state.work(Coverage.JUDGED))),
        ledger=state.pack(),
    )


def _migrate(state: AnalysisState, trial: Trial, now_s: float) -> None:
    """The first release kept no coverage, counted no pairs while it used a control group, and did
    not note which latencies were estimates."""
    for series in state.series:
        series.key = series.key._replace(estimated=series.key.metric is Metric.SLO_VIOLATIONS)
    state.targets = [Target(work, Coverage.ON_TRIAL, int(now_s)) for work in trial.traffic.shares]
    if state.design is Design.CONTROLS:
        state.through_s = switchback.begin(trial, now_s).through_s
        state.series = [Series(series.key, series.past) for series in state.series]
    state.design = None


def _findings(
    state: AnalysisState, trial: Trial, chosen: coverage.Selection, time_is_up: bool, now_s: float
) -> list[Finding]:
    judged = chosen.required + chosen.watched
    comparisons = sum(sequential_test.could_fail_by_chance(each, trial) for each in judged) or 1
    findings = [sequential_test.judge_measure(s, trial, comparisons, time_is_up) for s in judged]
    required = len(chosen.required)
    return [
        *sequential_test.gross_harm(trial, [series.key for series in judged], now_s),
        *findings[:required],
        *(finding for finding in findings[required:] if finding.verdict is Verdict.FAILED),
        *map(sequential_test.judge_incidents, state.incidents),
    ]


def _severity(finding: Finding) -> tuple[int, float]:
    reach = (finding.high or 0.0) / (finding.margin or 1.0)
    return list(Verdict).index(finding.verdict), -reach


def _failure(
    state: AnalysisState, trial: Trial, findings: list[Finding], gaps: dict[str, str]
) -> _Outcome | None:
    """Harm, or missing data, which fails the candidate in the end."""
    if findings and findings[0].verdict is Verdict.FAILED:
        return _Outcome(Verdict.FAILED, "Harm", findings[0].message)
    if not gaps:
        return None
    what, limit_s = max(gaps, key=state.missing.__getitem__), trial.settings.no_data_limit_s
    if state.missing[what] * trial.interval_s >= limit_s:
        return _Outcome(Verdict.FAILED, "NoData", f"no data for {limit_s}s: {gaps[what]}")
    message = f"{gaps[what]}; {limit_s}s without data fail the candidate"
    return _Outcome(Verdict.INCONCLUSIVE, "NoData", message)


def _progress(
    state: AnalysisState,
    traffic: Traffic,
    chosen: coverage.Selection,
    undecided: Finding | None,
    time_is_up: bool,
) -> _Outcome:
    on_trial, waiting = state.work(Coverage.ON_TRIAL), state.work(Coverage.WAITING)
    idle = coverage.without_traffic(state, traffic)
    notes = ""
    if by_wait := [series.key.subject for series in chosen.by_wait if series.units]:
        notes += (
            f"; {_few(by_wait)} judged by run-queue wait, for want of an SLO that is mostly met, "
            "a measured latency or enough operations"
        )
    if traffic.shares.keys().isdisjoint(on_trial + waiting) and (idle or not state.targets):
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
    if state.missing:
        message = "data was missing lately, and has to be back for as long again"
        return _Outcome(Verdict.INCONCLUSIVE, "Collecting", message)
    message = f"every measure of {_few(state.work(Coverage.JUDGED))} is within its margin{notes}"
    return _Outcome(Verdict.PASSED, "NoHarm", message)


def _few(subjects: Sequence[object]) -> str:
    more = f" and {len(subjects) - 3} more" if len(subjects) > 3 else ""
    return ", ".join(map(str, subjects[:3])) + more
