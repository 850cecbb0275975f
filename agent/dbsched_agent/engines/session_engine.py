"""What every engine that logs in to its database and polls its sessions needs."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Generic, Protocol, TypeVar

from dbsched_agent.engines.engine import Engine, Target
from dbsched_agent.engines.login import Backoff, Credentials, NotYetRead, read_credentials
from dbsched_agent.engines.report import Instance, ProblemError
from dbsched_agent.engines.view import AnyView
from dbsched_agent.linux.threads import PodThreads, Thread
from dbsched_api.database import Connection

POLL_S = 0.1
"""Whenever there is work, demoted or not: a rollout compares counts that were sampled alike."""
SLOWEST_POLL_S = 0.5
QUIET_AFTER_S = 5.0
CPU_BUDGET_CORES = 0.017
"""On a server where polls would cost more, they slow down."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class LoggedIn(Protocol):
    credentials: Credentials


Link = TypeVar("Link", bound=LoggedIn)


class SessionEngine(Engine[AnyView], ABC, Generic[AnyView, Link]):
    """Without a Secret it never connects, and sees names alone."""

    blind_after_s: float

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._spec = target.entry.connection or Connection()
        self._link: Link | None = None
        self._backoff, self._instance, self._answered_s = Backoff(), Instance(), -inf
        if self._spec.secret_name:
            self._keep_polling("sessions", self._poll)

    @property
    def instance(self) -> Instance:
        return self._instance if self._answers else replace(self._instance, replication_lag_s=None)

    async def close(self) -> None:
        await super().close()
        await self._disconnect()

    @abstractmethod
    async def _poll_sessions(self) -> float:
        """Poll once over `_connect`, set `_answered_s`, and return the pause until the next."""

    @abstractmethod
    async def _open(self, credentials: Credentials) -> Link: ...

    @abstractmethod
    async def _disconnect(self) -> None:
        """Close `_link`, if there is one, and set it to None."""

    @property
    def _answers(self) -> bool:
        return time.monotonic() - self._answered_s < self.blind_after_s

    async def _poll(self) -> float:
        try:
            return await self._poll_sessions()
        except NotYetRead:
            return POLL_S
        except Exception:
            self._answered_s = -inf
            raise
        finally:
            self.signal()

    async def _connect(self) -> Link:
        """The one connection, made anew when the Secret has changed."""
        credentials = read_credentials(self.target.read_secret, self.target.entry.secret or "")
        if self._link and self._link.credentials != credentials:
            await self._disconnect()
        self._backoff.check(credentials, time.monotonic())
        self._link = self._link or await self._open(credentials)
        return self._link

    @contextmanager
    def _backing_off(self, credentials: Credentials) -> Iterator[None]:
        """A problem in here delays the next try with this login."""
        try:
            yield
        except ProblemError as error:
            self._backoff.failed(credentials, error, time.monotonic())
            raise


class SessionThreads:
    """Maps a server's own thread ids to the host's. Each container of a pod has its own id 42."""

    def __init__(self, threads: PodThreads) -> None:
        self.container: str | None = None
        """The server's, once that is known."""
        self._threads = threads

    def thread(self, ns_tid: int) -> Thread | None:
        return self._threads.by_ns_tid(self.container or "", ns_tid)

    def ns_tid(self, tid: int) -> int | None:
        thread = self._threads.by_tid.get(tid)
        return thread.ns_tid if thread and thread.container == self.container else None

    def cpu_s(self, ns_tid: int) -> float | None:
        return self._threads.cpu_s(thread.tid) if (thread := self.thread(ns_tid)) else None

    def request_missing(self, ns_tids: Iterable[int]) -> None:
        self._threads.request_missing(self.container or "", ns_tids)


class Pace:
    """Of polls for lock chains: fast while there is work, unless that would burden the server."""

    def __init__(self) -> None:
        self.worked_s, self._pause_s = -inf, POLL_S
        self._cpu_s: float | None = None

    def charge(self, cpu_s: float | None, span_s: float) -> None:
        """Take all the CPU time that our own session has had; None when there is no session."""
        before_s, self._cpu_s = self._cpu_s, cpu_s
        if before_s is not None and cpu_s is not None:
            load = (cpu_s - before_s) / span_s / CPU_BUDGET_CORES
            self._pause_s = min(max(self._pause_s * min(load, 2.0), POLL_S), SLOWEST_POLL_S)

    def allows(self, since_s: float) -> bool:
        """Whether a poll that is called for may begin this long after the last."""
        return since_s >= self._pause_s

    def pause_s(self, started_s: float, needed: bool) -> float:
        # Either is uneven, or polls would keep step with the 100 ms period of a CPU limit.
        if not needed and started_s - self.worked_s > QUIET_AFTER_S:
            due_s = next_round_s(started_s)
        else:
            due_s = started_s + self._pause_s * random.uniform(0.7, 1.3)
        return max(due_s - time.monotonic(), POLL_S / 4)


def next_round_s(after_s: float) -> float:
    """When all of a node's slowest polls begin. Waking for each would cost more than the polls."""
    number = after_s // SLOWEST_POLL_S + 1
    # Multiples of the golden ratio spread evenly, here over a fifth of a round.
    return (number + number * _GOLDEN_RATIO % 1 / 5) * SLOWEST_POLL_S
