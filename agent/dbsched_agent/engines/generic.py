"""Any other pod: its work is classed by names, and its requests are timed if its entry says so."""

from contextlib import suppress

from dbsched_agent.engines.engine import Engine, Target
from dbsched_agent.engines.operations import Operations
from dbsched_agent.engines.sensor import Watch
from dbsched_agent.engines.view import View
from dbsched_agent.linux.bpf.requests import Event, Symbols


class GenericEngine(Engine[View]):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._watch: Watch | None = None

    def tick(self) -> None:
        sensor = self.target.sensor
        if not (self.target.entry.request_per_thread and sensor):
            return
        # Only the first container: a proxy beside it would time each request a second time.
        folder = next(iter(self.threads.cgroups.values()), None)
        if self._watch and self._watch.folder != folder:
            self._watch.close()
            self._watch = None
        if folder and not self._watch and sensor.ready():
            with suppress(FileNotFoundError):
                self._watch = sensor.watch(folder, Symbols(), self)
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
        raise error

    async def close(self) -> None:
        if self._watch:
            self._watch.close()
        await super().close()
