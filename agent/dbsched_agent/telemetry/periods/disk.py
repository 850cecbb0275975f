"""The store's own thread, so that a slow disk neither holds up a tick nor fills the memory."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from dbsched_agent.telemetry.periods.store import Store
from dbsched_api.periods import Period

log = logging.getLogger(__name__)

MOST_WAITING = 1000
"""Periods, of some kilobytes each. Beyond that the oldest are dropped."""


class Disk:
    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1, "periods")
        self._waiting = deque[Period](maxlen=MOST_WAITING)
        self._flush: Future[None] | None = None
        self._dropping = False

    def write(self, periods: Sequence[Period]) -> None:
        dropping = len(self._waiting) + len(periods) > MOST_WAITING
        if dropping and not self._dropping:
            log.warning("the record of periods will have gaps: the disk does not keep up")
        self._dropping = dropping
        self._waiting.extend(periods)
        # A flush that has yet to begin will take these too.
        if self._flush is None or self._flush.running() or self._flush.done():
            self._flush = self._thread.submit(self._write_waiting)

    async def read(self, since_s: float, until_s: float, pod: str | None) -> bytes | None:
        """It follows all earlier writes."""
        answer = self._thread.submit(self._store.read, since_s, until_s, pod)
        return await asyncio.wrap_future(answer)

    def close(self) -> None:
        self._thread.submit(self._store.close)

    def _write_waiting(self) -> None:
        self._store.write([self._waiting.popleft() for _ in range(len(self._waiting))])
