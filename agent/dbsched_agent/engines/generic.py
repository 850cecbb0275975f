"""Any other pod: its work is classed by names, and its requests are timed if its entry says so."""

import time
from contextlib import suppress
from math import inf

from dbsched_agent.engines.engine import Engine, Target, log_fault
from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.sensor import AFTER_FAULT_S, Watch
from dbsched_agent.engines.view import View
from dbsched_agent.linux.bpf.requests import Binary, Event
from dbsched_api.schedule_status import Problem


class GenericEngine(Engine[View]):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._watch: Watch | None = None
        self._retry_s = -inf

    def tick(self) -> None:
        sensor = self.target.sensor
        if not (self.target.entry.request_per_thread and sensor):
            return
        # Only the first container: a proxy beside it would time each request a second time.
        folder = next(iter(self.threads.cgroups.values()), None)
        if self._watch and self._watch.folder != folder:
            self._stop_counting()
        if folder and not self._watch and time.monotonic() >= self._retry_s and sensor.ready():
            with suppress(FileNotFoundError):
                self._watch = sensor.watch(folder, Binary(), self)
                self._problems.pop("sensor", None)
        for view in self.views:
            view.sense(self._watch is not None)

    def on_operations(self, operations: Operations | None) -> None:
        for view in self.views:
            if operations:
                view.count(operations)

    def on_event(self, event: Event) -> None:
        """None is asked for."""

    def on_lost_events(self) -> None:
        """None of them was this pod's."""

    def on_fault(self, error: Exception) -> None:
        log_fault(error)
        self._stop_counting()
        self._retry_s = time.monotonic() + AFTER_FAULT_S
        message = f"Counting requests failed with {type(error).__name__}. Please report the log."
        self._problems["sensor"] = Problem(reason="EngineFault", message=message)

    async def close(self) -> None:
        self._stop_counting()
        await super().close()

    def _stop_counting(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.close()
        for view in self.views:
            view.sense(False)
