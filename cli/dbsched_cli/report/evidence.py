"""Gathers what a report is made from, and notes what could not be had."""

from dataclasses import dataclass, field

from dbsched_api.live import NodeState
from dbsched_api.policy import SchedulingPolicy
from dbsched_cli import installation
from dbsched_cli.agents import Agents
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure, listed
from dbsched_cli.report import prometheus
from dbsched_cli.report.history import History


@dataclass(slots=True)
class Evidence:
    since_s: float
    now_s: float
    policies: list[SchedulingPolicy]
    history: History
    states: list[NodeState] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def gather(cluster: Cluster, home: str, url: str | None, since_s: float, now_s: float) -> Evidence:
    """A Prometheus that the user names must answer. The one from the install need not."""
    policies, agents = installation.policies(cluster), Agents(cluster, home)
    gaps: list[str] = []
    history = None
    try:
        if address := url or prometheus.configured_url(cluster, home):
            history = prometheus.read_history(cluster, address, since_s, now_s)
    except Failure as failure:
        if url:
            raise
        gaps.append(f"Prometheus was not used: {failure}.")

    failures: dict[str, Failure] = {}
    if history is None:
        minutes = History("the agents' own records", 60)
        for node, found in agents.each(lambda node: agents.history(node, since_s), agents.pods):
            if isinstance(found, Failure):
                failures[node] = found
            else:
                for interval in found:
                    minutes.add_interval(interval)
        history = minutes.coarsened()
        gaps.append("Agents keep about a week, and a node that has left took its records with it.")
        if failures:
            first = next(iter(failures.values()))
            gaps.append(f"The records of {listed(failures)} are missing: {first}.")
    if not history.databases:
        raise Failure(" ".join(["there is no history to report on; see dbsched doctor.", *gaps]))

    evidence = Evidence(since_s, now_s, policies, history, gaps=gaps)
    for node, state in agents.each(agents.state, agents.pods.keys() - failures.keys()):
        if isinstance(state, NodeState):
            evidence.states.append(state)
        else:
            failures[node] = state
    if failures:
        gaps.append(f"There is no process graph from {listed(failures)}.")
    return evidence
