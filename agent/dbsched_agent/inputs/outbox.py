"""Sends status and Events to the API server, without ever holding up the loop."""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus

from dbsched_agent.inputs.source import Event
from dbsched_agent.inputs.threads import in_thread
from dbsched_api import labels
from dbsched_api.kube import events
from dbsched_api.kube.client import SCHEDULES, ApiError, Client, Json
from dbsched_api.schedule_status import ScheduleStatus

log = logging.getLogger(__name__)

RETRY_S = 3.0
WAITING_EVENTS = 64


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
        source = {"component": labels.AGENT_NAME, "host": self._node}
        body = events.manifest(source, subject, event.reason, event.message, event.warning)
        with suppress(asyncio.QueueFull):
            self._events.put_nowait(body)

    async def send_statuses(self) -> None:
        path, failing = f"{SCHEDULES}/{self._node}/status", False
        while True:
            status = await self._statuses.get()
            # Replaced whole: a merge would keep the keys that the new status leaves out.
            patch = [{"op": "add", "path": "/status", "value": status.wire()}]
            try:
                await in_thread(self._client.patch_briefly, path, patch)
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
        while True:
            await in_thread(events.post, self._client, await self._events.get())
