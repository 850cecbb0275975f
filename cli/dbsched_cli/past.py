"""Finds a pod's periods, which stay on the node where it ran."""

from datetime import datetime

from dbsched_api.periods import Period
from dbsched_cli import installation, workloads
from dbsched_cli.agents import Agents
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure
from dbsched_cli.explanation import why_unmanaged

MOST_NODES_SEARCHED = 64


def periods_of(
    cluster: Cluster,
    home: str | None,
    pod: str,
    namespace: str | None,
    since_s: float,
    until_s: float,
) -> tuple[str, list[Period]]:
    """With its full name. One that has gone, or is younger than that, is sought on every node."""
    agents = Agents(cluster, installation.find_home(cluster, home))
    found, nodes = None, list(agents.pods)[:MOST_NODES_SEARCHED]
    try:
        found = workloads.one_pod(cluster, pod, namespace)
        name = workloads.full_name(found)
    except Failure:
        if "/" not in pod and not namespace:
            raise
        name = pod if "/" in pod else f"{namespace}/{pod}"
    own = found["spec"].get("nodeName") if found else None
    if found and own in agents.pods:
        born_s = datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp()
        nodes = list({own, *(nodes if born_s > since_s else ())})
    periods: list[Period] = []
    for node, answer in agents.each(
        lambda node: agents.periods(node, since_s, until_s, name), nodes
    ):
        if not isinstance(answer, Failure):
            periods += answer
        elif node == own or len(nodes) == 1:
            raise answer
    if any(each.end_s > since_s for each in periods):
        return name, periods
    why = "no agent watched it then, or its node has gone"
    if found:
        policies = installation.policies(cluster)
        why = why_unmanaged(found, workloads.node_of(cluster, found), policies) or why
    raise Failure(f"there is no record of {name} in that time: {why}")
