"""One namespace's part of an agent's answers."""

from dbsched_api.gateway import OTHER_NAMESPACES
from dbsched_api.live import NodeState
from dbsched_api.periods import Neighbour, Period
from dbsched_api.schedule_status import Problem

_NODE_WIDE = (
    "This concerns the whole node. The cluster's administrator sees more in dbsched doctor."
)


def is_in(namespace: str, name: str | None) -> bool:
    """Of a pod or an entry."""
    return (name or "").startswith(f"{namespace}/")


def node_state(state: NodeState, namespace: str) -> NodeState:
    """Each field is named, so that a new one is withheld until someone has thought about it."""
    processes = [each for each in state.processes if is_in(namespace, each.pod)]
    tids = {each.tid for each in processes}
    pods = [each for each in state.pods if is_in(namespace, each.pod)]
    # A message about the whole node may name any pod or entry.
    node_wide = {each.reason for each in state.problems if not (each.pod or each.database)}
    return NodeState(
        node=state.node,
        time=state.time,
        policy=state.policy,
        mode=state.mode,
        revision=state.revision,
        candidate=state.candidate,
        model=state.model,
        stopped=state.stopped,
        fallback=state.fallback,
        overrides=state.overrides,
        cores=state.cores if pods else None,
        busy_cores=state.busy_cores if pods else None,
        classes=state.classes if pods else {},
        pods=pods,
        spared={pod: why for pod, why in state.spared.items() if is_in(namespace, pod)},
        within_requests=[pod for pod in state.within_requests if is_in(namespace, pod)],
        tasks=sum(work.tasks for pod in pods for work in pod.classes.values()),
        processes=processes,
        edges=[each for each in state.edges if {each.source, each.target} <= tids],
        problems=[
            *(each for each in state.problems if is_in(namespace, each.pod or each.database)),
            *(Problem(reason=reason, message=_NODE_WIDE) for reason in sorted(node_wide)),
        ],
        statement_sensor=state.statement_sensor,
    )


def period(of_own_pod: Period, namespace: str) -> Period:
    neighbours = [each for each in of_own_pod.neighbours if is_in(namespace, each.pod)]
    if others := [each for each in of_own_pod.neighbours if each not in neighbours]:
        together = Neighbour(
            pod=OTHER_NAMESPACES,
            usage_cores=sum(each.usage_cores for each in others),
            request_cores=sum(each.request_cores for each in others),
            database=None,
        )
        neighbours.append(together)
    return of_own_pod.model_copy(update={"neighbours": neighbours})
