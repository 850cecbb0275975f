"""What a shadow or a canary step gives the nodes, and what their reports say about it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from dbsched_api.analysis import AnalysisStatus, Design, Verdict
from dbsched_api.revision import Resolved
from dbsched_api.rollout import Analysis, Canary, Shadow
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import Window
from dbsched_operator.analysis import Traffic, Trial, Work, is_due, judge
from dbsched_operator.analysis.coverage import MAX_UNDECIDED
from dbsched_operator.analysis.trial import patience_s
from dbsched_operator.fleet import window_s
from dbsched_operator.rollout import canaries
from dbsched_operator.rollout.contest import Contest

MIN_LOST = 3
"""A candidate that silences each node that it is given must not be handed round the fleet."""


@dataclass(frozen=True, slots=True)
class Exposure:
    """Who is given the candidate, and as what."""

    trial: str
    role: Role
    policy: Resolved
    nodes: frozenset[str]
    lost: frozenset[str] = frozenset()
    switchback: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    verdict: Verdict
    message: str
    exposure: Exposure | None = None
    analysis: AnalysisStatus | None = None


def in_shadow(
    step: Shadow, contest: Contest, trial: str, since_s: float, settings: Analysis
) -> Result:
    """A shadow passes once its time is up, provided that it has really been deciding."""
    fleet, revision = contest.fleet, contest.candidate.revision
    names = frozenset(node.name for node in fleet.nodes)
    exposure = Exposure(trial, Role.SHADOW, contest.candidate, names)
    shadows = [
        report.shadow
        for node in fleet.nodes
        if (report := fleet.report(node)) and report.shadow and canaries.hosted(fleet, node)
        if report.candidate_revision == report.shadow.revision == revision and report.shadow.ticks
    ]
    if not shadows:
        message = "waiting for an agent that has selected pods to report a decision"
        return Result(Verdict.INCONCLUSIVE, message, exposure)
    overtime_s = fleet.now_s - since_s - step.duration.seconds
    undecided = sum(each.fallback_ticks for each in shadows) / sum(each.ticks for each in shadows)
    if contest.new_model and undecided > MAX_UNDECIDED:
        message = f"the model failed, or was late or uncertain, in {undecided:.0%} of its decisions"
        hopeless = overtime_s >= patience_s(window_s(settings))
        return Result(Verdict.FAILED if hopeless else Verdict.INCONCLUSIVE, message, exposure)
    message = f"deciding in shadow on {len(shadows)} of {len(names)} nodes for {step.duration}"
    return Result(Verdict.PASSED if overtime_s >= 0 else Verdict.INCONCLUSIVE, message, exposure)


def as_canary(
    step: Canary,
    contest: Contest,
    trial: str,
    since_s: float,
    previous: AnalysisStatus | None,
    settings: Analysis,
) -> Result:
    contest = contest.limited_to(step.databases)
    fleet, policy, changed = contest.fleet, contest.candidate, contest.changed
    if not changed:
        return Result(Verdict.PASSED, "the candidate changes nothing for this step's databases")
    if step.databases:
        changed = [name for name in changed if name in step.databases] or changed

    @cache
    def traffic() -> Traffic:
        # What a nodeSelector leaves out is for a later step to judge.
        essential = () if step.node_selector else contest.essential.intersection(changed)
        return contest.traffic(canaries.selected(fleet, step), changed, essential)

    judged = previous.judged if previous else ()
    choice = canaries.choose(fleet, step, changed, trial, traffic, judged)
    if len(choice.lost) >= max(MIN_LOST, choice.wanted + 1):
        message = f"{len(choice.lost)} canary nodes went silent, {choice.lost[0].name} among them"
        return Result(Verdict.FAILED, message, analysis=previous)
    if not choice.canaries and previous is None:
        message = f"waiting for an eligible node whose agent reports pods of {_few(changed)}"
        return Result(Verdict.INCONCLUSIVE, message)

    names = {node.name for node in choice.canaries}
    windows = {
        node.name: report.windows if (report := fleet.report(node)) else ()
        for node in fleet.nodes
        if node.name in names or canaries.hosted(fleet, node)
    }
    evidence = Trial(
        candidate=policy.revision,
        started_at_s=since_s,
        duration_s=step.duration.seconds,
        canary={name: windows.pop(name) for name in sorted(names)},
        controls=windows,
        settings=settings,
        watched=contest.watched,
        new_model=contest.new_model,
    )
    analysis = previous
    if analysis is None or is_due(analysis, evidence, fleet.now_s):
        # The analysis comes first, so that it sees which work the canaries have ceased to carry.
        evidence = _focused(evidence, traffic(), changed)
        analysis = judge(previous, evidence, contest.readings, fleet.now_s)
        choice = canaries.move(choice, traffic(), analysis.judged)
    given, lost = (frozenset(n.name for n in nodes) for nodes in (choice.canaries, choice.lost))
    switchback = analysis.design is Design.SWITCHBACK
    exposure = Exposure(trial, Role.CANARY, policy, given, lost, switchback)
    return Result(analysis.verdict, analysis.message, exposure, analysis)


def proven(step: Canary, contest: Contest, judged: Collection[str]) -> set[str]:
    """What of a step's judged work holds for the whole candidate and the whole fleet."""
    if not (step.databases or step.node_selector):
        return set(judged)
    unapplied = set(contest.changed).difference(step.databases) if step.databases else ()
    names = {node.name for node in canaries.selected(contest.fleet, step)}
    traffic = contest.whole_traffic()
    return {
        str(work)
        for work in traffic.shares
        if str(work) in judged and work.database not in unapplied and names & traffic.carriers(work)
    }


def untried(contest: Contest, judged: Collection[str]) -> list[str]:
    """The work, and the idle entries, that promotion would change with no evidence."""
    traffic = contest.whole_traffic()
    work = [str(work) for work in traffic.shares if str(work) not in judged]
    return work + traffic.lacking([*traffic.shares, *map(Work.parse, judged)])


def _focused(trial: Trial, traffic: Traffic, changed: Collection[str]) -> Trial:
    """Where the changed entries are idle, their neighbours say nothing about the change."""

    def own(window: Window) -> Window:
        rows = tuple(counts for counts in window.databases if counts.database in changed)
        return window.model_copy(update={"databases": rows})

    canary = {
        node: windows if node in traffic.busy else [own(window) for window in windows]
        for node, windows in trial.canary.items()
    }
    return replace(trial, canary=canary, traffic=traffic)


def _few(names: list[str]) -> str:
    return " or ".join(names[:3]) + (" or others" if len(names) > 3 else "")
