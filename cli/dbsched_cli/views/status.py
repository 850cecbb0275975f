"""What `dbsched status` prints."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.text import Text

from dbsched_api.analysis import AnalysisStatus, Verdict
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase
from dbsched_api.revision import KERNEL, entries_of
from dbsched_api.rollout import Step
from dbsched_api.schedule_status import AgainstRules, ShadowReport
from dbsched_api.teams import Teams
from dbsched_cli import stopping, teams
from dbsched_cli.overview import Overview, TeamOverview
from dbsched_cli.teams import Summary
from dbsched_cli.terminal import Cell, facts, heading, table, text
from dbsched_cli.units import count, duration, percent

_STYLES: dict[Phase | Verdict | None, str] = {
    Phase.HEALTHY: "green",
    Phase.ROLLED_BACK: "red",
    Phase.DISABLED: "dim",
    Phase.SHADOWING: "cyan",
    Verdict.PASSED: "green",
    Verdict.FAILED: "red",
}
_FALLBACK = "Fallback"
"""The guard at work, which needs no cure."""
_TROUBLE = ("DATABASE", "REASON", "MESSAGE")


def render(found: Overview) -> RenderableType:
    parts: list[RenderableType] = [
        text(
            f"STOPPED: {stopping.subject(key)}, {why}. To lift it: {stopping.clear_command(key)}\n",
            "bold red",
        )
        for key, why in sorted(found.stops.items())
    ]
    for index, policy in enumerate(found.policies):
        model = policy.spec.model
        rows = [
            ("Model", model.config_map.name if model.config_map else model.builtin),
            ("Teams", _bounds(policy.spec.teams) if policy.spec.teams else None),
        ]
        parts += (*[""] * bool(index), *_policy(policy, rows))
    if not found.policies:
        parts.append(text("There is no SchedulingPolicy yet; dbsched init writes one."))
    return Group(*parts, *(_teams(found.teams) if found.teams else ()))


def render_team(own: TeamOverview) -> RenderableType:
    parts: list[RenderableType] = []
    for each in own.found.databases:
        rows = [("Admitted by", each.status.policy)]
        parts += (*[""] * bool(parts), *_policy(teams.as_policy(each), rows))
    if own.found.unreadable:
        parts += [heading("Unreadable"), table(_TROUBLE, own.found.unreadable)]
    return Group(*parts) if parts else text(f"The namespace {teams.none_in(own.namespace)}.")


def _bounds(admits: Teams) -> str:
    classes = ", ".join(admits.classes) if admits.classes else "any class"
    limit = f"limits up to {admits.max_raise_limit}" if admits.max_raise_limit else "no raiseLimit"
    return f"may claim {classes}; floors up to {admits.max_floor}; {limit}"


def _teams(summary: Summary) -> Iterator[RenderableType]:
    yield heading("Teams")
    yield text(summary.sentence)
    if summary.examples:
        yield table(_TROUBLE, summary.examples)
    if more := summary.troubled - len(summary.examples):
        yield text(f"and {more} more; kubectl get scheduleddatabases -A lists them", "dim")


def _styled(state: Phase | Verdict | None) -> Text:
    return text(state or "Unknown", _STYLES.get(state, "yellow"))


def _policy(policy: SchedulingPolicy, rows: Sequence[tuple[str, Cell]]) -> Iterator[RenderableType]:
    """`rows` are the facts that only its kind has."""
    team, now = policy.metadata.namespace, datetime.now(UTC)
    spec, status, nodes = policy.spec, policy.status, policy.status.nodes
    behind = status.observed_generation != policy.metadata.generation
    stable = status.stable_revision or KERNEL
    yield facts(
        [
            ("ScheduledDatabase" if team else "Policy", policy.metadata.full_name),
            ("Mode", spec.mode),
            ("Phase", _styled(status.phase)),
            ("Message", status.message),
            ("Warning", text("the operator has not seen the latest edit" * behind, "yellow")),
            ("Stable", "none: the kernel alone" if stable == KERNEL else stable),
            ("Candidate", status.candidate_revision),
            *rows,
            ("Fallback", next((p.message for p in status.problems if p.reason == _FALLBACK), None)),
            (
                "Nodes",
                f"{nodes.ready} of {nodes.governed} ready"
                + f", {nodes.canary} canary" * bool(nodes.canary)
                + f", {nodes.conflicting} under another policy" * bool(nodes.conflicting),
            ),
        ]
    )
    if entries_of(spec):
        yield heading("Databases")
        yield _databases(policy)
    if status.progress:
        yield heading("Rollout")
        yield _steps(policy, now)
    if status.shadow:
        revision = status.shadow.revision
        yield heading("Shadow" if revision == KERNEL else f"Shadow of {revision}")
        yield _shadow(status.shadow)
    if status.analysis:
        yield from _analysis(status.analysis, now)
    problems = [
        (condition.reason, None, condition.message)
        for condition in status.conditions
        if teams.is_bad(condition)
        and not any(condition.reason == problem.reason for problem in status.problems)
    ] + [
        (each.reason, each.pod or each.database, each.message)
        for each in (*status.problems, *status.warnings)
        if each.reason != _FALLBACK
    ]
    if problems:
        yield heading("Problems")
        yield table(("REASON", "WHERE", "MESSAGE"), problems)
    if status.history:
        yield heading("History")
        yield table(
            ("REVISION", "OUTCOME", ">AGE", "WHY"),
            ((e.revision, e.outcome, _age(e.time, now), e.message) for e in status.history),
        )


def _age(time: datetime, now: datetime) -> str:
    return duration(max(round((now - time).total_seconds()), 0))


def _databases(policy: SchedulingPolicy) -> RenderableType:
    reported = {entry.name: entry for entry in policy.status.databases}
    rows = []
    for entry in entries_of(policy.spec):
        seen = reported.get(entry.name)
        slo = ", ".join(f"{kind} {duration(p99_s)}" for kind, p99_s in entry.slo.p99_s().items())
        pods = (str(seen.pods), str(seen.enforced)) if seen else (None, None)
        mode = policy.spec.mode.capped(entry.mode)
        rows.append((entry.name, entry.namespace, entry.engine, entry.work_class, mode, *pods, slo))
    columns = ("NAME", "NAMESPACE", "ENGINE", "CLASS", "MODE", ">PODS", ">ENFORCED", "P99 SLO")
    return table(columns, rows)


def _steps(policy: SchedulingPolicy, now: datetime) -> RenderableType:
    progress = policy.status.progress
    assert progress
    running = f"running for {_age(progress.step_started_at, now)}"
    if policy.metadata.namespace:  # The steps are in the policy, which a team cannot read.
        return text(f"Step {progress.step + 1} of {progress.steps}, {running}")
    rows = []
    for index, step in enumerate(policy.spec.rollout.possible_steps[: progress.steps]):
        if index == progress.step:
            state = text(running, "yellow")
        else:
            state = text("passed", "green") if index < progress.step else text("to come", "dim")
        rows.append((str(index + 1), _step(step), state))
    return table((">#", "STEP", "STATE"), rows)


def _step(step: Step) -> str:
    if step.shadow:
        return f"shadow for {step.shadow.duration}"
    if canary := step.canary:
        kind = "selected node" if canary.node_selector else "node"
        amount = canary.nodes or "all"
        nodes = count(amount, kind) if isinstance(amount, int) else f"{amount} of the {kind}s"
        databases = f" of {', '.join(canary.databases)}" if canary.databases else ""
        return f"canary{databases} on {nodes} for {canary.duration}"
    lasting = step.pause and step.pause.duration
    return f"pause for {lasting}" if lasting else "pause until dbsched promote"


def _shadow(shadow: ShadowReport) -> RenderableType:
    ticks = max(shadow.ticks, 1)
    return facts(
        [
            ("Divergence", f"{percent(shadow.divergence)} of the CPU would go to other work"),
            (
                "Guard",
                f"changed {percent(shadow.overridden_ticks / ticks)} "
                f"of {count(shadow.ticks, 'decision')}",
            ),
            (
                "Fallback",
                f"set the model aside in {percent(shadow.fallback_ticks / ticks)} of them",
            ),
            ("Against rules", _against_rules(shadow.against_rules)),
            ("Would change", "\n".join(shadow.changes) or "nothing just now"),
        ]
    )


def _against_rules(counts: AgainstRules | None) -> str | None:
    if not (counts and counts.ticks):
        return None
    kinds = {
        "other statements first": counts.order,
        "other priorities": counts.priority,
        "other weights": counts.weight,
        "other caps": counts.cap,
    }
    found = [f"{kind} in {percent(ticks / counts.ticks)}" for kind, ticks in kinds.items() if ticks]
    chosen = ", ".join(found) or "much the same as rules"
    return (
        f"of {count(counts.ticks, 'sampled decision')} under contention, the model chose {chosen}"
    )


def _analysis(analysis: AnalysisStatus, now: datetime) -> Iterator[RenderableType]:
    yield heading(f"Analysis ({analysis.design.lower()}, {_age(analysis.time, now)} ago)")
    yield Text.assemble(_styled(analysis.verdict), text(f": {analysis.message}"))
    if analysis.findings:
        rows = ((_styled(finding.verdict), finding.message) for finding in analysis.findings)
        yield table(("VERDICT", "MEASURE"), rows)
