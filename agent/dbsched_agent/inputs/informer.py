"""A local copy of some API objects, kept current by listing and then watching."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Generic, TypeVar

from dbsched_agent.inputs.threads import in_thread
from dbsched_api.kube.cache import Cache
from dbsched_api.kube.client import ApiError, Client, Json, Timeout

log = logging.getLogger(__name__)
T = TypeVar("T")

REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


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


class Informer(Generic[T]):
    """`items` holds the digest of each object, and outlives any outage.

    A thread lists and watches. The public fields change only on the event loop, and `changed` is
    called only if they differ, so a pod's probes and our own status updates cause no tick.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        field_selector: str,
        digest: Callable[[Json], T],
        changed: Callable[[], None],
        patience: Patience,
    ) -> None:
        self.items: dict[str, T] | None = None
        """None until the first list has arrived."""
        self.error: ApiError | None = None
        self.refused = False
        """The server is there, and has withdrawn our access."""
        selector = {"fieldSelector": field_selector}
        self._cache: Cache[T] = Cache(client, path, lambda item, _: digest(item), selector)
        self._changed, self._patience = changed, patience
        self._refused_since_s: float | None = None
        self._stopped = threading.Event()

    async def run(self) -> None:
        try:
            await in_thread(self._list_and_watch, asyncio.get_running_loop().call_soon_threadsafe)
        finally:
            self._stopped.set()

    def _list_and_watch(self, on_loop: Callable[..., object]) -> None:
        delay_s, version = 0.0, None
        while not self._stopped.wait(delay_s * random.uniform(0.5, 1)):
            try:
                # Given a version, the server answers from its cache, which costs it little.
                cached = {"resourceVersion": version or "", "resourceVersionMatch": "NotOlderThan"}
                version = self._cache.relist(cached if version else {})
                on_loop(self._succeeded, dict(self._cache.items))
                with suppress(Timeout):  # Whether the server is away too, the next list will tell.
                    while not self._stopped.is_set():
                        version, delay_s = self._watch(version, on_loop), 0.0
                delay_s = 0.0
            except ApiError as error:
                if error.status != HTTPStatus.GONE:  # Too far behind: routine, and cured by a list.
                    on_loop(self._failed, error)
                delay_s, version = min(2 * delay_s + 0.25, self._patience.retry_s), None

    def _watch(self, version: str, on_loop: Callable[..., object]) -> str:
        cache, watch_s, began_s = self._cache, self._patience.watch_s, time.monotonic()
        query = {**cache.selector, "resourceVersion": version, "timeoutSeconds": watch_s}
        query["allowWatchBookmarks"] = "true"
        for event in cache.client.watch(cache.path, query, watch_s + self._patience.silence_s):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise ApiError(item.get("code"), item.get("message"), f"watch {cache.path}")
            version = item["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                cache.put(item, deleted=kind == "DELETED")
                on_loop(self._succeeded, dict(cache.items))
        # A proxy that closes every watch at once must not make us spin.
        self._stopped.wait(began_s + 1 - time.monotonic())
        return version

    def _succeeded(self, items: dict[str, T]) -> None:
        if self.error:
            log.info("the API server answers again", extra={"path": self._cache.path})
        if items != self.items or self.error:
            self.items, self.error, self.refused, self._refused_since_s = items, None, False, None
            self._changed()

    def _failed(self, error: ApiError) -> None:
        now_s = time.monotonic()
        if error.status not in REFUSALS:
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
