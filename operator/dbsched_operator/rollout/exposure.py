"""What a shadow or a canary step gives the nodes, and what their reports say about it."""

from collections.abc import Mapping
from dataclasses import dataclass

from dbsched_api.analysis import AnalysisStatus, Design, Verdict
from dbsched_api.database import Mode
from dbsched_api.revision import Resolved
from dbsched_api.rollout import Analysis, Canary, Shadow
from dbsched_api.schedule import Role
from dbsched_operator.analysis import Reading, Trial, judge
from dbsched_operator.fleet import Fleet
from dbsched_operator.rollout import canaries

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
class Contest:
    """A candidate against the stable revision, both as the nodes would run them."""

    stable: Resolved
    candidate: Resolved
    fleet: Fleet
    readings: Mapping[str, Reading]


@dataclass(frozen=True, slots=True)
class Result:
    verdict: Verdict
    message: str
    exposure: Exposure | None = None
    analysis: AnalysisStatus | None = None


def in_shadow(step: Shadow, contest: Contest, trial: str, since_s: float) -> Result:
    """A shadow passes once its time is up, provided that it has really been deciding."""
    fleet, revision = contest.fleet, contest.candidate.revision
    names = frozenset(node.name for node in fleet.nodes)
    exposure = Exposure(trial, Role.SHADOW, contest.candidate, names)
    deciding = sum(
        report.candidate_revision == report.shadow.revision == revision and report.shadow.ticks > 0
        for node in fleet.nodes
        if (report := fleet.report(node)) and report.shadow and canaries.hosted(fleet, node)
    )
    if not deciding:
        message = "waiting for an agent that has selected pods to report a decision"
        return Result(Verdict.INCONCLUSIVE, message, exposure)
    time_is_up = fleet.now_s >= since_s + step.duration.seconds
    message = f"deciding in shadow on {deciding} of {len(names)} nodes for {step.duration}"
    return Result(Verdict.PASSED if time_is_up else Verdict.INCONCLUSIVE, message, exposure)


def as_canary(
    step: Canary,
    contest: Contest,
    trial: str,
    since_s: float,
    previous: AnalysisStatus | None,
    settings: Analysis,
) -> Result:
    fleet, policy = contest.fleet, _limited_to(step.databases, contest)
    changed = [entry.name for entry in canaries.changed_entries(contest.stable, policy)]
    if not changed:
        return Result(Verdict.PASSED, "the candidate changes nothing for this step's databases")
    if step.databases:
        changed = [name for name in changed if name in step.databases] or changed
    choice = canaries.choose(fleet, step, changed, trial)
    if len(choice.lost) >= max(MIN_LOST, choice.wanted + 1):
        message = f"{len(choice.lost)} canary nodes went silent, {choice.lost[0].name} among them"
        return Result(Verdict.FAILED, message, analysis=previous)
    if not choice.canaries and previous is None:
        message = f"waiting for an eligible node whose agent reports pods of {_few(changed)}"
        return Result(Verdict.INCONCLUSIVE, message)

    names = frozenset(node.name for node in choice.canaries)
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
        watched={entry.name for entry in policy.databases if entry.mode is not Mode.ENFORCE},
    )
    analysis = judge(previous, evidence, contest.readings, fleet.now_s)
    lost = frozenset(node.name for node in choice.lost)
    switchback = analysis.design is Design.SWITCHBACK
    exposure = Exposure(trial, Role.CANARY, policy, names, lost, switchback)
    return Result(analysis.verdict, analysis.message, exposure, analysis)


def _limited_to(names: tuple[str, ...] | None, contest: Contest) -> Resolved:
    if names is None:
        return contest.candidate
    pairs = zip(contest.stable.databases, contest.candidate.databases, strict=True)
    databases = tuple(new if new.name in names else old for old, new in pairs)
    return contest.candidate.model_copy(update={"databases": databases})


def _few(names: list[str]) -> str:
    return " or ".join(names[:3]) + (" or others" if len(names) > 3 else "")
