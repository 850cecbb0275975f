"""Sums up the agents' reports, in a size that does not depend on their number."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dbsched_api.database import WITH_STATEMENTS, Mode
from dbsched_api.policy import PolicySpec
from dbsched_api.policy_status import DatabaseStatus, NodeCounts
from dbsched_api.revision import entries_of
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import (
    MAX_CHANGES,
    MAX_PROBLEMS,
    TEAMS,
    AgainstRules,
    Problem,
    ScheduleStatus,
    ShadowReport,
)
from dbsched_operator import capabilities
from dbsched_operator.fleet import Fleet, Node
from dbsched_operator.schedules import Order

MAX_MESSAGE = 500
_MODEL_PROBLEMS = ("ModelRefused", "ModelUnavailable")


@dataclass(frozen=True, slots=True)
class Summary:
    nodes: NodeCounts
    databases: tuple[DatabaseStatus, ...]
    teams: DatabaseStatus | None
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    shadow: ShadowReport | None
    unready: Problem | None
    """What is wrong with the worst of the nodes that are not ready."""
    switched_off: int
    """How many nodes have an off switch of their own set."""


def summarise(
    spec: PolicySpec, fleet: Fleet, orders: Mapping[str, Order], in_shadow: str | None
) -> Summary:
    reports = {node.name: report for node in fleet.nodes if (report := fleet.report(node))}
    unready = [
        problem
        for node in fleet.nodes
        if (problem := _unready(node, reports.get(node.name), orders[node.name]))
    ]
    candidates = (
        order.spec.get("candidate") for order in orders.values() if order.asks.lease_until_s
    )
    nodes = NodeCounts(
        governed=len(fleet.nodes),
        ready=len(fleet.nodes) - len(unready),
        canary=sum(bool(held and held["role"] == Role.CANARY) for held in candidates),
        conflicting=sum(fleet.conflicts.values()),
    )
    return Summary(
        nodes,
        _databases(spec, list(reports.values())),
        _teams(list(reports.values())) if spec.teams else None,
        _problems(reports),
        (*capabilities.warnings(spec, reports), *_unmatched_rules(spec, fleet))[:MAX_PROBLEMS],
        _shadow(reports, in_shadow),
        min(unready, key=lambda problem: problem.reason == "Updating", default=None),
        sum(report.switched_off for report in reports.values()),
    )


def _unready(node: Node, report: ScheduleStatus | None, order: Order) -> Problem | None:
    def problem(reason: str, message: str) -> Problem:
        return Problem(reason=reason, message=f"node {node.name}: {message}"[:MAX_MESSAGE])

    if node.refusal and order.asks.differs_from(node.given):
        return problem("ScheduleRefused", f"its NodeSchedule cannot be written: {node.refusal}")
    if report is None:
        if node.last_report is None:
            return problem("AgentPending", node.trouble or "its agent has not reported yet")
        since, cause = node.last_report.heartbeat, node.trouble or "check it and its clock"
        return problem("AgentSilent", f"its last report is dated {since:%FT%TZ}; {cause}")
    candidate = order.spec.get("candidate") if order.asks.lease_until_s else None
    # Renewing a lease moves the generation on, and is nothing that an agent has to catch up with.
    caught_up = node.given and (
        report.candidate_revision == candidate["policy"]["revision"]
        if candidate
        else report.observed_generation >= node.given.generation
    )
    if order.asks.differs_from(node.given) or not caught_up:
        return problem("Updating", "its agent has yet to take up the latest change")
    if report.stable_revision == order.spec["stable"]["revision"]:
        return None
    if any(each.reason in _MODEL_PROBLEMS for each in report.problems):
        return problem("AgentBehind", "its agent cannot run the stable revision; see its problems")
    return problem("Updating", "its agent is loading the stable revision's model")


def _databases(spec: PolicySpec, reports: Sequence[ScheduleStatus]) -> tuple[DatabaseStatus, ...]:
    pods, enforced = Counter[str](), Counter[str]()
    for report in reports:
        for entry in report.databases:
            pods[entry.name] += entry.pods
            enforced[entry.name] += entry.pods if entry.mode is Mode.ENFORCE else 0
    return tuple(
        DatabaseStatus(name=entry.name, pods=pods[entry.name], enforced=enforced[entry.name])
        for entry in entries_of(spec)
    )


def _teams(reports: Sequence[ScheduleStatus]) -> DatabaseStatus:
    entries = [entry for report in reports for team in report.teams for entry in team.databases]
    enforced = sum(entry.pods for entry in entries if entry.mode is Mode.ENFORCE)
    return DatabaseStatus(name=TEAMS, pods=sum(entry.pods for entry in entries), enforced=enforced)


def _problems(reports: Mapping[str, ScheduleStatus]) -> tuple[Problem, ...]:
    kinds: dict[tuple[str, str], list[tuple[str, Problem]]] = {}
    for node, report in reports.items():
        for problem in report.problems:
            kinds.setdefault((problem.reason, problem.database or ""), []).append((node, problem))
        if report.fallback:
            message = f"`rules` decides in the model's place for now: {report.fallback}"
            problem = Problem(reason="Fallback", message=message)
            kinds.setdefault((problem.reason, ""), []).append((node, problem))
    examples = []
    for _, cases in sorted(kinds.items())[:MAX_PROBLEMS]:
        node, problem = cases[0]
        more = f", and {len(cases) - 1} more like it" if len(cases) > 1 else ""
        message = f"{problem.message[:MAX_MESSAGE]} (node {node}{more})"
        examples.append(problem.model_copy(update={"message": message}))
    return tuple(examples)


def _unmatched_rules(spec: PolicySpec, fleet: Fleet) -> tuple[Problem, ...]:
    """A match counts however old its report is. Most of an entry's nodes must have looked."""
    by_sensor = (entry for entry in spec.databases if entry.engine in WITH_STATEMENTS)
    sensed = {rule.key for entry in by_sensor for rule in entry.rules if rule.needs_sensor}
    hosts, matched, unmatched = Counter[str](), set[tuple[str, str]](), Counter[tuple[str, str]]()
    for report in filter(None, (node.last_report for node in fleet.nodes)):
        hosts.update(entry.name for entry in report.databases)
        for rules in report.rules:
            matched.update((rules.database, key) for key in rules.matched)
            looked_for = set(rules.unmatched).difference(sensed if report.why_polled else ())
            unmatched.update((rules.database, key) for key in looked_for)
    return tuple(
        Problem(
            reason="RuleUnmatched",
            database=entry.name,
            message=f"rules[{index}] ({rule.conditions[:MAX_MESSAGE]}) has matched nothing on any "
            "node for over an hour. Unless that work is rare, compare it with the names that the "
            "database shows, and check that no earlier rule takes its work",
        )
        for entry in spec.databases
        for index, rule in enumerate(entry.rules)
        if unmatched[entry.name, rule.key] > hosts[entry.name] / 2
        and (entry.name, rule.key) not in matched
    )


def _shadow(reports: Mapping[str, ScheduleStatus], revision: str | None) -> ShadowReport | None:
    shadows = [
        report.shadow
        for report in reports.values()
        if report.shadow and report.shadow.revision == revision and report.shadow.ticks > 0
    ]
    if not shadows:
        return None
    ticks = sum(shadow.ticks for shadow in shadows)
    changes = [change[:MAX_MESSAGE] for shadow in shadows for change in shadow.changes]
    against_rules = Counter[str]()
    for shadow in shadows:
        against_rules.update(dict(shadow.against_rules or ()))
    return ShadowReport(
        revision=shadows[0].revision,
        ticks=ticks,
        divergence=round(sum(shadow.divergence * shadow.ticks for shadow in shadows) / ticks, 4),
        overridden_ticks=sum(shadow.overridden_ticks for shadow in shadows),
        fallback_ticks=sum(shadow.fallback_ticks for shadow in shadows),
        changes=tuple(changes[:MAX_CHANGES]),
        against_rules=AgainstRules(**against_rules) if against_rules else None,
    )
