"""The tick, each second, and the reactions to lock waits between ticks.

Every plan is complete, so a pod that is no longer selected, for any reason, is restored by the same
tick with no code of its own.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dbsched_agent.accounting.meter import Meter
from dbsched_agent.actuators.enforcer import Enforcer
from dbsched_agent.canary.subjects import AllEvidence, Subjects
from dbsched_agent.engines.pool import EnginePool
from dbsched_agent.inputs.source import Inputs, Source
from dbsched_agent.registry import ManagedPod, select_pods
from dbsched_agent.responder import Responder
from dbsched_agent.result import RevisionResult, TeamsResult, TickResult, turn_of
from dbsched_agent.revisions.models import Models
from dbsched_agent.revisions.runner import Runner
from dbsched_agent.revisions.selector import Selector
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.state import StateDir
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import Problem
from dbsched_control.plan import Limit, Plan
from dbsched_control.signals.groups import IDLE_NODE

log = logging.getLogger(__name__)

STAND_DOWN_S = 10.0
RESPONDING_FOR_S = 5.0

_LIMITS = {
    Limit.LIMIT_BOUND: "its CPU limit throttles urgent work, and leaves no whole CPU to confine "
    "the rest to. Raise the limit, or let dbsched do so with raiseLimit.",
    Limit.SHARE_UNREACHABLE: "it waits for CPU that goes to work which its weight cannot outrank: "
    "other pods, or programs on the node itself. Raise its CPU request. If those pods use more "
    "than they request themselves, the policy's otherPods takes that from them.",
    Limit.OVER_REQUEST: "it waits for CPU, and is not favoured over other teams' pods, because its "
    "own team's pods on this node use more than they request. Raise its CPU request.",
}


async def _serve_events() -> None:
    """Between the stages of a tick, so that no event waits for more than one of them."""
    # After the first turn the selector has been asked, and after the second its readers have run.
    await asyncio.sleep(0)
    await asyncio.sleep(0)


class Loop:
    def __init__(
        self,
        source: Source,
        sensor: Sensor,
        enforcer: Enforcer,
        reporter: Reporter,
        state: StateDir,
    ) -> None:
        self.models, self.woken = Models(source), asyncio.Event()
        self._source, self._sensor, self._enforcer = source, sensor, enforcer
        self._reporter, self._state = reporter, state
        observe = reporter.event_delays.observe
        self._responder = Responder(sensor, enforcer, observe, self._stand_down)
        self._engines = EnginePool(
            sensor.threads, source.secret, self.wake, self._responder.respond
        )
        self._revisions = Selector(sensor, self._engines, self.models, state)
        self._meter, self._subjects = Meter(), Subjects()
        self._inputs, self._off_switches = Inputs(), frozenset[str]()
        self._selected: list[ManagedPod] = []
        self._writing = asyncio.Lock()
        self._failure: Problem | None = None
        self._resume_s = 0.0

    def prepare(self) -> bool:
        """Begin to load the models. False while the source knows nothing yet."""
        inputs = self._source.inputs()
        self.models.want(inputs.model_digests if inputs else ())
        return inputs is not None

    async def step(self, now_s: float, time_s: float) -> None:
        """`now_s` is on a clock that never goes back. `time_s` is the same moment in Unix time."""
        if now_s >= self._resume_s:
            self._failure = None
        try:
            result = await self.tick(now_s, time_s)
            await _serve_events()
            sample = self._meter.read(result)
            evidence = self._subjects.update(result, sample)
            self._abandon_harmful(result, evidence)
            self._reporter.update(result, sample, evidence, now_s, whole=not self._failure)
        except Exception as error:
            self._stand_down(error, now_s)

    async def tick(self, now_s: float, time_s: float) -> TickResult:
        sensor, revisions, enforcer = self._sensor, self._revisions, self._enforcer
        async with self._writing:
            self._read_inputs()
            selected = {pod.info.uid: pod for pod in self._selected if not pod.off_switch}
            pods, unwatched = sensor.other_pods.split(selected, self._inputs.pods, now_s, time_s)
            enforcer.begin_tick(now_s, stopped="restore" in self._off_switches)

            running = [pod.info for pod in pods.values() if pod.info.running]
            others = {uid for uid, pod in pods.items() if pod.entry.takes_other_pods}
            sensor.measure(running, now_s, enforcer.in_force, opaque=others)
            await _serve_events()
            self._engines.connect(pods, sensor.problems.keys() | sensor.ending, now_s)

            await _serve_events()
            held_off, turn_s = enforcer.held_off(now_s), turn_of(time_s)
            writes, stopped = enforcer.can_write, bool(self._off_switches)
            revisions.update(self._inputs.spec, pods, held_off, writes, stopped, turn_s)
            in_force = revisions.in_force
            self._responder.begin_snapshot()
            decided = await in_force.decide(hurry=self.woken.is_set) if in_force else None

            await _serve_events()
            plan, revision = self._adopt(decided)
            enforcer.apply(plan, sensor.targets, revision, now_s)

        # What is not in force decides only now, so that it never delays a write.
        results: dict[Runner | None, RevisionResult] = {}
        for runner in revisions.runners:
            await _serve_events()
            own = decided if decided and runner is in_force else await runner.decide()
            results[runner] = await runner.with_preview(own)
        stable = results.get(revisions.stable)
        revisions.note_model_error(stable, time_s)
        return TickResult(
            time_s=time_s,
            inputs=self._inputs,
            off_switches=self._off_switches,
            switched_off=[pod for pod in self._selected if pod.off_switch],
            unwatched=unwatched,
            writes=writes,
            stable=stable,
            candidate=results.get(revisions.candidate),
            trial=revisions.trial,
            arm=revisions.arm,
            revision_with_model=revisions.revision_with_model,
            abandoned=revisions.abandoned.of_policy,
            written=enforcer.end_tick(sensor.targets, pods.keys(), now_s),
            problems=list(self._problems(pods, decided)),
            statement_sensor=self._engines.sensor.state,
            teams=TeamsResult(
                revisions.team_trials,
                revisions.teams_in_force,
                results.get(revisions.team_runners.get(Role.CANARY)),
                results.get(revisions.team_runners.get(Role.SHADOW)),
                revisions.abandoned.of_teams,
            ),
        )

    async def react(self, now_s: float) -> None:
        """Place threads again by what engines and the source have said since the tick."""
        async with self._writing:
            self.woken.clear()
            runner, enforced = self._revisions.in_force, self._responder.enforced
            if self._failure or not (runner and enforced):
                return
            try:
                pods = (self._source.inputs() or self._inputs).pods
                terminating = {pod.uid for pod in pods if pod.terminating}
                self._responder.begin_snapshot()
                decided = runner.react(enforced, terminating)
                # A session that has only just connected can already be waiting for a lock.
                if self._sensor.find_wanted_threads():
                    decided = runner.react(decided, terminating)
                plan, revision = self._adopt(decided)
                self._enforcer.adjust(plan, self._sensor.targets, revision, now_s)
            except Exception as error:
                self._stand_down(error, now_s)

    def wake(self) -> None:
        """Something has changed that may bear on a demotion."""
        enforced = self._responder.enforced
        if enforced and (enforced.decision.plan.threads or enforced.decision.plan.standing):
            self.woken.set()

    @property
    def responding(self) -> bool:
        """Whether statements have been yielding, so that any delay of ours is a client's too."""
        return time.monotonic() - self._responder.demoted_s < RESPONDING_FOR_S

    def idle(self) -> bool:
        """Whether nothing is changed or on trial, and nothing has happened since the last tick."""
        stable, unsettled = self._revisions.stable, self._revisions.runners[1:] or self._failure
        if not (stable and stable.idle) or unsettled:
            return False
        return self._source.inputs() == self._inputs and self._sensor.busy_share() < IDLE_NODE

    async def close(self) -> None:
        self._enforcer.close()
        self._reporter.close()
        await self._engines.close()

    def _read_inputs(self) -> None:
        inputs = self._source.inputs() or self._inputs
        if self._failure:
            inputs = replace(inputs, spec=None)
        local = {"node": inputs.node_off, "restore": self._state.stopped.exists()}
        off_switches = inputs.stops.union(name for name, on in local.items() if on)
        if (inputs, off_switches) != (self._inputs, self._off_switches):
            self._inputs, self._off_switches = inputs, off_switches
            policy = inputs.spec.whole_stable if inputs.spec else None
            self._selected = select_pods(policy, inputs.pods, off_switches)
            self._enforcer.audit.know({pod.uid: pod.full_name for pod in inputs.pods})
            self.models.want(inputs.model_digests)

    def _adopt(self, decided: RevisionResult | None) -> tuple[Plan, str | None]:
        """Take a decision as the one in force, and give the plan to write and its revision."""
        plan, enforced = self._responder.adopt(decided), self._responder.enforced
        self._engines.watch(self._responder.demoted)
        return plan, enforced.revision if enforced else None

    def _abandon_harmful(self, result: TickResult, evidence: AllEvidence) -> None:
        """The stable revision is back in force from the next tick."""
        if evidence.policy.harm and result.trial:
            self._revisions.abandoned.add(result.trial.trial, evidence.policy.harm)
        for name, own in evidence.teams.items():
            if own.harm and (trial := result.teams.trials.get(name)):
                self._revisions.abandoned.add(trial.trial, own.harm, name)

    def _stand_down(self, error: Exception, now_s: float) -> None:
        """After a fault of our own, restore, and start again from nothing after a pause."""
        self._enforcer.close()
        log.error("a tick failed; everything is restored", exc_info=error)
        self._reporter.failed()
        message = f"a bug raised {type(error).__name__}, so all is restored; see the agent's log"
        self._failure = Problem(reason="TickFailed", message=message)
        self._resume_s = now_s + STAND_DOWN_S

    def _problems(
        self, pods: Mapping[str, ManagedPod], decided: RevisionResult | None
    ) -> Iterator[Problem]:
        yield from filter(None, (self._failure, self._sensor.node_problem))
        yield from self._inputs.problems
        yield from self._revisions.problems
        yield from self._enforcer.problems(pods)
        for uid, pod in pods.items():
            # That some pod on the node is sandboxed, say, is no fault of a policy's.
            if (problem := self._sensor.problems.get(uid)) and not pod.entry.takes_other_pods:
                yield pod.problem(problem.reason, problem.message)
        yield from self._engines.problems()
        for uid, limit in decided.decision.limits.items() if decided else ():
            yield pods[uid].problem(limit, _LIMITS[limit])
