"""Why a pod is slow, or not managed, in words."""

from collections.abc import Iterator, Sequence

from dbsched_api.database import WITH_STATEMENTS, Mode
from dbsched_api.kube.client import Json
from dbsched_api.live import IN_SHADOW, NodeState, PodState
from dbsched_api.other_pods import is_exempt
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase
from dbsched_api.revision import entries_of
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_cli.units import count, duration, percent

REASONS = {
    "Share": "its part of its class's budget",
    "Boost": "an SLO was being breached",
    "Overload": "latency-bound work alone filled the node",
    "Yield": "it yields to more urgent work in its container",
    "Order": "it is its statement's place among those of its class",
    "Floor": "its class was getting less than its floor",
    "Lend": "it held a lock that more urgent work waited for",
    "SloAtRisk": "no weight could rank it against a pod whose SLO was at risk",
    "Throttled": "its CPU limit was holding back urgent work",
    "WakeUp": "it waited behind other work when it woke",
    "Monitoring": "it serves the agent's own session, on a crowded server",
    "Locality": "to keep it next to its memory",
}

_NOTABLE_WAIT = 0.1
_BUSY_CORES = 0.01


def why_slow(pod: PodState, node: NodeState) -> Iterator[str]:
    """What holds the pod back at this moment."""
    causes = list(_causes(pod, node))
    for kind, work in pod.classes.items():
        if work.latency and work.slo_s and work.latency.p99_s > work.slo_s:
            p99, slo = duration(work.latency.p99_s), duration(work.slo_s)
            yield f"{kind} is over its SLO: its p99 is {p99}, against {slo}."
    yield from causes
    if not causes and all(work.wait_cores is not None for work in pod.classes.values()):
        locks = " or for locks" if pod.sight == "locks" else ""
        yield f"It is not waiting for CPU{locks}. If it is slow, look at its queries and its disks."
    if pod.sight != "locks" and pod.engine in WITH_STATEMENTS:
        yield "Its lock waits cannot be seen, since the agent has no working connection to it."


def _causes(pod: PodState, node: NodeState) -> Iterator[str]:
    for kind, work in pod.classes.items():
        wanted = (work.usage_cores or 0) + (work.wait_cores or 0)
        share = (work.wait_cores or 0) / wanted if wanted >= _BUSY_CORES else 0
        if share >= _NOTABLE_WAIT:
            outranked = pod.enforced and any(other.rank < kind.rank for other in node.classes)
            aside = ", as less urgent work is meant to" * (outranked and not kind.latency_bound)
            yield f"{kind} waits for a CPU {percent(share)} of the time that it wants one{aside}."
    if pod.throttled_share >= 0.01:
        yield f"A CPU quota throttles it in {percent(pod.throttled_share)} of its periods."
    for problem in node.problems:
        if (problem.pod, problem.reason) == (pod.pod, pod.limit):
            yield problem.message[:1].upper() + problem.message[1:]
    own = {process.tid for process in node.processes if process.pod == pod.pod}
    if blocked := {edge.source for edge in node.edges if edge.kind == "lock"} & own:
        yield f"Locks hold up {count(len(blocked), 'session')}; the chains are below."


def against_rules(pod: PodState, node: NodeState) -> list[str]:
    """What the model does to the pod that `rules` would not. Nothing where there is no model."""
    if node.model in (None, "rules"):
        return []
    if pod.against_rules is not None:
        return pod.against_rules or ["The model decides, and rules would treat it much the same."]
    if node.fallback:
        return [f"Rules decides just now, because the model is set aside: {node.fallback}."]
    return ["Rules decides just now. The model takes over when work has to wait for CPU."]


def why_not_running(pod: Json) -> str | None:
    if not pod["spec"].get("nodeName"):
        return "it is not on a node yet"
    phase = pod.get("status", {}).get("phase")
    return None if phase == "Running" else f"it is {phase}"


def why_unclaimed(claims: Sequence[ScheduledDatabase]) -> str | None:
    """Of those that select a pod, with any that is Disabled last."""
    if not claims:
        return "no ScheduledDatabase of its namespace selects it"
    name, status = claims[0].metadata.name, claims[0].status
    if status.phase is Phase.DISABLED:
        return f"its ScheduledDatabase {name} is Disabled: {status.message}"
    return None


def why_unmanaged(
    pod: Json,
    node: Json | None,
    policies: Sequence[SchedulingPolicy],
    claims: Sequence[ScheduledDatabase] | None = (),
) -> str | None:
    """None if it should be managed, or if that depends on `claims` and they are not known."""
    metadata = pod["metadata"]
    if (why := why_not_running(pod)) or node is None:
        return why or "its node has gone"
    governor = governor_of(node, policies)
    if governor is None:
        return f"no policy selects its node, {node['metadata']['name']}"
    name, labels = governor.metadata.name, metadata.get("labels", {})
    entries = (
        each for each in governor.spec.databases if each.selects(metadata["namespace"], labels)
    )
    if (entry := next(entries, None)) is None:
        why = f"no entry of {name}, the policy that governs its node, selects it"
        if governor.spec.other_pods and not is_exempt(pod):
            return None  # Its agent knows whether the selectors of otherPods match.
        if governor.spec.other_pods:
            why += ", and otherPods never takes system pods or dbsched's own"
        if not (governor.spec.teams or claims):
            return why
        unclaimed = None if claims is None else why_unclaimed(claims)
        return unclaimed and f"{why}, and {unclaimed}"
    if governor.spec.mode.capped(entry.mode) is Mode.DISABLED:
        return f"the entry {entry.name} of {name} is Disabled"
    return None


def why_not_other(pod: Json, node: Json, policies: Sequence[SchedulingPolicy]) -> str | None:
    """For a pod that its agent does not have, and that only `otherPods` could have taken."""
    governor, metadata = governor_of(node, policies), pod["metadata"]
    if governor is None or (others := governor.spec.other_pods) is None:
        return None
    labels = metadata.get("labels", {})
    if any(each.selects(metadata["namespace"], labels) for each in governor.spec.databases):
        return None
    if not others.pod_selector.matches(labels):
        return "no entry selects it, nor does the podSelector of otherPods"
    if others.namespace_selector.keys:
        return "no entry selects it, and the namespaceSelector of otherPods may leave it out"
    return None


def as_its_policy_has_it(pod: PodState, policy: SchedulingPolicy | None) -> PodState:
    """An agent also only watches while a first rollout is under way, or has been rolled back."""
    entries = (
        (each for each in entries_of(policy.spec) if each.name == pod.database) if policy else ()
    )
    if (
        policy
        and pod.hands_off == IN_SHADOW
        and any(policy.spec.mode.capped(each.mode) is Mode.ENFORCE for each in entries)
    ):
        owner = "ScheduledDatabase" if policy.metadata.namespace else "policy"
        why = f"its {owner} asks for Enforce, and is {policy.status.phase}; see dbsched status"
        return pod.model_copy(update={"hands_off": why})
    return pod


def governor_of(node: Json, policies: Sequence[SchedulingPolicy]) -> SchedulingPolicy | None:
    labels = node["metadata"].get("labels", {})
    return min(
        (policy for policy in policies if policy.spec.node_selector.matches(labels)),
        key=lambda policy: policy.precedence,
        default=None,
    )
