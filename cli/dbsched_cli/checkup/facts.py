"""Everything that the doctor reads. What cannot be read is None, and is reported as such."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import NamedTuple, TypeVar

from dbsched_api import crd
from dbsched_api.kube.client import Json
from dbsched_api.labels import AGENT_NAME
from dbsched_api.live import NodeState
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.schedule import NodeSchedule
from dbsched_cli import installation, teams, workloads
from dbsched_cli.agents import Agents
from dbsched_cli.cluster import Cluster, segment
from dbsched_cli.errors import Failure
from dbsched_cli.suggestions import Seen, Suggestion, suggest
from dbsched_cli.teams import Listing
from dbsched_cli.workloads import Dormant

T = TypeVar("T")

_ADVICE_FROM_S = 24 * 3600
_NODES_SAMPLED = 32


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    OK = "ok"


class Note(NamedTuple):
    level: Level
    reason: str
    subject: str
    message: str
    """The cause and the cure."""


@dataclass(slots=True)
class Facts:
    now: datetime
    unread: list[Note] = field(default_factory=list)
    crds: dict[str, Json | None] = field(default_factory=dict)
    """By name; None for one that is not installed."""
    home: str | None = None
    namespace: Json | None = None
    operators: list[Json] | None = None
    daemon_sets: list[Json] | None = None
    """Of all namespaces."""
    refusals: list[Json] | None = None
    """The Events of failures to create an agent's pod."""
    stops: dict[str, str] | None = None
    policies: list[SchedulingPolicy] | None = None
    teams: Listing | None = None
    """None too if no policy admits any."""
    schedules: list[NodeSchedule] | None = None
    nodes: list[Json] | None = None
    pods: dict[str, list[Json]] = field(default_factory=dict)
    """Those that have not finished, by namespace, for the namespaces that policies name."""
    dormant: dict[str, list[Dormant]] = field(default_factory=dict)
    """By namespace, too."""
    agent_pods: dict[str, Json] | None = None
    """By node."""
    states: dict[str, NodeState | Failure] = field(default_factory=dict)
    """By node."""
    suggestions: list[Suggestion] = field(default_factory=list)


def gather(cluster: Cluster, home: str | None) -> Facts:
    cluster.read("/version")
    facts = Facts(datetime.now(UTC))

    def attempt(what: str, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except Failure as failure:
            absent = isinstance(failure, installation.NotInstalled)
            reason = "NotInstalled" if absent else "NotChecked"
            facts.unread.append(Note(Level.ERROR, reason, what, str(failure)))
            return None

    def listing(what: str, path: str, fields: str = "") -> list[Json] | None:
        return attempt(what, lambda: list(cluster.scan(path, fieldSelector=fields)))

    def definitions() -> dict[str, Json | None]:
        names = (definition["metadata"]["name"] for definition in crd.definitions())
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        return {name: cluster.get(f"{path}/{name}") for name in names}

    facts.crds = attempt("CRDs", definitions) or {}
    facts.nodes = listing("nodes", "/api/v1/nodes")
    facts.daemon_sets = listing("DaemonSets", "/apis/apps/v1/daemonsets")
    if all(facts.crds.values()):
        facts.policies = attempt("policies", installation.policies, cluster)
        facts.teams = attempt("teams", teams.admitted_by, cluster, facts.policies or ())
        facts.schedules = attempt("NodeSchedules", list, installation.schedules(cluster))
    for name in {entry.namespace for each in facts.policies or () for entry in each.spec.databases}:
        pods: list[Json] | None = attempt(f"pods in {name}", list, workloads.pods(cluster, name))
        if pods is not None:
            facts.pods[name] = pods
            facts.dormant[name] = attempt(f"jobs in {name}", workloads.dormant, cluster, name) or []

    facts.home = attempt("dbsched", installation.find_home, cluster, home)
    if facts.home:
        within = f"namespaces/{segment(facts.home)}"
        facts.namespace = attempt("its namespace", cluster.get, f"/api/v1/{within}")
        named = f"metadata.name={installation.OPERATOR_NAME}"
        facts.operators = listing("the operator", f"/apis/apps/v1/{within}/deployments", named)
        refused = f"involvedObject.name={AGENT_NAME},reason=FailedCreate"
        facts.refusals = listing("Events", f"/api/v1/{within}/events", refused)
        facts.stops = attempt("stops", installation.stops, cluster, facts.home)
        if agents := attempt("agents", Agents, cluster, facts.home):
            facts.agent_pods = agents.pods
            facts.states = dict(agents.each(agents.state, agents.pods))
            facts.suggestions = _suggestions(cluster, agents, facts)
    return facts


def _suggestions(cluster: Cluster, agents: Agents, facts: Facts) -> list[Suggestion]:
    """From the last day. Someone who may not read periods is advised only on rules."""
    seen, now_s = Seen(), facts.now.timestamp()
    hosts = [
        node for node, each in facts.states.items() if isinstance(each, NodeState) and each.pods
    ]
    read = partial(agents.periods, since_s=now_s - _ADVICE_FROM_S, until_s=now_s)
    for _, periods in agents.each(read, hosts[:_NODES_SAMPLED]):
        seen.add(() if isinstance(periods, Failure) else periods)
    find_pod = partial(workloads.pod_if_known, cluster)
    databases = facts.teams.databases if facts.teams else ()
    return suggest(facts.policies or (), seen, find_pod, facts.home or "", databases)
