"""A digest of each object of one kind, kept current by listing and then watching.

kopf's handlers would not do for this: they are never told that a list is complete, nor of an object
that was deleted while a watch was down.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

from dbsched_operator.kube.client import JSON, METADATA, METADATA_LIST, ApiError, Client, Json

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_S = 2.0


class Mirror(Generic[T]):
    """`keep` digests an object, and is given its last digest so that it can reuse the parts."""

    def __init__(
        self,
        client: Client,
        path: str,
        keep: Callable[[Json, T | None], T],
        query: Mapping[str, str] | None = None,
        metadata_only: bool = False,
        watch_s: int = 50,
    ) -> None:
        self.current_since_s: float | None = None
        """None while the mirror may be out of date."""
        self._client, self._path, self._keep, self._query = client, path, keep, query or {}
        self._accept = (METADATA_LIST, METADATA) if metadata_only else (JSON, JSON)
        self._watch_s = watch_s
        self._items: dict[str, T] = {}
        self._lock = threading.Lock()

    def items(self) -> dict[str, T]:
        with self._lock:
            return dict(self._items)

    def update(self, name: str, change: Callable[[T | None], T]) -> None:
        """Take in a write of our own, so that the next pass does not make it again."""
        with self._lock:
            self._items[name] = change(self._items.get(name))

    def forget(self, name: str) -> None:
        with self._lock:
            self._items.pop(name, None)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                version = self._list()
                self.current_since_s = self.current_since_s or time.time()
                while not stop.wait(0.1):
                    version = self._follow(version)
            except ApiError as error:
                if error.status != HTTPStatus.GONE:  # Too far behind: routine, and cured by a list.
                    self.current_since_s = None
                    log.warning("cannot watch", extra={"cause": str(error)})
                    stop.wait(RETRY_S)

    def _list(self) -> str:
        listed = set()
        for page in self._client.pages(self._path, self._query, self._accept[0]):
            for item in page["items"] or ():
                listed.add(self._take(item))
        for name in self.items().keys() - listed:
            self.forget(name)
        return str(page["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> str:
        """The server is asked to end each watch. One that outlasts its time is dead."""
        query = {
            **self._query,
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self._watch_s),
        }
        for event in self._client.watch(self._path, query, self._accept[1], 1.2 * self._watch_s):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise ApiError(item.get("code"), f"watch {self._path}: {item.get('message')}")
            version = item["metadata"]["resourceVersion"]
            if kind == "DELETED":
                self.forget(item["metadata"]["name"])
            elif kind != "BOOKMARK":
                self._take(item)
        return version

    def _take(self, item: Json) -> str:
        name: str = item["metadata"]["name"]
        self.update(name, lambda last: self._keep(item, last))
        return name
