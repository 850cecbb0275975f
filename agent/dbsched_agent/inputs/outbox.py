"""Sends status and Events to the API server, without ever holding up the loop."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from dbsched_agent.inputs.client import ApiError, Client, Json
from dbsched_agent.inputs.source import Event
from dbsched_api import labels
from dbsched_api.schedule_status import ScheduleStatus

log = logging.getLogger(__name__)

SCHEDULES = f"/apis/{labels.API_VERSION}/{labels.SCHEDULES}"
RETRY_S = 3.0
WAITING_EVENTS = 64
LONGEST_MESSAGE = 1024


class Outbox:
    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._statuses: asyncio.Queue[ScheduleStatus] = asyncio.Queue(1)
        self._events: asyncio.Queue[Json] = asyncio.Queue(WAITING_EVENTS)

    def publish(self, status: ScheduleStatus) -> None:
        """Each status is whole, so it takes the place of one that has not been sent."""
        if self._statuses.full():
            self._statuses.get_nowait()
        self._statuses.put_nowait(status)

    def announce(self, event: Event, schedule_uid: str) -> None:
        if event.pod:
            subject = {"apiVersion": "v1", "kind": "Pod", "namespace": event.pod.namespace}
            subject |= {"name": event.pod.name, "uid": event.pod.uid}
        else:
            subject = {"apiVersion": labels.API_VERSION, "kind": "NodeSchedule"}
            subject |= {"name": self._node, "uid": schedule_uid}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        namespace = subject.get("namespace", "default")
        body = {
            "metadata": {"generateName": f"{labels.AGENT_NAME}-", "namespace": namespace},
            "involvedObject": subject,
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:LONGEST_MESSAGE],
            "source": {"component": labels.AGENT_NAME, "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(asyncio.QueueFull):
            self._events.put_nowait(body)

    async def send_statuses(self) -> None:
        failing = False
        while True:
            status = await self._statuses.get()
            try:
                await self._client.replace_status(f"{SCHEDULES}/{self._node}", status.wire())
                failing = False
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    continue
                if not failing:
                    log.warning("cannot write the node's status, and will keep trying: %s", error)
                failing = True
                if self._statuses.empty():
                    self._statuses.put_nowait(status)
                await asyncio.sleep(RETRY_S)

    async def send_events(self) -> None:
        """Each gets one attempt, as everywhere in Kubernetes. The log has them all."""
        while True:
            body = await self._events.get()
            path = f"/api/v1/namespaces/{body['metadata']['namespace']}/events"
            try:
                await self._client.create(path, body)
            except ApiError as error:
                log.warning("cannot record an Event: %s", error)
