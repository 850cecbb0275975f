"""The unfinished pods that the policy selects and no off switch holds, each with its engine."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from traceback import format_tb

from dbsched_agent.engines import Engine, Instance, Target, View, open_engine
from dbsched_agent.node.assembly import EngineView
from dbsched_agent.node.pods import PodInfo
from dbsched_agent.node.sensor import Sensor
from dbsched_agent.sources.source import Source
from dbsched_api import labels, latch
from dbsched_api.database import Database, Mode
from dbsched_api.database import Engine as EngineName
from dbsched_api.revision import Resolved
from dbsched_api.schedule_status import Problem

log = logging.getLogger(__name__)

DISABLED = "mode: Disabled"
REOPEN_AFTER_S = 30.0
"""How long a pod goes without its engine after that engine raised an exception."""


@dataclass(eq=False)
class Member:
    """A selected pod. Without an engine it is blind, and still ranked by its class."""

    info: PodInfo
    entry: Database
    """In the stable revision."""
    engine: Engine | None = None
    fault: str | None = None
    reopen_at_s: float = 0.0
    _views: dict[str, View] = field(default_factory=dict)
    """By the name of a revision."""

    @property
    def name(self) -> str:
        return f"{self.info.namespace}/{self.info.name}"

    @property
    def instance(self) -> Instance:
        return self.engine.instance if self.engine else Instance()

    def view(self, revision: str, entry: Database) -> View | None:
        """Revisions that treat the pod alike share a view, and with it its latency history."""
        if self.engine is None:
            return None
        view = self._views.get(revision)
        if view is None:
            alike = (each for each in self._views.values() if _alike(each.entry, entry))
            view = self._views[revision] = next(alike, None) or self.engine.view(entry)
        return view

    def keep_views(self, entries: Mapping[str, Database]) -> None:
        """Hold a view for each of these revisions' entries, and for no other."""
        old, self._views = self._views.values(), {}
        for revision, entry in entries.items():
            if view := next((each for each in old if _alike(each.entry, entry)), None):
                self._views[revision] = view

    def see(self, revision: str, entry: Database) -> EngineView | None:
        """What its engine says now. A fault in the engine costs this pod its sight, and no more."""
        if self.fault:
            return None
        try:
            if (view := self.view(revision, entry)) is None:
                return None
            return EngineView(view.labels(), view.latency(), self.instance.synchronous_replica)
        except Exception as error:
            self.failed(error)
            return None

    def failed(self, error: Exception) -> None:
        # Its message could quote what the database sent, so only its type and place are told.
        self.fault, place = type(error).__name__, "".join(format_tb(error.__traceback__))
        log.error("an engine raised %s", self.fault, extra={"pod": self.name, "place": place})

    def problem(self, reason: str, message: str) -> Problem:
        return Problem(reason=reason, message=message, database=self.entry.name, pod=self.name)


@dataclass(frozen=True, slots=True)
class Spared:
    """A selected pod that an off switch holds. It is not even watched."""

    info: PodInfo
    database: str
    switch: str


class Roster:
    def __init__(self, sensor: Sensor, source: Source, on_change: Callable[[str], None]) -> None:
        self.members: dict[str, Member] = {}
        """By uid, like every map of pods."""
        self.spared: list[Spared] = []
        self.running: list[PodInfo] = []
        self._sensor, self._source, self._on_change = sensor, source, on_change
        self._closing: set[asyncio.Task[None]] = set()

    def select(
        self, policy: Resolved | None, pods: Iterable[PodInfo], latches: Collection[str]
    ) -> None:
        former, self.members, self.spared = self.members, {}, []
        for info in pods:
            entry = policy.entry_for(info.namespace, dict(info.labels)) if policy else None
            if entry is None or info.finished:
                continue
            if switch := _switch(entry, info, latches):
                self.spared.append(Spared(info, entry.name, switch))
                continue
            member = former.pop(info.uid) if info.uid in former else Member(info, entry)
            self.members[info.uid] = member
            if _access(member.info, member.entry) != _access(info, entry):
                self._disconnect(member)
            member.info, member.entry = info, entry
        for member in former.values():
            self._disconnect(member)
        self.running = [member.info for member in self.members.values() if member.info.running]

    def connect(self, now_s: float) -> None:
        """Give an engine to each pod that the sensor has just found, and to no other.

        A pod that is gone from the node may have left its address to another, so the API server's
        word alone is not enough to connect on.
        """
        for uid, member in self.members.items():
            missing = uid in self._sensor.problems or uid in self._sensor.ending
            present = member.info.running and not missing
            if member.engine and (member.fault or not present):
                self._disconnect(member)
                member.reopen_at_s = now_s + REOPEN_AFTER_S if member.fault else 0.0
            elif not member.engine and present and now_s >= member.reopen_at_s:
                self._open(member, now_s)

    def problems(self) -> list[Problem]:
        found = []
        for uid, member in self.members.items():
            if problem := self._sensor.problems.get(uid):
                found.append(member.problem(problem.reason, problem.message))
            elif member.fault:
                message = f"its engine raised {member.fault}, which is a bug; see the agent's log"
                found.append(member.problem("EngineFailed", message))
            elif member.engine and (trouble := member.engine.problem):
                found.append(member.problem(trouble.reason, trouble.message))
        return found

    async def close(self) -> None:
        self.select(None, (), ())
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _open(self, member: Member, now_s: float) -> None:
        info, entry = member.info, member.entry
        if not info.ip and (entry.engine is not EngineName.GENERIC or entry.latency):
            return
        threads, on_change = self._sensor.threads(info.uid), partial(self._on_change, info.uid)
        try:
            target = Target(entry, info.ip or "", threads, self._source.secret, on_change)
            member.engine, member.fault = open_engine(target), None
        except Exception as error:
            member.failed(error)
            member.reopen_at_s = now_s + REOPEN_AFTER_S

    def _disconnect(self, member: Member) -> None:
        if member.engine:
            task = asyncio.create_task(member.engine.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        member.engine = None
        member.keep_views({})


def _switch(entry: Database, pod: PodInfo, latches: Collection[str]) -> str | None:
    if entry.mode is Mode.DISABLED:
        return DISABLED
    if labels.is_off(dict(pod.annotations)):
        return f"the pod's {labels.OFF} annotation"
    for key, switch in (
        ("restore", "dbsched restore"),
        ("node", f"the node's {labels.OFF} annotation"),
        (latch.FLEET, "dbsched stop"),
        (latch.key(entry.name), "dbsched stop"),
    ):
        if key in latches:
            return switch
    return None


def _access(pod: PodInfo, entry: Database) -> object:
    return pod.ip, pod.running, entry.engine, entry.connection, entry.latency


def _alike(a: Database, b: Database) -> bool:
    return (a.work_class, a.rules, a.slo) == (b.work_class, b.rules, b.slo)
