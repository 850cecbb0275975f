"""Keeps each caller to a fifth of one thread."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

REST_FACTOR = 4
LONGEST_REST_S = 20.0
"""Work that takes longer than a quarter of this has mostly waited."""


class Busy(Exception):
    """Too much of this caller's work is waiting."""


@dataclass(slots=True)
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0
    rested_at_s: float = 0.0


class Throttle:
    """A caller's work runs a piece at a time, with a rest after each in proportion to it."""

    def __init__(self, threads: int, most_waiting: int) -> None:
        self._threads, self._most_waiting = ThreadPoolExecutor(threads, "gateway"), most_waiting
        self._queues = defaultdict[str, _Queue](_Queue)

    async def run(self, caller: str, work: Callable[[], T]) -> T:
        queue = self._queues[caller]
        if queue.length >= self._most_waiting:
            raise Busy

        def timed() -> T:
            began_s = time.monotonic()
            try:
                return work()
            finally:
                now_s = time.monotonic()
                queue.rested_at_s = now_s + min(REST_FACTOR * (now_s - began_s), LONGEST_REST_S)

        queue.length += 1
        try:
            async with queue.lock:
                await asyncio.sleep(queue.rested_at_s - time.monotonic())
                return await asyncio.wrap_future(self._threads.submit(timed))
        finally:
            queue.length -= 1
