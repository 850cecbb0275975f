"""The statement sensor, which a node's engines share. It is in the kernel only while one asks."""

import asyncio
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from math import inf
from typing import Protocol

import numpy as np

from dbsched_agent.engines.operations import Operations
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.bpf.requests import Binary, Event, LockWait, Requests, Unavailable

log = logging.getLogger(__name__)

RETRY_S = 300.0
AFTER_FAULT_S = 30.0
"""How long a listener that has raised goes without its watch."""
LEAST_SPAN_S = 0.1
LINGER_S = 10.0
"""It stays this long after the last pod has gone, which may only be restarting."""


class Listener(Protocol):
    def on_event(self, event: Event) -> None: ...

    def on_operations(self, operations: Operations | None) -> None:
        """Each tick. None if some went uncounted, since the rest would be no fair sample."""

    def on_lost_events(self) -> None: ...

    def on_fault(self, error: Exception) -> None:
        """One of the other methods has raised this."""


class _LockMaps:
    """The kernel has one of each for the node. Servers that look at once share one read of it."""

    def __init__(self) -> None:
        self._read: dict[Callable[[], list[LockWait]], dict[int, list[LockWait]]] = {}

    def entries(self, read: Callable[[], list[LockWait]], container: int) -> list[LockWait]:
        if read not in self._read:
            by_container = defaultdict(list)
            for each in read():
                by_container[each.container].append(each)
            self._read[read] = by_container
            asyncio.get_running_loop().call_soon(self._read.clear)
        return self._read[read][container]


class Watch:
    """One container under the sensor, until it is closed."""

    def __init__(
        self,
        requests: Requests,
        locks: _LockMaps,
        serial: int,
        folder: str,
        binary: Binary,
        listener: Listener,
        drain: Callable[[], None],
    ) -> None:
        self.drain = drain
        """Hands out the events that have come so far."""
        self.serial, self.folder, self.listener = serial, folder, listener
        self.closed, self.counted_s = False, time.monotonic()
        self._requests, self._locks, self._binary = requests, locks, binary
        # Some runtimes keep a container's processes in a cgroup below its own.
        self._cgroups = [os.stat(each).st_ino for each in cgroupfs.subtree(folder)]
        self.ask(())

    def ask(self, marks_s: Sequence[float], locks: int = 0, adoptees: Sequence[int] = ()) -> None:
        """For an event at each mark of a statement's CPU time, and at the next such lock wait."""
        for cgroup in () if self.closed else self._cgroups:
            self._requests.watch(cgroup, self.serial, self._binary, marks_s, locks, adoptees)

    def lock_waits(self) -> list[LockWait]:
        return self._locks.entries(self._requests.lock_waits, self.serial)

    def holders(self) -> frozenset[int]:
        holders = self._locks.entries(self._requests.holders, self.serial)
        return frozenset(each.tid for each in holders)

    def close(self) -> None:
        cgroups, self._cgroups, self.closed = self._cgroups, [], True
        for cgroup in cgroups:
            self._requests.forget(cgroup, self.serial)


class StatementSensor:
    def __init__(self, by_system_calls: bool = False) -> None:
        self._by_system_calls = by_system_calls
        self._requests: Requests | None = None
        self._loading: asyncio.Task[None] | None = None
        self._cause: str | None = None
        self._watches: dict[int, Watch] = {}
        self._serials, self._locks = count(1), _LockMaps()
        self._losses = 0, 0
        self._wanted_s = self._retry_s = -inf

    @property
    def state(self) -> str:
        """For the node's status."""
        if self._cause and time.monotonic() - self._wanted_s < LINGER_S:
            return f"polled: {self._cause}"
        return "measured" if self._requests else "unused"

    def ready(self) -> bool:
        """Whether `watch` may be called. If not, it begins to load, or has failed to."""
        self._wanted_s = time.monotonic()
        if not (self._requests or self._loading) and self._wanted_s >= self._retry_s:
            self._loading = asyncio.create_task(self._load())
        return self._requests is not None

    async def loaded(self) -> bool:
        """As `ready`, once any attempt to load has ended."""
        if not self.ready() and self._loading:
            await asyncio.wait([self._loading])
        return self._requests is not None

    def watch(self, folder: str, binary: Binary, listener: Listener) -> Watch:
        """Raises `OSError` if the cgroup has gone."""
        assert self._requests
        watch = Watch(
            self._requests,
            self._locks,
            next(self._serials),
            folder,
            binary,
            listener,
            self._dispatch,
        )
        self._watches[watch.serial] = watch
        return watch

    def collect(self) -> None:
        """Once a tick, hand out the operations that have ended since the last."""
        if self._requests is None:
            return
        self._dispatch()
        self._watches = {key: each for key, each in self._watches.items() if not each.closed}
        now_s, (buckets, sums) = time.monotonic(), self._requests.take_histogram()
        before, self._losses = self._losses, self._requests.losses()
        for serial, watch in list(self._watches.items()):
            span_s, watch.counted_s = now_s - watch.counted_s, now_s
            own = buckets["container"] == serial
            tids, indices = (buckets[name][own].astype(np.int64) for name in ("tid", "index"))
            try:
                if self._losses[0] != before[0]:
                    watch.listener.on_lost_events()
                whole = self._losses == before and span_s > LEAST_SPAN_S
                operations = Operations(now_s, span_s, tids, indices, sums[own])
                watch.listener.on_operations(operations if whole else None)
            except Exception as error:
                watch.listener.on_fault(error)
        if self._watches:
            self._wanted_s = now_s
        elif now_s - self._wanted_s > LINGER_S:
            self._unload()

    async def close(self) -> None:
        if self._loading:
            await self._loading
        self._unload()

    async def _load(self) -> None:
        try:
            self._requests = await asyncio.to_thread(Requests, self._by_system_calls)
        except Unavailable as error:
            if str(error) != self._cause:
                log.warning("statements are polled, and latency is estimated: %s", error)
            self._cause, self._retry_s = str(error), time.monotonic() + RETRY_S
        else:
            self._cause, self._losses = None, (0, 0)
            asyncio.get_running_loop().add_reader(self._requests.descriptor, self._dispatch)
        finally:
            self._loading = None

    def _unload(self) -> None:
        requests, self._requests = self._requests, None
        if requests:
            for watch in self._watches.values():
                with suppress(OSError):
                    watch.close()
            asyncio.get_running_loop().remove_reader(requests.descriptor)
            requests.close()

    def _dispatch(self) -> None:
        for event in self._requests.events() if self._requests else ():
            watch = self._watches.get(event.container)
            if watch and not watch.closed:
                try:
                    watch.listener.on_event(event)
                except Exception as error:
                    watch.listener.on_fault(error)
