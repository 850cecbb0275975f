"""The interface of every engine."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from traceback import format_tb
from typing import Generic, cast
from weakref import WeakSet

from dbsched_agent.engines.histograms import Scraper
from dbsched_agent.engines.report import Instance, ProblemError
from dbsched_agent.engines.sensor import StatementSensor
from dbsched_agent.engines.view import AnyView, View
from dbsched_agent.linux.threads import PodThreads
from dbsched_api.database import Database
from dbsched_api.schedule_status import Problem
from dbsched_control.snapshot import DemotionLimit, Visibility

log = logging.getLogger(__name__)

RECHECK_S = 0.2
RECHECKS_A_ROUND = 32
RETRY_S = 1.0

Poller = Callable[[], Awaitable[float | None]]


@dataclass(frozen=True, slots=True)
class Target:
    """A pod to observe. When its `engine`, `connection` or address changes, open another."""

    entry: Database
    host: str
    """The pod's IP: the only address that an engine connects to."""
    threads: PodThreads
    read_secret: Callable[[str], Mapping[str, bytes] | None]
    """A Secret's present keys, or None if it does not exist. Called about once a second."""
    on_change: Callable[[], None] = lambda: None
    """Called, while any task is demoted, when waits, labels or visibility have changed."""
    sensor: StatementSensor | None = None
    on_statement: Callable[[int, float], bool] = lambda *_: False
    """Called with a thread whose statement may have changed class, and when. Says if it yields."""


class Engine(Generic[AnyView]):
    """Observes one pod in the background. No method waits for the database."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.threads = target.threads
        self.demoted: set[int] = set()
        self.views: WeakSet[AnyView] = WeakSet()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._hurry = defaultdict[str, asyncio.Event](asyncio.Event)
        """By the name of a poll: setting it ends the pause before the next."""
        self._problems: dict[str, Problem] = {}
        self._signalled: object = None
        self._signalled_classes: dict[tuple[int, int], object] = {}
        """By a view's id and a demoted task."""
        self._unchecked: list[int] = []

    @property
    def visibility(self) -> Visibility:
        return Visibility.NAMES

    @property
    def instance(self) -> Instance:
        return Instance()

    @property
    def problem(self) -> Problem | None:
        return next(iter(self._problems.values()), None)

    def view(self, entry: Database) -> View:
        """This pod under one revision's rules and SLOs. Keep it: it counts while it is held."""
        view = self._new_view(entry)
        self.views.add(view)
        self._scrape_for(view)
        return view

    def watch(self, demoted: Collection[int]) -> None:
        """Name the tasks that are demoted now. While there are any, the engine looks often."""
        self.demoted = set(demoted)
        if self.demoted:
            self._keep_polling("names", self._recheck_names)

    def tick(self) -> None:
        """Called each tick, before the statement sensor hands out what it has counted."""

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _new_view(self, entry: Database) -> AnyView:
        return cast(AnyView, View(self, entry))

    def _scrape_for(self, view: View) -> None:
        for histogram, _ in view.histograms:
            scraper = Scraper(self.target.host, histogram.port, histogram.path)
            name = f"{histogram.port}{histogram.path}"
            self._keep_polling(name, partial(scraper.poll, self.views))

    def _waits(self) -> object:
        """Equal for as long as nothing has changed that priority inheritance depends on."""
        return None

    def _demoted_sessions(self) -> Collection[int]:
        """The demoted tasks that no event will lift, so that a poll must."""
        return self.demoted

    def signal(self) -> None:
        if not self.demoted:
            self._signalled, self._signalled_classes = None, {}
            return
        sessions, before = self._demoted_sessions(), self._signalled_classes
        # One that has only begun or ended a statement is no news: its event has seen to that.
        classes = {key: each for key, each in before.items() if key[1] in self.demoted}
        for view in self.views:
            own = view.classes(sessions)
            classes |= {(id(view), tid): own.get(tid) for tid in sessions}
        answer = self.visibility, self._waits()
        news = answer != self._signalled or not classes.items() <= before.items()
        self._signalled, self._signalled_classes = answer, classes
        if news:
            self.target.on_change()

    async def _recheck_names(self) -> float | None:
        """Pool threads change name with their job, and must not carry a demotion into the next."""
        if not self._unchecked and self.visibility < Visibility.LOCKS:
            classes = (each for view in self.views for each in view.classes(self.demoted).items())
            writers = {tid for tid, (_, limit) in classes if limit is DemotionLimit.WRITER}
            self._unchecked = list(writers)
            if not writers and self.visibility is Visibility.NAMES:
                return None  # The next `watch` looks again.
        for tid in self._unchecked[-RECHECKS_A_ROUND:]:
            self.threads.reread(tid)
        del self._unchecked[-RECHECKS_A_ROUND:]
        self.signal()
        return RECHECK_S if self.demoted else None

    def _keep_polling(self, name: str, poll: Poller) -> None:
        """Call `poll` again after each pause that it asks for, until it returns None."""

        async def repeat() -> None:
            while (pause_s := await self._attempt(name, poll)) is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._hurry[name].wait()
                self._hurry[name].clear()
            del self._tasks[name]

        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(repeat())

    async def _attempt(self, name: str, poll: Poller) -> float | None:
        try:
            pause_s = await poll()
        except ProblemError as error:
            self._problems[name] = error.problem
            return error.retry_s or RETRY_S
        except Exception as error:
            kind = type(error).__name__
            message = (
                f"The engine failed with {kind} and keeps trying. Please report the agent's log."
            )
            fault = Problem(reason="EngineFault", message=message)
            if self._problems.get(name) != fault:
                log_fault(error)
            self._problems[name] = fault
            return RETRY_S
        self._problems.pop(name, None)
        return pause_s


def log_fault(error: Exception, **about: str) -> None:
    """Its message could quote what the database sent, so only its type and place are told."""
    place = "".join(format_tb(error.__traceback__))
    log.error("an engine raised %s", type(error).__name__, extra={**about, "place": place})
