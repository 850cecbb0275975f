"""Checks each governed node's agent, and says what nodes and databases support."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from typing import NamedTuple

from dbsched_api.database import team_of
from dbsched_api.kube.client import Json
from dbsched_api.live import NodeState, PodState
from dbsched_api.schedule import NodeSchedule
from dbsched_api.schedule_status import TEAMS
from dbsched_cli.checkup.facts import Facts, Level, Note
from dbsched_cli.errors import Failure
from dbsched_cli.teams import MOST_NAMED
from dbsched_cli.units import duration
from dbsched_operator.daemonset import STARTUP_S, trouble_of

_SILENT_WINDOWS = 6
"""An agent with no candidate reports every third window."""
_MIN_SILENCE_S = 30
_ADVISORY = {
    "LimitBound",
    "ShareUnreachable",
    "OverRequest",
    "OutsideWrite",
    "LeaseExpired",
    "StatementsPolled",
}
_ADVISORY |= {"ModelOutdated", "BuiltinReplaced"}
"""Problems with which dbsched still protects the pod as far as it can."""
_SIGHTS = {"locks": "sessions and locks", "names": "names only", "blind": "nothing inside"}


class NodeSupport(NamedTuple):
    nodes: list[str]
    version: str
    capabilities: dict[str, str]


class DatabaseSupport(NamedTuple):
    database: str
    engine: str
    pods: int
    sees: str
    latency: str
    """The source for each class that has one."""
    role: str | None
    names: list[str]
    """Of its pods. The teams share a row, which names only some."""


def examine(facts: Facts) -> Iterator[Note]:
    own = version("dbsched")
    for schedule in facts.schedules or ():
        node, status = schedule.metadata.name, schedule.status
        subject = f"node {node}"
        if trouble := _trouble(schedule, facts):
            yield trouble
            continue
        assert status
        if status.version != own:
            message = f"its agent is {status.version} and this command is {own}; use one release"
            yield Note(Level.WARNING, "VersionSkew", subject, message)
        for switch, cure in (
            ("node", f"it is annotated; run: kubectl annotate node {node} dbsched.io/off-"),
            ("restore", "dbsched restore was run on it; run that again there, with --clear"),
        ):
            if switch in status.latches:
                yield Note(Level.WARNING, "SwitchedOff", subject, cure)
        if isinstance(state := facts.states.get(node), Failure):
            message = f"{state}; top, explain and report need this"
            yield Note(Level.WARNING, "AgentUnreachable", subject, message)
        for problem in status.problems:
            level = Level.WARNING if problem.reason in _ADVISORY else Level.ERROR
            where = f"pod {problem.pod}" if problem.pod else subject
            yield Note(level, problem.reason, where, problem.message)


def _trouble(schedule: NodeSchedule, facts: Facts) -> Note | None:
    pod = (facts.agent_pods or {}).get(schedule.metadata.name)
    note = _why_silent(schedule, pod, facts)
    if note and pod and _is_starting(pod, facts.now):
        return Note(Level.WARNING, "AgentStarting", note.subject, "its agent is starting; wait")
    return note


def _is_starting(pod: Json, now: datetime) -> bool:
    """For the first time, and for no longer than its startup probe allows."""
    times = []
    for container in pod.get("status", {}).get("containerStatuses", ()):
        state = container["state"]
        creating = state.get("waiting", {}).get("reason") == "ContainerCreating"
        if container.get("restartCount") or not (creating or "running" in state):
            return False
        times.append(
            state.get("running", {}).get("startedAt") or pod["metadata"]["creationTimestamp"]
        )
    return bool(times) and (now - datetime.fromisoformat(max(times))).total_seconds() < STARTUP_S


def _why_silent(schedule: NodeSchedule, pod: Json | None, facts: Facts) -> Note | None:
    subject, status = f"node {schedule.metadata.name}", schedule.status
    if facts.agent_pods is not None and pod is None:
        message = "it has no agent pod; check Pod Security, and the chart's agent.tolerations"
        return Note(Level.ERROR, "AgentMissing", subject, message)
    if pod and (why := trouble_of(pod)):
        return Note(Level.ERROR, "AgentPending", subject, why)
    log = f"; see kubectl -n {facts.home} logs {pod['metadata']['name']}" if pod else ""
    if status is None:
        return Note(Level.ERROR, "AgentSilent", subject, f"its agent has never reported{log}")
    silent_s = (facts.now - status.heartbeat).total_seconds()
    if silent_s > max(_SILENT_WINDOWS * schedule.spec.window_s, _MIN_SILENCE_S):
        message = f"its agent last reported {duration(silent_s)} ago, or a clock is wrong{log}"
        return Note(Level.ERROR, "AgentSilent", subject, message)
    return None


def node_support(facts: Facts) -> list[NodeSupport]:
    """Nodes that are alike share a row."""
    alike: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
    for schedule in facts.schedules or ():
        if status := schedule.status:
            # The cause after `polled:` is among the checks.
            offers = (
                (name, value.partition(":")[0]) for name, value in status.capabilities.items()
            )
            kind = status.version, tuple(sorted(offers))
            alike[kind].append(schedule.metadata.name)
    return [NodeSupport(nodes, release, dict(offers)) for (release, offers), nodes in alike.items()]


def database_support(facts: Facts) -> list[DatabaseSupport]:
    states = (state for state in facts.states.values() if isinstance(state, NodeState))
    alike = defaultdict(list)
    for pod in (pod for state in states for pod in state.pods):
        database = TEAMS if team_of(pod.database) else pod.database
        row = database, pod.role or "", pod.engine, _SIGHTS[pod.sight], _sources(pod)
        alike[row].append(pod.pod)
    return [
        DatabaseSupport(database, engine, len(names), sees, latency, role or None, shown)
        for (database, role, engine, sees, latency), names in sorted(alike.items())
        for shown in [sorted(names)[: MOST_NAMED if database == TEAMS else None]]
    ]


def _sources(pod: PodState) -> str:
    known = (f"{kind}: {work.latency.source}" for kind, work in pod.classes.items() if work.latency)
    return ", ".join(known) or "none just now"
