"""Checks that each policy selects what it means to."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from dbsched_api.database import Database, Mode
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase
from dbsched_cli.checkup.facts import Facts, Level, Note
from dbsched_cli.cluster import Json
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
                yield from _pods(policy, entry, facts.pods[entry.namespace], governed)


def _obstacles(policy: SchedulingPolicy) -> Iterator[Note]:
    """What only the operator knows. Selectors and the agents' problems are checked first-hand."""
    covered = {"NoPods", "CrdSkew", *(problem.reason for problem in policy.status.problems)}
    for each in policy.status.conditions:
        if (each.type, each.status) == ("Degraded", "True") and each.reason not in covered:
            yield Note(Level.ERROR, each.reason, f"policy {policy.metadata.name}", each.message)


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
        message = f"an older policy governs {listed(lost)}; merge them, or separate their nodes"
        return Note(Level.WARNING if governed else Level.ERROR, "Conflict", subject, message)
    return Note(Level.OK, "Nodes", subject, f"governs {count(len(governed), 'node')}")


def _pods(
    policy: SchedulingPolicy, entry: Database, pods: list[Json], governed: set[str] | None
) -> Iterator[Note]:
    subject = f"database {entry.name}"
    matched = [pod for pod in pods if entry.pod_selector.matches(_labels(pod))]
    if not matched:
        yield Note(Level.ERROR, "NoPods", subject, _nearest(entry, pods))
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


def _nearest(entry: Database, pods: list[Json]) -> str:
    if not pods:
        return f"there is no pod in the namespace {entry.namespace}; check its spelling"
    wanted = entry.pod_selector.match_labels

    def likeness(pod: Json) -> float:
        shared = wanted.keys() & (labels := _labels(pod)).keys()
        return sum(1 + SequenceMatcher(a=wanted[key], b=labels[key]).ratio() for key in shared)

    nearest = max(pods, key=likeness)
    has = _labels(nearest)
    differences = ", ".join(
        f"{key}={has[key]}, not {value}" if key in has else f"no label {key}"
        for key, value in wanted.items()
        if has.get(key) != value
    )
    why = f"has {differences}" if differences else "fails matchExpressions"
    return f"podSelector matches no pod; the nearest, {nearest['metadata']['name']}, {why}"
