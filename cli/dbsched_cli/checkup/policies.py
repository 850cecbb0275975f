"""Checks that each policy selects what it means to."""

from collections.abc import Iterator

from dbsched_api.database import Database, Mode
from dbsched_api.kube.client import Json
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase
from dbsched_cli import teams
from dbsched_cli.checkup import selectors
from dbsched_cli.checkup.facts import Facts, Level, Note
from dbsched_cli.errors import listed
from dbsched_cli.explanation import governor_of
from dbsched_cli.starter.products import is_pooler
from dbsched_cli.units import count


def examine(facts: Facts) -> Iterator[Note]:
    if facts.policies == []:
        yield Note(Level.WARNING, "NoPolicy", "policies", "there is none; dbsched init writes one")
    for policy in facts.policies or ():
        subject, status = f"policy {policy.metadata.name}", policy.status
        if status.observed_generation != policy.metadata.generation:
            message = "the operator has not seen its latest edit; if this lasts, read its log"
            yield Note(Level.WARNING, "NotObserved", subject, message)
        elif status.phase is Phase.ROLLED_BACK:
            yield Note(Level.WARNING, "RolledBack", subject, status.message)
        yield from _obstacles(policy)
        governed = None
        if facts.nodes is not None:
            ours = (n for n in facts.nodes if governor_of(n, facts.policies or ()) is policy)
            governed = {node["metadata"]["name"] for node in ours}
            yield _nodes(policy, facts.nodes, governed)
        for entry in policy.spec.databases:
            if (
                entry.namespace in facts.pods
                and policy.spec.mode.capped(entry.mode) != Mode.DISABLED
            ):
                yield from _pods(policy, entry, facts, governed)
    if facts.teams is not None:
        yield from _teams(teams.summarise(facts.teams))


def _teams(summary: teams.Summary) -> Iterator[Note]:
    """A team's fault is no error of the installation's."""
    yield Note(Level.OK, "Teams", "teams", summary.sentence)
    for name, reason, message in summary.examples:
        yield Note(Level.WARNING, reason, f"ScheduledDatabase {name}", message)
    if more := summary.troubled - len(summary.examples):
        message = f"{more} more are in trouble; kubectl get scheduleddatabases -A lists them"
        yield Note(Level.WARNING, "Teams", "teams", message)


def _obstacles(policy: SchedulingPolicy) -> Iterator[Note]:
    """What only the operator knows. Selectors and the agents' problems are checked first-hand."""
    subject = f"policy {policy.metadata.name}"
    for warning in policy.status.warnings:
        where = f"database {warning.database}" if warning.database else subject
        yield Note(Level.WARNING, warning.reason, where, warning.message)
    covered = {"NoPods", "CrdSkew", *(problem.reason for problem in policy.status.problems)}
    for each in policy.status.conditions:
        if (each.type, each.status) == ("Degraded", "True") and each.reason not in covered:
            yield Note(Level.ERROR, each.reason, subject, each.message)


def _labels(found: Json) -> dict[str, str]:
    return dict(found["metadata"].get("labels", {}))


def _nodes(policy: SchedulingPolicy, nodes: list[Json], governed: set[str]) -> Note:
    subject = f"policy {policy.metadata.name}"
    selected = {
        n["metadata"]["name"] for n in nodes if policy.spec.node_selector.matches(_labels(n))
    }
    if not selected:
        message = "nodeSelector matches no node; compare it with kubectl get nodes --show-labels"
        return Note(Level.ERROR, "NoNodes", subject, message)
    if lost := selected - governed:
        message = f"another policy governs {listed(lost)}; merge them, or separate their nodes"
        return Note(Level.WARNING if governed else Level.ERROR, "Conflict", subject, message)
    return Note(Level.OK, "Nodes", subject, f"governs {count(len(governed), 'node')}")


def _pods(
    policy: SchedulingPolicy, entry: Database, facts: Facts, governed: set[str] | None
) -> Iterator[Note]:
    subject = f"database {entry.name}"
    matched = [
        pod for pod in facts.pods[entry.namespace] if entry.pod_selector.matches(_labels(pod))
    ]
    if not matched:
        yield _no_pods(policy, entry, facts)
        return
    earlier = policy.spec.databases[: policy.spec.databases.index(entry)]
    own = [p for p in matched if not any(e.selects(entry.namespace, _labels(p)) for e in earlier)]
    if not own:
        message = "an earlier entry selects all of its pods; move it up, or narrow that one"
        yield Note(Level.ERROR, "NoPods", subject, message)
        return
    if poolers := [pod["metadata"]["name"] for pod in own if is_pooler(pod)]:
        message = f"podSelector matches the pooler {listed(poolers)}; narrow it to the servers"
        yield Note(Level.WARNING, "PoolerSelected", subject, message)
    outside = [
        pod["metadata"]["name"]
        for pod in own
        if governed is not None and (node := pod["spec"].get("nodeName")) and node not in governed
    ]
    if outside:
        message = f"this policy does not govern the nodes of {listed(outside)}; widen nodeSelector"
        level = Level.ERROR if len(outside) == len(own) else Level.WARNING
        yield Note(level, "PodsElsewhere", subject, message)
    else:
        yield Note(Level.OK, "Pods", subject, f"selects {count(len(own), 'pod')}")


def _no_pods(policy: SchedulingPolicy, entry: Database, facts: Facts) -> Note:
    subject, namespace = f"database {entry.name}", entry.namespace
    pods, dormant = facts.pods[namespace], facts.dormant[namespace]
    for what, labels in dormant:
        if entry.pod_selector.matches(labels):
            return Note(Level.OK, "Pods", subject, f"selects {what}; none of its pods runs now")
    known = {pod["metadata"]["name"]: _labels(pod) for pod in pods} | dict(dormant)
    unclaimed = {
        name: labels
        for name, labels in known.items()
        if not any(each.selects(namespace, labels) for each in policy.spec.databases)
    }
    if not known:
        message = f"there is no pod in the namespace {namespace}; check its spelling"
    elif nearest := selectors.nearest(entry.pod_selector, unclaimed):
        message = f"podSelector matches no pod; the nearest, {nearest}"
    else:
        cure = f"compare it with kubectl -n {namespace} get pods --show-labels"
        message = f"podSelector matches no pod; {cure}"
    if entry.is_batch:
        # Airflow, Argo and Spark leave nothing behind between runs.
        return Note(Level.WARNING, "NoPods", subject, f"unless it is between runs: {message}")
    return Note(Level.ERROR, "NoPods", subject, message)
