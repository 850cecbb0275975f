"""Takes each tick's result, and keeps all that is reported from it up to date."""

import time
from collections import Counter

from prometheus_client import Histogram

from dbsched_agent.accounting.amounts import Sample, Totals
from dbsched_agent.actuators.audit import Audit
from dbsched_agent.canary import Evidence
from dbsched_agent.canary.subjects import AllEvidence
from dbsched_agent.inputs.source import Inputs, Source
from dbsched_agent.result import TickResult
from dbsched_agent.sensors.counters import PodCounters
from dbsched_agent.state import StateDir
from dbsched_agent.telemetry.events import EventRecorder
from dbsched_agent.telemetry.periods.recorder import PeriodRecorder
from dbsched_agent.telemetry.periods.store import Store
from dbsched_agent.telemetry.recorder import history_track, trace_track
from dbsched_agent.telemetry.status import StatusWriter
from dbsched_agent.telemetry.turns import Turns
from dbsched_control.plan import Fallback, Override

TICK_BUCKETS_S = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)
EVENT_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1)


class Reporter:
    def __init__(
        self,
        node: str,
        source: Source,
        state: StateDir,
        audit: Audit,
        capabilities: dict[str, str],
        pods: PodCounters,
    ) -> None:
        self.node, self.audit = node, audit
        self.result, self.evidence = TickResult(time.time(), Inputs()), Evidence()
        self.ready = False
        self.ticks = self.failures = 0
        self.last_tick_s: float | None = None
        self.tick_durations = Histogram(
            "dbsched_tick_duration_seconds",
            "From the start of a tick to its end.",
            buckets=TICK_BUCKETS_S,
            registry=None,
        )
        self.event_delays = Histogram(
            "dbsched_event_delay_seconds",
            "From a statement's turning slow or ending, in the kernel, until it has its priority.",
            buckets=EVENT_BUCKETS_S,
            registry=None,
        )
        self.fallbacks: Counter[Fallback | None] = Counter()
        self.contended_ticks: Counter[bool] = Counter()
        """By whether the model decided them."""
        self.overrides: Counter[Override] = Counter()
        self.counters = Totals()
        """Of each watched pod, since it was first watched."""
        self.history, self.trace = history_track(state), trace_track(state)
        self.turns = Turns(state)
        self.periods = PeriodRecorder(Store(state.periods), pods)
        self._events, self._status = EventRecorder(source), StatusWriter(source, capabilities)

    def update(
        self,
        result: TickResult,
        sample: Sample | None,
        evidence: AllEvidence,
        now_s: float,
        whole: bool,
    ) -> None:
        """A tick is not `whole` while the agent stands down after a fault."""
        before, self.result, self.evidence = self.result, result, evidence.policy
        if sample:
            self.counters.add(sample)
        if result.inputs != before.inputs or not sample:
            watched = result.stable.pods if result.stable else {}
            self.counters.keep(lambda pod: pod.uid in watched)
        in_force = before.in_force
        revision = in_force.revision if in_force and in_force.enforced else None
        self.history.add(sample, revision, result.time_s)
        self.trace.add(sample, revision, result.time_s)
        self.periods.add(result, sample)
        if self.evidence.window_closed:
            self.turns.add(self.evidence.windows[-1], before)
        if result.in_force:
            self.fallbacks[result.fallback] += 1
            self.contended_ticks[result.in_force.by_model] += result.in_force.contended
            self.overrides.update(result.in_force.decision.overrides)
        self._events.update(before, result, now_s)
        self._status.update(result, evidence, now_s)
        if whole:
            # A rate takes two measurements, so the very first tick has nothing to decide on.
            self.ready, self.last_tick_s = self.ticks > 0, result.time_s
            self.ticks += 1

    def failed(self) -> None:
        self.ready = False
        self.failures += 1

    def close(self) -> None:
        self.history.flush()
        self.trace.flush()
        self.periods.close()
