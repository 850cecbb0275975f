"""Chooses the way to an agent: directly for those who may, and otherwise through the gateway."""

from collections.abc import Callable

from dbsched_api.live import NodeState
from dbsched_cli import workloads
from dbsched_cli.agents import Agents
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure, listed
from dbsched_cli.gateway import Gateway


def of_pod(cluster: Cluster, home: str, namespace: str, node: str | None) -> Agents | Gateway:
    """Its present is on its `node`. With None it is for its past, which takes a port-forward."""
    if cluster.may("get", "pods/proxy" if node else "pods/portforward", home):
        return Agents(cluster, home, node)
    return Gateway(cluster, home, namespace)


def of_node(
    cluster: Cluster, home: str, team: str | None, node: str | None
) -> Callable[[], NodeState]:
    """A function that reads the node's state, or one team's part of it."""
    if team or not cluster.may("get", "pods/proxy", home):
        team = team or cluster.namespace
        gateway, host = Gateway(cluster, home, team), node or _only_node(cluster, team)
        return lambda: gateway.named_state(host)
    agents = Agents(cluster, home, node)
    chosen = agents.choose(node)

    def gather() -> NodeState:
        nonlocal agents
        try:
            return agents.named_state(chosen)
        except Failure:
            agents = Agents(cluster, home, chosen)  # Its pod may have been replaced.
            raise

    return gather


def _only_node(cluster: Cluster, team: str) -> str:
    nodes = {node for pod in workloads.pods(cluster, team) if (node := pod["spec"].get("nodeName"))}
    if not nodes:
        raise Failure(f"no pod of the namespace {team} is on a node; give yours with -n")
    if len(nodes) > 1:
        raise Failure(f"the pods of {team} are on several nodes, so name one: {listed(nodes)}")
    return str(nodes.pop())
