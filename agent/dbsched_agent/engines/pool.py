"""An engine for each watched pod. A fault in one costs that pod its visibility, and no more."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from dbsched_agent.engines import Engine, Target, View, open_engine
from dbsched_agent.engines.engine import log_fault
from dbsched_agent.engines.report import EngineReport
from dbsched_agent.engines.sensor import StatementSensor
from dbsched_agent.linux.threads import PodThreads
from dbsched_agent.registry import ManagedPod
from dbsched_api.database import Database
from dbsched_api.database import Engine as EngineName
from dbsched_api.schedule_status import Problem

REOPEN_AFTER_S = 30.0
"""How long a pod goes without its engine after that engine raised an exception."""


@dataclass(slots=True)
class _Slot:
    pod: ManagedPod
    engine: Engine[View] | None = None
    views: list[View] = field(default_factory=list)
    fault: str | None = None
    reopen_at_s: float = 0.0

    def failed(self, error: Exception) -> None:
        self.fault = type(error).__name__
        log_fault(error, pod=self.pod.info.full_name)


class EnginePool:
    def __init__(
        self,
        threads_of: Callable[[str], PodThreads],
        read_secret: Callable[[str], Mapping[str, bytes] | None],
        on_change: Callable[[], None],
        on_statement: Callable[[str, int, float], bool],
    ) -> None:
        self.sensor, self._on_statement = StatementSensor(), on_statement
        self._threads_of, self._read_secret, self._on_change = threads_of, read_secret, on_change
        self._slots: dict[str, _Slot] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def connect(
        self, pods: Mapping[str, ManagedPod], missing: Collection[str], now_s: float
    ) -> None:
        """Give an engine to each of these pods that is running, unless it is under `otherPods`.

        A pod whose cgroups are `missing` may have left its address to another, so the API server's
        word alone is not enough to connect on.
        """
        for uid in self._slots.keys() - pods.keys():
            self._disconnect(self._slots.pop(uid))
        for uid, pod in pods.items():
            slot = self._slots[uid] = self._slots.get(uid) or _Slot(pod)
            if _access(slot.pod) != _access(pod):
                self._disconnect(slot)
            slot.pod, present = pod, pod.info.running and uid not in missing
            present &= not pod.entry.takes_other_pods
            if slot.engine and (slot.fault or not present):
                self._disconnect(slot)
                slot.reopen_at_s = now_s + REOPEN_AFTER_S if slot.fault else 0.0
            elif not slot.engine and present and now_s >= slot.reopen_at_s:
                self._open(slot, now_s)
            if slot.engine:
                try:
                    slot.engine.tick()
                except Exception as error:
                    slot.failed(error)
        self.sensor.collect()

    def read(self, pod: ManagedPod) -> EngineReport | None:
        """What a pod's engine says now, under this entry's rules and SLOs."""
        slot = self._slots[pod.info.uid]
        if slot.engine is None or slot.fault:
            return None
        try:
            # Revisions that treat the pod alike share a view, and with it its latency history.
            view = next((each for each in slot.views if _alike(each.entry, pod.entry)), None)
            if view is None:
                slot.views.append(view := slot.engine.view(pod.entry))
            return view.report(slot.engine.instance)
        except Exception as error:
            slot.failed(error)
            return None

    def keep_views(self, entries: Collection[Database]) -> None:
        for slot in self._slots.values():
            own = [entry for entry in entries if entry.name == slot.pod.entry.name]
            wanted = own or [slot.pod.entry]
            slot.views = [v for v in slot.views if any(_alike(v.entry, each) for each in wanted)]

    def watch(self, demoted: Callable[[str], Iterable[int]]) -> None:
        for uid, slot in self._slots.items():
            if slot.engine:
                slot.engine.watch(list(demoted(uid)))

    def problems(self) -> Iterator[Problem]:
        for slot in self._slots.values():
            if slot.fault:
                message = f"its engine raised {slot.fault}, which is a bug; see the agent's log"
                yield slot.pod.problem("EngineFailed", message)
            elif slot.engine and (problem := slot.engine.problem):
                yield slot.pod.problem(problem.reason, problem.message)

    async def close(self) -> None:
        self.connect({}, (), 0.0)
        await asyncio.gather(*self._closing, return_exceptions=True)
        await self.sensor.close()

    def _open(self, slot: _Slot, now_s: float) -> None:
        info, entry = slot.pod.info, slot.pod.entry
        if not info.ip and (entry.engine is not EngineName.GENERIC or entry.latency):
            return
        threads = self._threads_of(info.uid)
        try:
            callers = self._on_change, self.sensor, partial(self._on_statement, info.uid)
            target = Target(entry, info.ip or "", threads, self._read_secret, *callers)
            slot.engine, slot.fault = open_engine(target), None
        except Exception as error:
            slot.failed(error)
            slot.reopen_at_s = now_s + REOPEN_AFTER_S

    def _disconnect(self, slot: _Slot) -> None:
        if slot.engine:
            task = asyncio.create_task(slot.engine.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        slot.engine, slot.views = None, []


def _access(pod: ManagedPod) -> object:
    info, entry = pod.info, pod.entry
    read_by = entry.engine, entry.connection, entry.latency, entry.request_per_thread
    return info.ip, info.running, read_by


def _alike(a: Database, b: Database) -> bool:
    fields = attrgetter("work_class", "rules", "slo", "slow_statements")
    return bool(fields(a) == fields(b))
