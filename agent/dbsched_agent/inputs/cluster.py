"""In a cluster: five watches, each narrowed on the server to what this node needs."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from dbsched_agent.inputs.informer import Informer, Patience
from dbsched_agent.inputs.last_stable import LastStable
from dbsched_agent.inputs.outbox import Outbox
from dbsched_agent.inputs.source import (
    Event,
    Inputs,
    Unavailable,
    in_namespaces,
    namespaces_unknown,
    needs_namespaces,
    read_pod,
    split_pods,
)
from dbsched_agent.inputs.team_secrets import TeamSecrets, decoded
from dbsched_agent.inputs.threads import in_thread
from dbsched_agent.state import StateDir
from dbsched_api import labels, stop_keys
from dbsched_api.bundle import digest_of
from dbsched_api.kube.client import SCHEDULES, ApiError, Client, Json
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import Problem, ScheduleStatus

log = logging.getLogger(__name__)
T = TypeVar("T")

SECRETS_WATCH_S = 50
"""No off switch arrives in a Secret, so this watch need not prove itself so often."""


class Schedule(NamedTuple):
    uid: str
    generation: int
    spec: Json


class ClusterSource:
    def __init__(
        self,
        client: Client,
        node: str,
        namespace: str,
        state: StateDir,
        patience: Patience,
    ) -> None:
        self._client = client
        self._on_change: Callable[[], None] = lambda: None
        self._config_maps = f"/api/v1/namespaces/{namespace}/configmaps"
        self._outbox, self._last_stable = Outbox(client, node), LastStable(state)
        self._team_secrets = TeamSecrets(client)
        self._inputs: Inputs | None = None
        self._stale = False

        def watch(path: str, selector: str, digest: Callable[[Json], T]) -> Informer[T]:
            return Informer(client, path, selector, digest, self._changed, patience)

        self._schedule = watch(SCHEDULES, f"metadata.name={node}", _schedule)
        self._node_off = watch("/api/v1/nodes", f"metadata.name={node}", _is_off)
        self._pods = watch("/api/v1/pods", f"spec.nodeName={node}", read_pod)
        self._stops = watch(self._config_maps, f"metadata.name={stop_keys.CONFIG_MAP}", _keys)
        # Helm keeps each release, chart and all, in a Secret.
        secrets = f"/api/v1/namespaces/{namespace}/secrets"
        unhurried = replace(patience, watch_s=SECRETS_WATCH_S, silence_s=SECRETS_WATCH_S / 5)
        self._secrets = Informer(
            client, secrets, "type!=helm.sh/release.v1", decoded, self._changed, unhurried
        )
        self._namespaces = Informer(
            client, "/api/v1/namespaces", "", _labels, self._changed, unhurried
        )
        self._namespaces_needed = asyncio.Event()
        self._switches: list[Informer[Any]] = [
            self._schedule,
            self._node_off,
            self._pods,
            self._stops,
        ]
        self._watches = [*self._switches, self._secrets]

    def inputs(self) -> Inputs | None:
        if self._stale and all(each.items is not None or each.error for each in self._watches):
            self._stale = False
            if self._listed or self._inputs or self._last_stable.remembered.spec:
                self._inputs = self._gather()
            else:
                error = next(each.error for each in self._switches if each.error)
                log.warning("waiting for the API server: %s", error)
        return self._inputs

    def secret(self, name: str) -> Mapping[str, bytes] | None:
        if "/" in name:
            return self._team_secrets.get(name)
        return (self._secrets.items or {}).get(name)

    async def bundle(self, digest: str) -> bytes:
        if content := self._last_stable.bundle(digest):
            return content
        path = f"{self._config_maps}/{labels.model_config_map(digest)}"
        try:
            found = await in_thread(self._client.get, path)
        except ApiError as error:
            raise Unavailable(str(error)) from None
        if found is None:
            raise Unavailable(f"GET {path}: not found")
        content = b64decode(found.get("binaryData", {}).get(labels.MODEL_KEY, ""))
        if self._inputs and digest_of(content) == digest:
            self._last_stable.keep_bundle(content, self._inputs.model_digests)
        return content

    def publish(self, status: ScheduleStatus) -> None:
        if self._schedule.items:
            self._outbox.publish(status)

    def announce(self, event: Event) -> None:
        for schedule in _items(self._schedule):
            self._outbox.announce(event, schedule.uid)

    async def run(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        async with asyncio.TaskGroup() as group:
            for watch in self._watches:
                group.create_task(watch.run())
            group.create_task(self._outbox.send_statuses())
            group.create_task(self._outbox.send_events())
            group.create_task(self._team_secrets.run())
            await self._namespaces_needed.wait()
            group.create_task(self._namespaces.run())

    @property
    def _listed(self) -> bool:
        return all(each.items is not None for each in self._switches)

    def _changed(self) -> None:
        self._stale = True
        self._on_change()

    def _gather(self) -> Inputs:
        """What the API server has said, and for what it has not, what was last known."""
        known, problems = self._last_stable.remembered, self._outage()
        spec, pods, stops, node_off = known.spec, known.pods, known.latches, known.node_off
        schedule = next(iter(_items(self._schedule)), None)
        if self._schedule.items is not None:
            try:
                spec = ScheduleSpec.model_validate(schedule.spec) if schedule else None
            except ValidationError as error:
                spec = None
                problems.append(_skew(error))
        if self._pods.items is not None:
            pods, malformed = split_pods(_items(self._pods))
            problems += malformed
            if needs_namespaces(spec):
                self._namespaces_needed.set()
                watch = self._namespaces
                pods = in_namespaces(pods, {} if watch.refused else watch.items or {})
                if watch.refused or (watch.error and watch.items is None):
                    problems.append(namespaces_unknown(str(watch.error)))
        if self._stops.items is not None:
            stops = frozenset().union(*_items(self._stops))
        if self._node_off.items is not None:
            node_off = any(_items(self._node_off))
        if any(each.refused for each in self._switches):
            spec = None
        uid, generation = schedule[:2] if schedule else ("", 0)
        inputs = Inputs(spec, pods, stops, node_off, tuple(problems), uid, generation)
        if self._listed:
            self._last_stable.remember(inputs)
        return inputs

    def _outage(self) -> list[Problem]:
        for watch in self._switches:
            if watch.refused:
                message = (
                    f"{watch.error}. An off switch could not reach this agent, so it changes "
                    "nothing. Restore its RBAC rules and the CRDs with helm upgrade."
                )
                return [Problem(reason="AccessRefused", message=message)]
        for watch in self._watches:
            if watch.error:
                message = f"{watch.error}. The agent carries on with what it last read."
                return [Problem(reason="ApiServerAway", message=message)]
        return []


def _items(watch: Informer[T]) -> list[T]:
    return list((watch.items or {}).values())


def _schedule(item: Json) -> Schedule:
    metadata = item["metadata"]
    return Schedule(metadata["uid"], metadata["generation"], item.get("spec", {}))


def _is_off(node: Json) -> bool:
    return labels.is_off(node["metadata"].get("annotations"))


def _labels(namespace: Json) -> dict[str, str]:
    return dict(namespace["metadata"].get("labels") or {})


def _keys(config_map: Json) -> frozenset[str]:
    return frozenset(config_map.get("data") or ())


def _skew(error: ValidationError) -> Problem:
    first = error.errors()[0]
    field = ".".join(map(str, ("spec", *first["loc"])))
    return Problem(
        reason="ScheduleUnreadable",
        message=f"{field}: {first['msg']}. The agent changes nothing under a spec that it does "
        "not fully understand. Bring the agent, the operator and the CRDs to one release.",
    )
