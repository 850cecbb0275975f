"""The operator's view of nodes, schedules and agents."""

import logging
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import NamedTuple

from pydantic import ValidationError

from dbsched_api import labels, stop_keys
from dbsched_api.kube.client import SCHEDULES, ApiError, Client, Json
from dbsched_api.schedule_status import Report, ScheduleStatus
from dbsched_operator import daemonset
from dbsched_operator.fleet import Given, Node, NodeTeams
from dbsched_operator.kube.informer import Informer
from dbsched_operator.schedules import Write, given_by

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Schedule:
    uid: str
    generation: int
    given: Given
    teams: NodeTeams | None
    report: ScheduleStatus | None


class AgentPod(NamedTuple):
    node: str | None
    trouble: str | None
    crashed: bool


class Cluster:
    def __init__(self, client: Client, namespace: str) -> None:
        core = f"/api/v1/namespaces/{namespace}"
        agents = {"labelSelector": ",".join(map("=".join, labels.AGENT_LABELS.items()))}
        self._client = client
        self._refusals: dict[str, str] = {}
        self._nodes = Informer(client, "/api/v1/nodes", _node)
        self.schedules = Informer(client, SCHEDULES, _schedule)
        self.pods = Informer(client, f"{core}/pods", _agent_pod, agents)
        self.config_maps = Informer(client, f"{core}/configmaps", _config_map)
        self.informers = (self._nodes, self.schedules, self.pods, self.config_maps)
        self.namespaces = Informer(client, "/api/v1/namespaces", _labels)

    def stops(self) -> dict[str, str]:
        return dict(self.config_maps.items.get(stop_keys.CONFIG_MAP, {}).get("data") or {})

    def nodes(self, no_pod: str) -> dict[str, Node]:
        """By name, in order. `no_pod` is the trouble of a node that has no agent pod."""
        troubles = {pod.node: pod.trouble for pod in self.pods.items.values()}
        nodes = {}
        for name, node in sorted(self._nodes.items.items()):
            schedule = self.schedules.items.get(name)
            given, report = (schedule.given, schedule.report) if schedule else (None, None)
            trouble, refusal = troubles.get(name, no_pod), self._refusals.get(name)
            teams = schedule.teams if schedule else None
            nodes[name] = Node(name, node.labels, node.off, given, report, trouble, refusal, teams)
        self._refusals = {name: why for name, why in self._refusals.items() if name in nodes}
        return nodes

    def give(self, write: Write) -> None:
        node = write.node
        self._refusals.pop(node.name, None)
        try:
            self._write(write)
        except ApiError as error:
            # These two only mean that the cache was a moment behind.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                self._refusals[node.name] = str(error)
            raise

    def release(self, name: str) -> None:
        """An agent that loses its schedule restores the node."""
        self._client.delete(f"{SCHEDULES}/{name}")
        self.schedules.forget(name)

    def _write(self, write: Write) -> None:
        node, manifest = write.node, write.manifest()
        if node.given is None:
            written = self._client.create(SCHEDULES, manifest)
        else:
            ours = ("labels", "ownerReferences")
            changes = {f"/metadata/{key}": manifest["metadata"][key] for key in ours}
            # Untracked, each field having one writer. Tracking slows every later write.
            changes["/metadata/managedFields"] = [{}]
            operations = [
                {"op": "add", "path": path, "value": value}
                for path, value in (changes | {"/spec": manifest["spec"]}).items()
            ]
            try:
                written = self._client.patch_briefly(f"{SCHEDULES}/{node.name}", operations)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    self.schedules.forget(node.name)
                raise
        # An outdated CRD prunes fields. Going by what was asked keeps that from looping.
        uid, generation = written["metadata"]["uid"], written["metadata"]["generation"]
        last = self.schedules.items.get(node.name)
        asks = replace(write.order.asks, generation=generation)
        given = _since(asks, last.given if last and last.uid == uid else None)
        self.schedules.items[node.name] = Schedule(
            uid, generation, given, write.teams, node.last_report
        )


def _since(given: Given, last: Given | None) -> Given:
    """A team's edit or a renewal is no news to the policy."""
    same = last and not given.differs_from(last)
    return replace(given, generation=last.generation) if last and same else given


def _node(item: Json, _: Node | None) -> Node:
    metadata = item["metadata"]
    off = labels.is_off(metadata.get("annotations"))
    return Node(metadata["name"], metadata.get("labels", {}), off)


def _labels(item: Json, _: object) -> dict[str, str]:
    return dict(item["metadata"].get("labels", {}))


def _config_map(item: Json, _: Json | None) -> Json:
    """Only the off switch's content is kept. The others hold models, which are large."""
    metadata = item["metadata"]
    digest = {key: metadata.get(key) for key in ("resourceVersion", "labels", "ownerReferences")}
    return digest | {"data": item.get("data") if metadata["name"] == stop_keys.CONFIG_MAP else None}


def _agent_pod(item: Json, _: AgentPod | None) -> AgentPod:
    return AgentPod(
        daemonset.node_of(item), daemonset.trouble_of(item), daemonset.has_crashed(item)
    )


def _schedule(item: Json, last: Schedule | None) -> Schedule:
    """Most events are a report with one new window, so only that is parsed."""
    uid, generation = item["metadata"]["uid"], item["metadata"]["generation"]
    last = last if last and last.uid == uid else None
    report = _report(item, last.report if last else None)
    if last and generation <= last.generation:
        return replace(last, report=report)
    given, teams = _since(given_by(item), last.given if last else None), item["spec"].get("teams")
    return Schedule(uid, generation, given, teams and NodeTeams.of(teams), report)


def _report(item: Json, last: ScheduleStatus | None) -> ScheduleStatus | None:
    if not (status := item.get("status")):
        return None
    before = {each.name: each for each in last.teams} if last else {}
    teams = [_reusing(each, before.get(each.get("name"))) for each in status.get("teams", ())]
    try:
        return ScheduleStatus.model_validate(_reusing(status, last) | {"teams": teams})
    except ValidationError as error:
        about = {"node": item["metadata"]["name"], "cause": str(error)}
        log.warning("unreadable report", extra=about)
        return None


def _reusing(report: Json, last: Report | None) -> Json:
    parsed = {window.start_s: window for window in last.windows} if last else {}
    windows = [parsed.get(raw.get("startSeconds"), raw) for raw in report.get("windows", ())]
    return report | {"windows": windows}
