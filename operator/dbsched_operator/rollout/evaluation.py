"""What a shadow or a canary step gives the nodes, and what their reports say about it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from dbsched_api.analysis import AnalysisStatus, Verdict
from dbsched_api.revision import Resolved
from dbsched_api.rollout import Analysis, Canary, Shadow
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import Window
from dbsched_operator.analysis import Traffic, Trial, Work, is_due, judge
from dbsched_operator.analysis.missing_data import MAX_UNDECIDED
from dbsched_operator.fleet import Fleet, Node
from dbsched_operator.rollout import canaries
from dbsched_operator.rollout.diff import Diff

MIN_LOST = 3
"""A candidate that silences each node that it is given must not be handed round the fleet."""


@dataclass(frozen=True, slots=True)
class Assignment:
    """Who is given the candidate, and as what."""

    trial: str
    role: Role
    policy: Resolved
    nodes: frozenset[str]
    lost: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Result:
    verdict: Verdict
    message: str
    assignment: Assignment | None = None
    analysis: AnalysisStatus | None = None


def in_shadow(step: Shadow, diff: Diff, trial: str, since_s: float, settings: Analysis) -> Result:
    """A shadow passes once its time is up, provided that it has really been deciding."""
    fleet, revision = diff.fleet, diff.candidate.revision
    names = frozenset(node.name for node in fleet.nodes)
    assignment = Assignment(trial, Role.SHADOW, diff.candidate, names)
    shadows = [
        report.shadow
        for node in fleet.nodes
        if (report := fleet.report(node)) and report.shadow and canaries.hosted(fleet, node)
        if report.candidate_revision == report.shadow.revision == revision and report.shadow.ticks
    ]
    if not shadows:
        message = "waiting for an agent that has selected pods to report a decision"
        return Result(Verdict.INCONCLUSIVE, message, assignment)
    overtime_s = fleet.now_s - since_s - step.duration.seconds
    undecided = sum(each.fallback_ticks for each in shadows) / sum(each.ticks for each in shadows)
    if diff.new_model and undecided > MAX_UNDECIDED:
        message = f"the model failed, or was late or uncertain, in {undecided:.0%} of its decisions"
        hopeless = overtime_s >= settings.no_data_limit_s
        return Result(Verdict.FAILED if hopeless else Verdict.INCONCLUSIVE, message, assignment)
    message = f"deciding in shadow on {len(shadows)} of {len(names)} nodes for {step.duration}"
    return Result(Verdict.PASSED if overtime_s >= 0 else Verdict.INCONCLUSIVE, message, assignment)


def as_canary(
    step: Canary,
    diff: Diff,
    trial: str,
    since_s: float,
    previous: AnalysisStatus | None,
    settings: Analysis,
) -> Result:
    diff = diff.limited_to(step.databases)
    fleet, policy, changed = diff.fleet, diff.candidate, diff.changed
    if not changed:
        return Result(Verdict.PASSED, "the candidate changes nothing for this step's databases")
    if step.databases:
        changed = [name for name in changed if name in step.databases] or changed

    @cache
    def traffic() -> Traffic:
        # What a nodeSelector leaves out is for a later step to judge.
        essential = () if step.node_selector else diff.essential.intersection(changed)
        return diff.traffic(canaries.selected(fleet, step), changed, essential)

    judged = previous.judged if previous else ()
    choice = canaries.choose(fleet, step, changed, trial, traffic, judged)
    if len(choice.lost) >= max(MIN_LOST, choice.wanted + 1):
        message = f"{len(choice.lost)} canary nodes went silent, {choice.lost[0].name} among them"
        return Result(Verdict.FAILED, message, analysis=previous)
    if not choice.canaries and previous is None:
        message = f"waiting for an eligible node whose agent reports pods of {_few(changed)}"
        return Result(Verdict.INCONCLUSIVE, message)

    analysis = previous
    if analysis is None or is_due(analysis, settings.window_s, fleet.now_s):
        nodes = sorted(choice.canaries, key=lambda node: node.name)
        evidence = Trial(
            candidate=policy.revision,
            started_at_s=since_s,
            duration_s=step.duration.seconds,
            canary={node.name: _windows(fleet, node, traffic(), changed) for node in nodes},
            traffic=traffic(),
            settings=settings,
            watched=diff.watched,
            new_model=diff.new_model,
        )
        # The analysis comes first, so that it sees which work the canaries have ceased to carry.
        analysis = judge(previous, evidence, diff.promql, fleet.now_s)
        choice = canaries.move(choice, traffic(), analysis.judged)
    given, lost = (frozenset(n.name for n in each) for each in (choice.canaries, choice.lost))
    assignment = Assignment(trial, Role.CANARY, policy, given, lost)
    return Result(analysis.verdict, analysis.message, assignment, analysis)


def proven(step: Canary, diff: Diff, judged: Collection[str]) -> set[str]:
    """What of a step's judged work holds for the whole candidate and the whole fleet."""
    if not (step.databases or step.node_selector):
        return set(judged)
    unapplied = set(diff.changed).difference(step.databases) if step.databases else ()
    names = {node.name for node in canaries.selected(diff.fleet, step)}
    traffic = diff.whole_traffic()
    return {
        str(work)
        for work in traffic.shares
        if str(work) in judged and work.database not in unapplied and names & traffic.carriers(work)
    }


def untried(diff: Diff, judged: Collection[str]) -> list[str]:
    """The work, and the idle entries, that promotion would change with no evidence."""
    traffic = diff.whole_traffic()
    work = [str(work) for work in traffic.shares if str(work) not in judged]
    return work + traffic.lacking([*traffic.shares, *map(Work.parse, judged)])


def _windows(fleet: Fleet, node: Node, traffic: Traffic, changed: list[str]) -> Sequence[Window]:
    """Where the changed entries are idle, their neighbours say nothing about the change."""

    def own(window: Window) -> Window:
        rows = tuple(counts for counts in window.databases if counts.database in changed)
        return window.model_copy(update={"databases": rows})

    windows = report.windows if (report := fleet.report(node)) else ()
    return windows if node.name in traffic.busy else [own(window) for window in windows]


def _few(names: list[str]) -> str:
    return " or ".join(names[:3]) + (" or others" if len(names) > 3 else "")
