"""Reads policies, and writes their status and Events."""

import logging
from dataclasses import dataclass

from pydantic import ValidationError

from dbsched_api.kube import events
from dbsched_api.kube.client import POLICIES, Client, Json
from dbsched_api.policy import Metadata, SchedulingPolicy
from dbsched_api.policy_file import PolicyError, parse_policy
from dbsched_api.policy_status import PolicyStatus
from dbsched_operator.kube.informer import WATCH_S, Informer
from dbsched_operator.rollout.state import Event
from dbsched_operator.schedules import owner_reference

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Stored:
    """A policy as it is in the API server."""

    metadata: Metadata
    version: str
    status: PolicyStatus
    policy: SchedulingPolicy | PolicyError


class Policies:
    def __init__(self, client: Client) -> None:
        self._client = client
        # An off switch must act within 5 s, even if the watch has gone silent.
        self.informer = Informer(client, POLICIES, _stored, max_age_s=WATCH_S + 0.5)

    def all(self) -> list[Stored]:
        return [stored for _, stored in sorted(self.informer.items.copy().items()) if stored]

    def write_status(self, stored: Stored, status: PolicyStatus) -> None:
        """Fails with a conflict if the policy has changed since it was read."""
        value = status.model_dump(mode="json", by_alias=True, exclude_none=True)
        operations: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.version},
            {"op": "add", "path": "/status", "value": value},
        ]
        path = f"{POLICIES}/{stored.metadata.name}/status"
        self.informer.put(self._client.patch(path, operations))

    def announce(self, policy: Metadata, event: Event) -> None:
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s", event.message, extra={"policy": policy.name, "reason": event.reason})
        source, subject = {"component": "dbsched-operator"}, owner_reference(policy)
        body = events.manifest(source, subject, event.reason, event.message, event.warning)
        events.post(self._client, body)


def _stored(item: Json, _: Stored | None) -> Stored | None:
    if "deletionTimestamp" in item["metadata"]:
        return None
    metadata = Metadata.model_validate(item["metadata"])
    version, status = item["metadata"]["resourceVersion"], _status(item.get("status", {}))
    try:
        policy = parse_policy(item).model_copy(update={"status": status})
    except PolicyError as error:
        return Stored(metadata, version, status, error)
    return Stored(metadata, version, status, policy)


def _status(fields: Json) -> PolicyStatus:
    """A part that another release wrote differently is dropped. The stable revision is not."""
    try:
        return PolicyStatus.model_validate(fields)
    except ValidationError as error:
        unreadable = {details["loc"][0] for details in error.errors()}
        return PolicyStatus.model_validate({k: v for k, v in fields.items() if k not in unreadable})
