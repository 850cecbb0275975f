"""Reads policies, and writes their status and Events."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import ValidationError

from dbsched_api.policy import Metadata, SchedulingPolicy
from dbsched_api.policy_file import PolicyError, parse_policy
from dbsched_api.policy_status import PolicyStatus
from dbsched_operator.kube.client import POLICIES, ApiError, Client, Json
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
    """They are listed afresh for each pass, so no decision rests on a watch that has stalled."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._last: dict[str, Stored] = {}

    def read(self) -> list[Stored]:
        items = self._client.items(POLICIES, {})
        live = (item for item in items if "deletionTimestamp" not in item["metadata"])
        self._last = {item["metadata"]["uid"]: self._parse(item) for item in live}
        return self.last()

    def last(self) -> list[Stored]:
        return list(self._last.values())

    def write_status(self, stored: Stored, status: PolicyStatus) -> None:
        """Fails with a conflict if the policy has changed since it was read."""
        value = status.model_dump(mode="json", by_alias=True, exclude_none=True)
        operations: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.version},
            {"op": "add", "path": "/status", "value": value},
        ]
        self._client.patch(f"{POLICIES}/{stored.metadata.name}/status", operations)

    def announce(self, policy: Metadata, event: Event) -> None:
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s", event.message, extra={"policy": policy.name, "reason": event.reason})
        now = f"{datetime.now(UTC):%FT%TZ}"
        manifest = {
            "metadata": {"generateName": f"{policy.name}-"},
            "involvedObject": owner_reference(policy),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:1024],
            "source": {"component": "dbsched-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            # Events about cluster-scoped objects belong in the default namespace.
            self._client.create("/api/v1/namespaces/default/events", manifest)
        except ApiError as error:
            log.warning("cannot post an Event", extra={"cause": str(error)})

    def _parse(self, item: Json) -> Stored:
        metadata = Metadata.model_validate(item["metadata"])
        version, last = item["metadata"]["resourceVersion"], self._last.get(metadata.uid)
        if last and last.version == version:
            return last
        status = _status(item.get("status", {}))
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
