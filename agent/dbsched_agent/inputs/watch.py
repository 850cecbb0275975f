"""A local copy of some API objects, kept current by listing and then watching."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Generic, TypeVar

from dbsched_agent.inputs.client import ApiError, Client, Json, Timeout

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Patience:
    watch_s: int = 3
    """The server is asked to end each watch after this long, which proves it alive."""
    silence_s: float = 0.5
    """A watch that outlasts its time by this much is dead, however open its socket looks. The two
    add up to less than the 5 s in which an off switch must act."""
    retry_s: float = 4.0
    """The longest wait between attempts: short, since off switches arrive this way."""
    refusal_s: float = 60.0
    """A server that is starting refuses everyone for a moment. Longer than this, it means it."""


class Watch(Generic[T]):
    """`items` holds what `keep` extracts from each object, by name, and outlives any outage.

    `changed` is called only when that, or `error`, is different: a pod's probes, a node's
    heartbeats and our own status updates cost one comparison each.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        field_selector: str,
        keep: Callable[[Json], T],
        changed: Callable[[], None],
        patience: Patience,
    ) -> None:
        self.items: dict[str, T] | None = None
        """None until the first list has arrived."""
        self.error: ApiError | None = None
        self.refused = False
        """The server is there, and has withdrawn our access."""
        self._client, self._path, self._query = client, path, {"fieldSelector": field_selector}
        self._keep, self._changed, self._patience = keep, changed, patience
        self._refused_since_s: float | None = None

    async def run(self) -> None:
        delay_s, version = 0.0, None
        while True:
            try:
                items, version = await self._list(version)
                with suppress(Timeout):  # Whether the server is away too, the next list will tell.
                    while True:
                        version = await self._follow(items, version)
                        delay_s = 0.0
            except ApiError as error:
                if error.status != HTTPStatus.GONE:  # Too far behind: routine, and cured by a list.
                    self._failed(error)
                delay_s, version = min(2 * delay_s + 0.25, self._patience.retry_s), None
                await asyncio.sleep(delay_s * random.uniform(0.5, 1))

    async def _list(self, version: str | None) -> tuple[dict[str, T], str]:
        """Given a version, the server answers from its cache, which costs it little."""
        cached = {"resourceVersion": version or "", "resourceVersionMatch": "NotOlderThan"}
        listing = await self._client.get(self._path, self._query | (cached if version else {}))
        items = {_key(item): self._keep(item) for item in listing["items"]}
        if items != self.items or self.error:
            self._changed()
        if self.error:
            log.info("the API server answers again", extra={"path": self._path})
        self.items, self.error, self.refused, self._refused_since_s = items, None, False, None
        return items, listing["metadata"]["resourceVersion"]

    async def _follow(self, items: dict[str, T], version: str) -> str:
        query = self._query | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self._patience.watch_s),
        }
        timeout_s = self._patience.watch_s + self._patience.silence_s
        began_s = time.monotonic()
        async for event in self._client.stream(self._path, query, timeout_s):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise ApiError(item.get("code"), f"watch {self._path}: {item.get('message')}")
            version = item["metadata"]["resourceVersion"]
            if kind == "DELETED":
                items.pop(_key(item), None)
                self._changed()
            elif kind != "BOOKMARK" and items.get(_key(item)) != (kept := self._keep(item)):
                items[_key(item)] = kept
                self._changed()
        # A proxy that closes every watch at once must not make us spin.
        await asyncio.sleep(began_s + 1 - time.monotonic())
        return version

    def _failed(self, error: ApiError) -> None:
        now_s = time.monotonic()
        if error.status not in (
            HTTPStatus.UNAUTHORIZED,
            HTTPStatus.FORBIDDEN,
            HTTPStatus.NOT_FOUND,
        ):
            self._refused_since_s = None
        elif self._refused_since_s is None:
            self._refused_since_s = now_s
        refused = self.refused or (
            self._refused_since_s is not None
            and now_s - self._refused_since_s >= self._patience.refusal_s
        )
        if self.error is None or (error.status, refused) != (self.error.status, self.refused):
            self.error, self.refused = error, refused
            self._changed()


def _key(item: Json) -> str:
    metadata = item["metadata"]
    return f"{metadata.get('namespace', '')}/{metadata['name']}"
