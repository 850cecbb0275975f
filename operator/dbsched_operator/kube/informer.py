"""A cache that kopf's watch keeps current, and that is listed when the watch cannot be trusted.

kopf's own indices would not do. They keep for ever an object that was deleted while a watch was
down, and nothing tells when they are out of date.
"""

import marshal
import math
import time
from collections.abc import Callable
from typing import TypeVar

from dbsched_api.kube.cache import Cache
from dbsched_api.kube.client import Client, Json, Query

T = TypeVar("T")

WATCH_S = 3
"""The server is asked to end each watch after this long, which proves it alive."""
RESYNC_S = 300
"""After etcd is restored from a backup, a watch can look alive and yet deliver nothing."""


class Informer(Cache[T]):
    """kopf's thread only queues events, so the cache stays as it is throughout a pass."""

    def __init__(
        self,
        client: Client,
        path: str,
        digest: Callable[[Json, T | None], T],
        selector: Query | None = None,
        max_age_s: float = 30.0,
    ) -> None:
        super().__init__(client, path, digest, selector or {})
        self._max_age_s = max_age_s
        self._confirmed_s = self._listed_s = -math.inf
        self._queue: dict[str, tuple[bytes, bool]] = {}

    @property
    def relist_at_s(self) -> float:
        return min(self._confirmed_s + self._max_age_s, self._listed_s + RESYNC_S)

    def enqueue(self, item: Json, deleted: bool) -> None:
        """Serialised, since a fleet's reports queue up in a long pass, and dicts are large."""
        self._queue[item["metadata"]["uid"]] = marshal.dumps(item), deleted

    def confirm(self) -> None:
        self._confirmed_s = time.monotonic()

    def invalidate(self) -> None:
        self._listed_s = -math.inf

    def sync(self) -> None:
        if (now_s := time.monotonic()) >= self.relist_at_s:
            self._confirmed_s = self._listed_s = now_s  # First, so that no `invalidate` is lost.
            try:
                self.relist({"limit": 100})
            except Exception:
                self.invalidate()
                raise
        while self._queue:
            _, (item, deleted) = self._queue.popitem()
            self.put(marshal.loads(item), deleted)
