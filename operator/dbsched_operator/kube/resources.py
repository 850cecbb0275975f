"""Reads policies and ScheduledDatabases, and writes their status and Events."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pydantic import ValidationError

from dbsched_api import labels
from dbsched_api.kube import events
from dbsched_api.kube.client import DATABASES, POLICIES, Client, Json, databases_in
from dbsched_api.policy import Metadata, SchedulingPolicy
from dbsched_api.policy_file import PolicyError, parse
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.scheduled_database import ScheduledDatabase, ScheduledDatabaseStatus
from dbsched_operator.kube.informer import WATCH_S, Informer
from dbsched_operator.rollout.state import Event

log = logging.getLogger(__name__)

SHADOW_EVERY_S = 10
"""The shadow's figures move with every report, and are not worth a write each."""

R = TypeVar("R", SchedulingPolicy, ScheduledDatabase)
S = TypeVar("S", bound=PolicyStatus)


@dataclass(frozen=True, slots=True)
class Stored(Generic[R, S]):
    """A resource as it is in the API server."""

    metadata: Metadata
    version: str
    status: S
    resource: R | PolicyError
    written_s: float = 0.0
    """When this operator last wrote its status."""


class Resources(Generic[R, S]):
    def __init__(
        self, client: Client, path: str, kind: type[R], status: type[S], max_age_s: float
    ) -> None:
        self._client, self._status = client, status
        self._kind: type[R] = kind
        self.informer: Informer[Stored[R, S] | None] = Informer(
            client, path, self._stored, max_age_s=max_age_s
        )

    def all(self) -> list[Stored[R, S]]:
        return [stored for _, stored in sorted(self.informer.items.copy().items()) if stored]

    def publish(self, stored: Stored[R, S], new: S, news: Iterable[Event], now_s: float) -> str:
        """Returns its version afterwards. Fails with a conflict if that is no longer `stored`'s."""
        old, metadata = stored.status, stored.metadata
        if now_s - stored.written_s < SHADOW_EVERY_S and old.shadow and new.shadow:
            old = old.model_copy(update={"shadow": new.shadow})
        if new == old:
            return stored.version
        value = new.model_dump(mode="json", by_alias=True, exclude_none=True)
        operations: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.version},
            {"op": "add", "path": "/status", "value": value},
        ]
        path = databases_in(metadata.namespace) if metadata.namespace else POLICIES
        written = self._client.patch(f"{path}/{metadata.name}/status", operations)
        self.informer.put(written)
        if cached := self.informer.items.get(metadata.full_name):
            self.informer.items[metadata.full_name] = replace(cached, written_s=now_s)
        for event in news:
            self._announce(metadata, event)
        return str(written["metadata"]["resourceVersion"])

    def _announce(self, metadata: Metadata, event: Event) -> None:
        level = logging.WARNING if event.warning else logging.INFO
        about = {"database" if metadata.namespace else "policy": metadata.full_name}
        log.log(level, "%s", event.message, extra=about | {"reason": event.reason})
        subject = {"apiVersion": labels.API_VERSION, "kind": self._kind.__name__}
        subject |= metadata.model_dump(include={"name", "namespace", "uid"}, exclude_defaults=True)
        source = {"component": "dbsched-operator"}
        body = events.manifest(source, subject, event.reason, event.message, event.warning)
        events.post(self._client, body)

    def _stored(self, item: Json, last: Stored[R, S] | None) -> Stored[R, S] | None:
        if "deletionTimestamp" in item["metadata"]:
            return None
        metadata, status = Metadata.model_validate(item["metadata"]), self._read(item)
        resource: R | PolicyError
        try:
            resource = parse(self._kind, item).model_copy(update={"status": status})
        except PolicyError as error:
            resource = error
        version = item["metadata"]["resourceVersion"]
        return Stored(metadata, version, status, resource, last.written_s if last else 0.0)

    def _read(self, item: Json) -> S:
        """A part that another release wrote differently is dropped. The stable revision is not."""
        fields = item.get("status", {})
        try:
            return self._status.model_validate(fields)
        except ValidationError as error:
            bad = {details["loc"][0] for details in error.errors()}
            return self._status.model_validate({k: v for k, v in fields.items() if k not in bad})


Policies = Resources[SchedulingPolicy, PolicyStatus]
StoredPolicy = Stored[SchedulingPolicy, PolicyStatus]
Databases = Resources[ScheduledDatabase, ScheduledDatabaseStatus]


def policies(client: Client) -> Policies:
    """An off switch must act within 5 s, even if the watch has gone silent."""
    return Resources(client, POLICIES, SchedulingPolicy, PolicyStatus, WATCH_S + 0.5)


def databases(client: Client) -> Databases:
    return Resources(client, DATABASES, ScheduledDatabase, ScheduledDatabaseStatus, 30.0)
