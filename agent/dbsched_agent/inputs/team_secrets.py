"""Secrets in teams' namespaces. Each is granted by name, so each is polled for while it is used."""

import asyncio
import time
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from dbsched_agent.engines.login import NotYetRead
from dbsched_agent.inputs.threads import in_thread
from dbsched_api.kube.client import ApiError, Client, Json

REREAD_S = 60.0
RETRY_S = 5.0
"""For one that is missing or not granted, which someone may be curing just now."""
UNUSED_S = 120.0


@dataclass(slots=True)
class _Slot:
    asked_s: float = 0.0
    due_s: float = 0.0
    answered: bool = False
    keys: Mapping[str, bytes] | None = None


class TeamSecrets:
    def __init__(self, client: Client) -> None:
        self._client, self._wanted = client, asyncio.Event()
        self._slots: dict[str, _Slot] = {}

    def get(self, full_name: str) -> Mapping[str, bytes] | None:
        slot = self._slots.setdefault(full_name, _Slot())
        slot.asked_s = time.monotonic()
        if slot.asked_s >= slot.due_s:
            self._wanted.set()
        if not slot.answered:
            raise NotYetRead
        return slot.keys

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            for full_name, slot in list(self._slots.items()):
                if time.monotonic() - slot.asked_s > UNUSED_S:
                    del self._slots[full_name]
                elif slot.asked_s >= slot.due_s:
                    await self._read(full_name, slot)

    async def _read(self, full_name: str, slot: _Slot) -> None:
        namespace, _, name = full_name.partition("/")
        path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        try:
            found = await in_thread(self._client.get, path)
            slot.answered, slot.keys = True, decoded(found) if found else None
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:  # After any other, the last answer stands.
                slot.answered, slot.keys = True, None
        slot.due_s = time.monotonic() + (REREAD_S if slot.keys else RETRY_S)


def decoded(secret: Json) -> dict[str, bytes]:
    return {key: b64decode(value) for key, value in (secret.get("data") or {}).items()}
