"""A policy's phase and conditions, and an Event for each that changes."""

from collections.abc import Iterator
from typing import NamedTuple

from dbsched_api.database import Mode
from dbsched_api.policy import PolicySpec, SchedulingPolicy
from dbsched_api.policy_status import Condition, Phase, PolicyStatus
from dbsched_api.revision import KERNEL, entries_of
from dbsched_api.schedule_status import Problem
from dbsched_api.stop_keys import FLEET
from dbsched_operator.fleet import Fleet
from dbsched_operator.rollout.state import Event, moment
from dbsched_operator.rollout.steps import Transition
from dbsched_operator.summary import Summary

_WARNING_WHEN = {"Ready": "False", "Degraded": "True", "Conflict": "True", "Stopped": "True"}
_TRANSIENT = ("Fallback", "BuiltinReplaced")
"""The guard at work, and an upgrade's model on its way through a rollout. Both end unaided."""


class Aspect(NamedTuple):
    """A condition, but for its times."""

    holds: bool
    reason: str
    message: str = ""


def describe(
    policy: SchedulingPolicy,
    transition: Transition,
    summary: Summary,
    fleet: Fleet,
    obstacle: Problem | None,
) -> PolicyStatus:
    """`obstacle` is what keeps the operator itself from doing as the spec asks."""
    state, ready = transition.state, _ready(policy, summary)
    stopped = _stopped(policy.spec, summary, fleet)
    phase, message = _phase(policy.spec, transition, summary, ready, stopped, obstacle)
    failure = state.failure
    aspects = {
        "Ready": ready,
        "Healthy": Aspect(phase is Phase.HEALTHY, phase),
        "Progressing": Aspect(phase is Phase.PROGRESSING, phase),
        "Paused": Aspect(True, transition.paused_by, transition.message.partition(";")[0])
        if transition.paused_by
        else Aspect(False, "NotPaused"),
        "RolledBack": Aspect(True, "RolledBack", failure.message)
        if failure
        else Aspect(False, "NotRolledBack"),
        "Degraded": _degraded(policy.spec, summary, ready, obstacle),
        "Conflict": _conflict(fleet),
        "Stopped": stopped,
    }
    return PolicyStatus(
        observed_generation=policy.metadata.generation,
        phase=phase,
        message=message,
        stable_revision=None if state.stable == KERNEL else state.stable,
        candidate_revision=state.candidate,
        exclusions_revision=state.exclusions,
        progress=state.progress,
        analysis=state.analysis,
        shadow=summary.shadow,
        nodes=summary.nodes,
        databases=summary.databases,
        teams=summary.teams,
        problems=summary.problems,
        warnings=summary.warnings,
        conditions=_conditions(aspects, policy.status, policy.metadata.generation, fleet.now_s),
        history=state.history,
        handled=state.handled,
    )


def describe_refused(
    old: PolicyStatus, generation: int, why: Problem, now_s: float
) -> PolicyStatus:
    """For a spec that the API server took and that is to run nowhere. Its history is kept."""
    aspects = {
        kind: Aspect(kind == "Degraded", why.reason, why.message)
        for kind in ("Ready", "Healthy", "Degraded")
    }
    return PolicyStatus(
        observed_generation=generation,
        phase=Phase.DISABLED,
        message=why.message,
        stable_revision=old.stable_revision,
        exclusions_revision=old.exclusions_revision,
        conditions=_conditions(aspects, old, generation, now_s),
        history=old.history,
        handled=old.handled,
    )


def changes(old: PolicyStatus, new: PolicyStatus) -> Iterator[Event]:
    """The rollout reports its own transitions. These are the rest."""
    if new.phase != old.phase and new.phase not in (None, Phase.PROGRESSING, Phase.ROLLED_BACK):
        yield Event(str(new.phase), new.message)
    if old.phase and (was := old.nodes.governed) != new.nodes.governed:
        reason = "NodesJoined" if new.nodes.governed > was else "NodesLeft"
        yield Event(reason, f"it governs {_counted(new.nodes.governed, 'node')}, and had {was}")
    # One about nodes counts them, and must not be announced again for each that is added.
    announced = {warning.reason for warning in old.warnings if not warning.database}
    for warning in new.warnings:
        if warning not in old.warnings and warning.reason not in announced:
            message = ": ".join(filter(None, (warning.database, warning.message)))
            yield Event(warning.reason, message, warning=True)
    before = {condition.type: (condition.status, condition.reason) for condition in old.conditions}
    for now in new.conditions:
        bad = now.status == _WARNING_WHEN.get(now.type)
        if bad and now.reason != "Updating" and before.get(now.type) != (now.status, now.reason):
            # Every agent begins as pending. Kubernetes itself warns of a pod that stays so.
            yield Event(now.reason, now.message, warning=now.reason != "AgentPending")


def _phase(
    spec: PolicySpec,
    transition: Transition,
    summary: Summary,
    ready: Aspect,
    stopped: Aspect,
    obstacle: Problem | None,
) -> tuple[Phase, str]:
    state = transition.state
    pods = sum(database.pods for database in (*summary.databases, summary.teams) if database)
    where = f"{_counted(pods, 'pod')} on {_counted(summary.nodes.governed, 'node')}"
    if spec.mode is Mode.DISABLED:
        return Phase.DISABLED, "nothing is watched or changed"
    if spec.mode is Mode.ENFORCE and obstacle:
        return Phase.PAUSED, obstacle.message
    if spec.mode is Mode.SHADOW or (state.stable == KERNEL and not (state.candidate or spec.teams)):
        watching = f"watching {where}, and changing nothing" if ready.holds else ready.message
        return Phase.SHADOWING, obstacle.message if obstacle else watching
    if state.failure:
        nothing = "none of its own entries is enforced" if spec.teams else "nothing is enforced"
        in_force = nothing if state.stable == KERNEL else f"{state.stable} is stable"
        cure = "change the spec, or name the revision in rollout.retry"
        return Phase.ROLLED_BACK, (
            f"{state.candidate} was rolled back, and {in_force}: {state.failure.message}; {cure}"
        )
    if state.candidate:
        return Phase.PAUSED if transition.paused_by else Phase.PROGRESSING, transition.message
    if stopped.reason == "FleetStopped":
        return Phase.PAUSED, stopped.message
    if state.stable == KERNEL:
        if not ready.holds:
            return Phase.PROGRESSING, ready.message
        return Phase.HEALTHY, f"watching {where}, and enforcing only what teams ask for"
    if not ready.holds:
        return Phase.PROGRESSING, f"{state.stable} is stable; {ready.message}"
    return Phase.HEALTHY, f"{state.stable} is in force for {where}"


def _ready(policy: SchedulingPolicy, summary: Summary) -> Aspect:
    nodes = summary.nodes
    if not nodes.governed and policy.metadata.namespace:
        message = "no pod matches podSelector on the nodes of a policy that admits this namespace"
        return Aspect(False, "NoPods", message)
    if not nodes.governed and nodes.conflicting:
        return Aspect(False, "NoNodes", "other policies govern every node that it selects")
    if not nodes.governed:
        return Aspect(False, "NoNodes", "nodeSelector matches no Linux node")
    counts = f"{nodes.ready} of {nodes.governed} agents are ready"
    if summary.unready:
        return Aspect(False, summary.unready.reason, f"{counts}; {summary.unready.message}")
    return Aspect(True, "AgentsReady", counts)


def _degraded(
    spec: PolicySpec, summary: Summary, ready: Aspect, obstacle: Problem | None
) -> Aspect:
    problems = (problem for problem in summary.problems if problem.reason not in _TRANSIENT)
    if problem := obstacle or next(problems, None):
        return Aspect(True, problem.reason, f"{problem.pod or ''} {problem.message}".strip())
    empty = [
        entry.name
        for entry, found in zip(entries_of(spec), summary.databases, strict=True)
        if not (found.pods or entry.is_batch) and spec.mode.capped(entry.mode) is not Mode.DISABLED
    ]
    if empty and ready.reason == "NoPods":
        return ready._replace(holds=True)
    if empty and ready.holds:
        message = f"no running pod matches {', '.join(empty)}: check namespace and podSelector"
        return Aspect(True, "NoPods", message)
    return Aspect(False, "NoProblems")


def _conflict(fleet: Fleet) -> Aspect:
    if not fleet.conflicts:
        return Aspect(False, "NoConflict")
    others = ", ".join(sorted(fleet.conflicts)[:5])
    nodes = _counted(sum(fleet.conflicts.values()), "node")
    message = f"it selects {nodes} that another policy governs ({others}): merge the policies"
    return Aspect(True, "Conflict", f"{message}, or give them different nodeSelectors")


def _stopped(spec: PolicySpec, summary: Summary, fleet: Fleet) -> Aspect:
    if held := fleet.stopped(entry.name for entry in entries_of(spec)):
        reason = "FleetStopped" if FLEET in held else "DatabaseStopped"
        return Aspect(True, reason, f"dbsched stop holds {', '.join(held)} until it is cleared")
    if summary.switched_off:
        return Aspect(True, "NodesOff", f"switched off on {_counted(summary.switched_off, 'node')}")
    return Aspect(False, "NotStopped")


def _conditions(
    aspects: dict[str, Aspect], old: PolicyStatus, generation: int, now_s: float
) -> tuple[Condition, ...]:
    since = {(c.type, c.status == "True"): c.last_transition_time for c in old.conditions}
    return tuple(
        Condition(
            type=kind,
            status="True" if aspect.holds else "False",
            reason=str(aspect.reason),
            message=aspect.message,
            last_transition_time=since.get((kind, aspect.holds), moment(now_s)),
            observed_generation=generation,
        )
        for kind, aspect in aspects.items()
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
