"""Takes each tick's scene, and keeps all that is reported from it up to date."""

import time
from collections import Counter

from prometheus_client import Histogram

from dbsched_agent.rollout.harm import HarmWatch
from dbsched_agent.rollout.shadow import Shadow
from dbsched_agent.rollout.windows import Windows
from dbsched_agent.scene import Scene
from dbsched_agent.sources.source import Inputs, Source
from dbsched_agent.state import StateDir
from dbsched_agent.tally.amounts import Totals
from dbsched_agent.tally.meter import Meter
from dbsched_agent.views.audit import Audit
from dbsched_agent.views.news import News
from dbsched_agent.views.recorder import history_track, trace_track
from dbsched_agent.views.status import StatusClock
from dbsched_control.plan import Fallback, Override

TICK_BUCKETS_S = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)


class Board:
    def __init__(
        self, node: str, source: Source, state: StateDir, audit: Audit, capabilities: dict[str, str]
    ) -> None:
        self.node, self.audit = node, audit
        self.scene = Scene(time.time(), Inputs())
        self.ready = False
        self.ticks = self.failures = 0
        self.last_tick_s: float | None = None
        self.tick_durations = Histogram(
            "dbsched_tick_duration_seconds",
            "From the start of a tick to its end.",
            buckets=TICK_BUCKETS_S,
            registry=None,
        )
        self.fallbacks: Counter[Fallback | None] = Counter()
        self.overrides: Counter[Override] = Counter()
        self.counters = Totals()
        """Of each watched pod, since it was first watched."""
        self.shadow, self.windows = Shadow(), Windows()
        self.history, self.trace = history_track(state), trace_track(state)
        self._source, self._meter, self._harm = source, Meter(), HarmWatch()
        self._news, self._status = News(source), StatusClock(capabilities)

    def post(self, scene: Scene, turn_s: float, now_s: float) -> str | None:
        """Take in a tick. Returns the gross harm that the candidate is doing, if it is.

        `turn_s` is the Unix time by which the revision in force was chosen.
        """
        before, self.scene = self.scene, scene
        spec, in_force = scene.inputs.spec, before.in_force
        reading = self._meter.read(scene, before, warm_up_s=spec.window_s if spec else 0)
        if reading:
            self.counters.add(reading)
        if scene.inputs is not before.inputs or not reading:
            watched = scene.stable.seats if scene.stable else {}
            self.counters.keep(lambda pod: pod.uid in watched)
        revision = in_force.revision if in_force and in_force.enforced else None
        self.history.add(reading, revision, scene.time_s)
        self.trace.add(reading, revision, scene.time_s)
        if scene.in_force:
            self.fallbacks[scene.fallback] += 1
            self.overrides.update(scene.in_force.outcome.decision.overrides)

        self.shadow.update(scene)
        window = self.windows.update(scene, reading, turn_s)
        self._news.update(before, scene, now_s)
        if status := self._status.update(scene, self.windows, bool(window), self.shadow, now_s):
            self._source.publish(status)
        return self._harm.see(window, scene.trial_name) if window else None

    def ticked(self) -> None:
        # A rate takes two measurements, so the very first tick has nothing to decide on.
        self.ready, self.last_tick_s = self.ticks > 0, self.scene.time_s
        self.ticks += 1

    def failed(self) -> None:
        self.ready = False
        self.failures += 1

    def close(self) -> None:
        self.history.flush()
        self.trace.flush()
