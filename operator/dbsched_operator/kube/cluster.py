"""The operator's view of nodes, schedules and agents."""

import logging
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic import ValidationError

from dbsched_api import labels, latch
from dbsched_api.schedule_status import ScheduleStatus
from dbsched_operator import daemonset
from dbsched_operator.fleet import Given, Node
from dbsched_operator.kube.client import SCHEDULES, ApiError, Client, Json
from dbsched_operator.kube.mirror import Mirror
from dbsched_operator.schedules import Order, given_by

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Schedule:
    uid: str
    given: Given
    report: ScheduleStatus | None


class AgentPod(NamedTuple):
    node: str | None
    trouble: str | None
    crashed: bool


class Cluster:
    def __init__(self, client: Client, namespace: str) -> None:
        core = f"/api/v1/namespaces/{namespace}"
        agents = {"labelSelector": ",".join(map("=".join, labels.AGENT_LABELS.items()))}
        stop = {"fieldSelector": f"metadata.name={latch.CONFIG_MAP}"}
        self._client = client
        self._refusals: dict[str, str] = {}
        self._nodes = Mirror(client, "/api/v1/nodes", _node, metadata_only=True)
        self._latches = Mirror(client, f"{core}/configmaps", _latches, stop)
        self.schedules = Mirror(client, SCHEDULES, _schedule)
        self.pods = Mirror(client, f"{core}/pods", _agent_pod, agents)
        self.config_maps = Mirror(client, f"{core}/configmaps", _metadata, metadata_only=True)
        self.mirrors: tuple[Mirror[Any], ...] = (
            self._nodes,
            self._latches,
            self.schedules,
            self.pods,
            self.config_maps,
        )

    def current_since_s(self) -> float | None:
        """None unless every mirror is up to date."""
        times = [mirror.current_since_s for mirror in self.mirrors]
        return None if None in times else max(filter(None, times))

    def latches(self) -> dict[str, str]:
        return self._latches.items().get(latch.CONFIG_MAP, {})

    def nodes(self, no_pod: str) -> dict[str, Node]:
        """By name, in order. `no_pod` is the trouble of a node that has no agent pod."""
        schedules = self.schedules.items()
        troubles = {pod.node: pod.trouble for pod in self.pods.items().values()}
        nodes = {}
        for name, node in sorted(self._nodes.items().items()):
            schedule = schedules.get(name)
            given, report = (schedule.given, schedule.report) if schedule else (None, None)
            trouble, refusal = troubles.get(name, no_pod), self._refusals.get(name)
            nodes[name] = Node(name, node.labels, node.off, given, report, trouble, refusal)
        self._refusals = {name: why for name, why in self._refusals.items() if name in nodes}
        return nodes

    def give(self, node: Node, order: Order) -> None:
        self._refusals.pop(node.name, None)
        try:
            self._write(node, order)
        except ApiError as error:
            # These two only mean that the mirror was a moment behind.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                self._refusals[node.name] = str(error)
            raise

    def release(self, name: str) -> None:
        """An agent that loses its schedule restores the node."""
        self._client.delete(f"{SCHEDULES}/{name}")
        self.schedules.forget(name)

    def _write(self, node: Node, order: Order) -> None:
        manifest = order.manifest(node.name)
        if node.given is None:
            written = self._client.create(SCHEDULES, manifest)
        else:
            ours = ("labels", "ownerReferences")
            changes = {f"/metadata/{key}": manifest["metadata"][key] for key in ours}
            # Untracked, each field having one writer. Tracking slows every later write.
            changes["/metadata/managedFields"] = [{}]
            operations = [
                {"op": "add", "path": path, "value": value}
                for path, value in (changes | {"/spec": order.spec}).items()
            ]
            try:
                written = self._client.patch(f"{SCHEDULES}/{node.name}", operations)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    self.schedules.forget(node.name)
                raise
        # An outdated CRD prunes fields. Going by what was asked keeps that from looping.
        given = replace(given_by(written), fingerprint=order.fingerprint)
        uid = written["metadata"]["uid"]
        self.schedules.update(
            node.name, lambda last: Schedule(uid, given, last.report if last else None)
        )


def _node(item: Json, _: Node | None) -> Node:
    metadata = item["metadata"]
    off = labels.is_off(metadata.get("annotations"))
    return Node(metadata["name"], metadata.get("labels", {}), off)


def _latches(item: Json, _: dict[str, str] | None) -> dict[str, str]:
    return dict(item.get("data", {}))


def _metadata(item: Json, _: Json | None) -> Json:
    wanted = ("resourceVersion", "labels", "ownerReferences")
    return {key: item["metadata"].get(key) for key in wanted}


def _agent_pod(item: Json, _: AgentPod | None) -> AgentPod:
    return AgentPod(
        daemonset.node_of(item), daemonset.trouble_of(item), daemonset.has_crashed(item)
    )


def _schedule(item: Json, last: Schedule | None) -> Schedule:
    """Most events are a report with one new window, so only that is parsed."""
    metadata = item["metadata"]
    if last is None or last.uid != metadata["uid"]:
        return Schedule(metadata["uid"], given_by(item), _report(item, None))
    known = metadata["generation"] <= last.given.generation
    return Schedule(last.uid, last.given if known else given_by(item), _report(item, last.report))


def _report(item: Json, last: ScheduleStatus | None) -> ScheduleStatus | None:
    if not (status := item.get("status")):
        return None
    parsed = {window.start_s: window for window in last.windows} if last else {}
    windows = [parsed.get(raw.get("startSeconds"), raw) for raw in status.get("windows", ())]
    try:
        return ScheduleStatus.model_validate(status | {"windows": windows})
    except ValidationError as error:
        about = {"node": item["metadata"]["name"], "cause": str(error)}
        log.warning("unreadable report", extra=about)
        return None
