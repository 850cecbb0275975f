"""Gathers what a report is made from, and notes what could not be had."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from dbsched_api.live import NodeState
from dbsched_api.periods import MOST_SLOW, Period
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_cli import installation, teams, workloads
from dbsched_cli.agents import Agents
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure, listed
from dbsched_cli.incidents import Incident, find_incidents
from dbsched_cli.report import prometheus
from dbsched_cli.report.effects import Switchbacks
from dbsched_cli.report.headroom import Headroom, predicting
from dbsched_cli.report.history import History, of_intervals
from dbsched_cli.report.nodes import NodeSection, node_section
from dbsched_cli.suggestions import Seen, Suggestion, suggest

_NOW_WITHIN_S = 600


@dataclass(slots=True)
class Evidence:
    since_s: float
    until_s: float
    policies: list[SchedulingPolicy]
    history: History
    databases: Sequence[ScheduledDatabase] = ()
    nodes: list[NodeSection] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    incidents_known: bool = False
    seen: Seen = field(default_factory=Seen)
    suggestions: list[Suggestion] = field(default_factory=list)
    switchbacks: Switchbacks = field(default_factory=Switchbacks)
    headroom: list[Headroom] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def gather(
    cluster: Cluster, home: str, url: str | None, since_s: float, until_s: float, predict_s: float
) -> Evidence:
    """The twin has `predict_s`, and works while the rest is read."""
    policies, agents = installation.policies(cluster), Agents(cluster, home)
    with predicting(agents, policies, since_s, until_s, predict_s) as headroom:
        evidence = _measured(cluster, home, policies, agents, url, since_s, until_s)
        evidence.headroom = list(headroom)
    return evidence


def _measured(
    cluster: Cluster,
    home: str,
    policies: list[SchedulingPolicy],
    agents: Agents,
    url: str | None,
    since_s: float,
    until_s: float,
) -> Evidence:
    """A Prometheus that the user names must answer. The one from the install need not."""
    gaps: list[str] = []
    history = None
    try:
        if address := url or prometheus.configured_url(cluster, home):
            history = prometheus.read_history(cluster, address, since_s, until_s)
    except Failure as failure:
        if url:
            raise
        gaps.append(f"Prometheus was not used: {failure}.")

    failures: dict[str, Failure] = {}
    if history is None:
        history = of_intervals((), since_s, until_s)
        for node, found in agents.each(
            lambda node: of_intervals(agents.history(node, since_s), since_s, until_s), agents.pods
        ):
            if isinstance(found, Failure):
                failures[node] = found
            else:
                history = history.merged(found)
        gaps.append("Agents keep about a week, and a node that has left took its records with it.")
        if failures:
            first = next(iter(failures.values()))
            gaps.append(f"The records of {listed(failures)} are missing: {first}.")
    if not history.databases:
        raise Failure(" ".join(["there is no history to report on; see dbsched doctor.", *gaps]))

    evidence = Evidence(since_s, until_s, policies, history, gaps=gaps)
    try:
        evidence.databases = (teams.admitted_by(cluster, policies) or teams.Listing()).databases
    except Failure as failure:
        gaps.append(f"The teams' ScheduledDatabases were not read: {failure}.")
    _add_nodes(evidence, agents, agents.pods.keys() - failures.keys())
    _add_switchbacks(evidence, agents, agents.pods.keys() - failures.keys())
    find_pod = partial(workloads.pod_if_known, cluster)
    evidence.suggestions = suggest(policies, evidence.seen, find_pod, home, evidence.databases)
    return evidence


def _add_switchbacks(evidence: Evidence, agents: Agents, nodes: set[str]) -> None:
    failures = {}
    for node, found in agents.each(agents.turns, nodes):
        if isinstance(found, Failure):
            failures[node] = found
        else:
            evidence.switchbacks.add_node(found)
    if failures:
        first = next(iter(failures.values()))
        evidence.gaps.append(f"The gain on {listed(failures)} is missing: {first}.")


def _add_nodes(evidence: Evidence, agents: Agents, nodes: set[str]) -> None:
    """Each node's periods are boiled down as they come, since a fleet's would not fit in memory."""

    def read(node: str) -> tuple[NodeState, Sequence[Period] | Failure]:
        state = agents.named_state(node)
        try:
            return state, agents.periods(node, evidence.since_s, evidence.until_s)
        except Failure as failure:
            return state, failure

    gaps = {}
    for node, found in agents.each(read, nodes):
        state, periods = (None, found) if isinstance(found, Failure) else found
        if isinstance(periods, Failure):
            gaps[node], periods = str(periods), []
        if sum(each.slow is not None for each in periods) >= MOST_SLOW:
            evidence.gaps.append(f"Only the latest {MOST_SLOW} slow periods of {node} are here.")
        is_now = state and state.time.timestamp() - evidence.until_s < _NOW_WITHIN_S
        evidence.nodes.append(node_section(node, periods, state if is_now else None))
        evidence.incidents += find_incidents(periods)
        evidence.seen.add(periods)
    evidence.incidents_known = len(gaps) < len(nodes)
    if gaps:
        evidence.gaps.append(
            f"Incidents on {listed(gaps)} are missing: {next(iter(gaps.values()))}."
        )
