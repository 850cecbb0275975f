"""One revision at work on this node, whether or not it is in force."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from dbsched_agent.engines.pool import EnginePool
from dbsched_agent.engines.report import EngineReport
from dbsched_agent.registry import ManagedPod
from dbsched_agent.result import RevisionResult
from dbsched_agent.revisions.deadline import TimedPolicy
from dbsched_agent.revisions.models import RULES, Loaded
from dbsched_agent.sensors.sensor import Sensor
from dbsched_api.database import Mode
from dbsched_api.revision import Resolved
from dbsched_control.controller import Controller
from dbsched_control.plan import Plan
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_control.snapshot import Snapshot


class Runner:
    """Plans for the enforced pods, as if the others were fixed.

    If only some are enforced, a second runner previews all of them. If none is, this one does.
    """

    def __init__(self, revision: Resolved, sensor: Sensor, engines: EnginePool) -> None:
        self.revision = revision
        self.model = RULES
        self.idle = False
        """Whether no work has had to wait lately, and nothing is to be changed."""
        self._sensor, self._engines = sensor, engines
        self._controller = Controller()
        self._policy: TimedPolicy | None = None
        self._pods: Mapping[str, ManagedPod] = {}
        self._enforced = self._held_off = frozenset[str]()
        self._preview: Runner | None = None

    def use(self, model: Loaded) -> None:
        if model != self.model:
            self.model = model
            self._policy = TimedPolicy(Hdrl(model.model)) if model.model else None

    def configure(
        self, pods: Mapping[str, ManagedPod], held_off: frozenset[str], writes: bool
    ) -> None:
        """The stable revision selects the pods, and this one's entries say how to treat them."""
        entries = {entry.name: entry for entry in self.revision.databases}
        self._pods = pods = {
            uid: replace(pod, entry=entries.get(pod.entry.name, pod.entry))
            for uid, pod in pods.items()
        }
        wanted = {uid for uid, pod in pods.items() if writes and pod.entry.mode is Mode.ENFORCE}
        if wanted - held_off and not self._enforced:
            # A controller that nobody obeyed has pushed as far as it can. Start from the baseline.
            self._controller = Controller()
        self._enforced, self._held_off = frozenset(wanted - held_off), held_off
        if self._enforced and len(wanted) < len(pods):
            self._preview = self._preview or Runner(self.revision, self._sensor, self._engines)
            self._preview.revision = self.revision
            self._preview.configure(pods, held_off, writes=False)
        else:
            self._preview = None

    async def decide(self, hurry: Callable[[], bool] = lambda: False) -> RevisionResult:
        reports, snapshot = self._sense(self._pods)
        signals = self._controller.sense(snapshot)
        policy = self._policy if snapshot.pods else None
        allocation = await policy.allocate(signals, hurry) if policy else Rules().allocate(signals)
        decision = self._controller.decide(signals, allocation)
        self.idle = signals.classes.quiet and decision.plan == Plan()
        return RevisionResult(
            revision=self.revision.revision,
            model=self.model.name,
            pods=self._pods,
            enforced=self._enforced,
            held_off=self._held_off,
            reports=reports,
            snapshot=snapshot,
            decision=decision,
            signals=signals,
            allocation=allocation,
            set_aside=policy.set_aside if policy else None,
            model_error=allocation.error,
            contended=not signals.classes.quiet,
        )

    async def with_preview(self, result: RevisionResult) -> RevisionResult:
        if self._preview is None:
            return result
        self._preview.use(self.model)
        preview = await self._preview.decide()
        return replace(
            result, preview=preview, model_error=result.model_error or preview.model_error
        )

    def react(self, last: RevisionResult, terminating: Collection[str]) -> RevisionResult:
        """Place threads again, between ticks. `terminating` may be newer than the last tick."""
        pods = {
            uid: replace(pod, info=replace(pod.info, terminating=True))
            if uid in terminating
            else pod
            for uid, pod in self._pods.items()
        }
        reports, snapshot = self._sense(pods)
        decision = replace(last.decision, plan=self._controller.react(snapshot))
        return replace(last, reports=reports, snapshot=snapshot, decision=decision)

    def _sense(self, pods: Mapping[str, ManagedPod]) -> tuple[dict[str, EngineReport], Snapshot]:
        reports = {uid: report for uid, pod in pods.items() if (report := self._engines.read(pod))}
        hands_off = pods.keys() - self._enforced if self._enforced else self._held_off
        running = [pod for pod in pods.values() if pod.info.running]
        return reports, self._sensor.snapshot(running, reports, hands_off)
