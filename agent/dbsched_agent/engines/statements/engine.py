"""An engine that both polls its server's sessions and has the sensor follow its statements."""

import time
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from math import inf
from typing import Any, Protocol, TypeVar

from dbsched_agent.engines.engine import Target
from dbsched_agent.engines.login import Credentials
from dbsched_agent.engines.report import ProblemError, Role
from dbsched_agent.engines.session_engine import LoggedIn, SessionEngine, SessionThreads
from dbsched_agent.engines.statements.sensing import Sensing
from dbsched_agent.engines.statements.suspects import Suspects
from dbsched_agent.engines.statements.view import StatementView
from dbsched_api.schedule_status import Problem
from dbsched_control.snapshot import Visibility

CONNECT_TIMEOUT_S = 5.0
# Long, since an overloaded server is not helped by a second session beside the one it has not
# yet run. The engine goes blind much sooner, by the age of its data.
ANSWER_TIMEOUT_S = 10.0
EXIT_WITHIN_S = 1.0
"""A session that takes longer to follow its client is hung."""
LOCATE_WITHIN_S = 8.0
"""By then the sensor has long found the thread of our own session."""
FAILOVER_SHOWN_S = 60.0


class Line(LoggedIn, Protocol):
    async def open(self) -> None: ...

    def hang_up(self) -> None: ...

    async def await_exit(self) -> None:
        """After `hang_up`, raise unless the server has ended the session."""

    def close(self) -> None: ...


AnyView = TypeVar("AnyView", bound=StatementView)
Link = TypeVar("Link", bound=Line)


class StatementEngine(SessionEngine[AnyView, Link]):
    blind_after_s = 1.5
    hung: tuple[str, str]
    """The problem's reason and message, when the server does not answer."""
    backends: SessionThreads
    _sensing: Sensing[Any, Any]

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.monitor_tid: int | None = None
        self.suspects = Suspects()
        self._former: Link | None = None
        """One that we have hung up on, until its session is known to have ended."""
        self._located = False
        self._failed_over_s = self._linked_s = -inf

    @property
    def counts_operations(self) -> bool:
        """Not while our own could be taken for a client's, or nobody's class is known."""
        return not self._spec.secret_name or (self._located and self._answers)

    @property
    def visibility(self) -> Visibility:
        if not self._spec.secret_name:
            return Visibility.NAMES
        return Visibility.LOCKS if self.backends.container and self._answers else Visibility.BLIND

    @property
    def problem(self) -> Problem | None:
        now_s = time.monotonic()
        if self._link and now_s - max(self._answered_s, self._linked_s) > 2 * self.blind_after_s:
            return ProblemError(*self.hung).problem
        if not self._problems and now_s - self._failed_over_s < FAILOVER_SHOWN_S:
            return Problem(
                reason="FailedOver",
                message=f"This instance has just become a {self._instance.role}. The agent follows "
                "by itself, provided that the policy selects the pod in either role.",
            )
        return super().problem or self._sensing.problem

    def tick(self) -> None:
        self._sensing.tick(self.backends.container)

    def watch(self, demoted: Collection[int]) -> None:
        super().watch(demoted)
        self._sensing.watch_locks()

    async def close(self) -> None:
        self._sensing.close()
        await super().close()
        if self._former:
            self._former.close()

    @abstractmethod
    def _new_link(self, credentials: Credentials) -> Link: ...

    def _demoted_sessions(self) -> Collection[int]:
        statements = self._sensing.statements
        if statements is None or any(view.by_poll for view in self.views):
            return self.demoted
        return self.demoted.difference(statements.running)

    async def _open(self, credentials: Credentials) -> Link:
        await self._await_former_session(credentials.username)
        link, self._former = self._new_link(credentials), None
        try:
            with self._backing_off(credentials):
                await link.open()
        except BaseException:
            link.hang_up()
            self._former = link
            raise
        self._linked_s = time.monotonic()
        return link

    async def _await_former_session(self, user: str) -> None:
        """Each new session of a hung server would hang too, and keep a slot that clients need."""
        if self._former:
            await self._former.await_exit()

    async def _disconnect(self) -> None:
        if self._link:
            self._link.hang_up()
            self._former = self._link
        self._link, self.monitor_tid, self._located = None, None, False

    def _note_own_thread(self, ns_tid: int) -> None:
        """After each try to set `_located`."""
        if self._located and (own := self.backends.thread(ns_tid)):
            self.monitor_tid = own.tid
        if not self._located and time.monotonic() - self._linked_s > LOCATE_WITHIN_S:
            self.backends.container = None
            raise ProblemError(
                "NotThisServer",
                "The server on this port is none of the pod's processes. Point connection.port "
                "at the database itself, and keep poolers out of podSelector.",
            )

    def _note_role(self, role: Role, lag_s: float | None) -> None:
        if self._instance.role not in (None, role):
            self._failed_over_s = time.monotonic()
        self._instance = replace(self._instance, role=role, replication_lag_s=lag_s)
