"""The tick, each second, and the fast path between ticks.

A tick is: read the inputs, measure, decide, write, report. Only the revision in force decides
before the write. Every plan is complete, so whatever leaves the roster, for any reason, is restored
by the same tick with no code of its own.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from dbsched_agent.decider import Outcome
from dbsched_agent.enforcer import Enforcer
from dbsched_agent.models import Models
from dbsched_agent.node.sensor import Sensor
from dbsched_agent.rollout.revisions import Revisions
from dbsched_agent.roster import Roster
from dbsched_agent.scene import Scene, Side
from dbsched_agent.sources.source import Inputs, Source
from dbsched_agent.state import StateDir
from dbsched_agent.views.board import Board
from dbsched_api.schedule_status import Problem
from dbsched_control.groups import IDLE_NODE
from dbsched_control.plan import Limit, Plan

log = logging.getLogger(__name__)

TICK_S = 1.0
STAND_DOWN_S = 10.0

_LIMITS = {
    Limit.LIMIT_BOUND: "its CPU limit throttles urgent work, and leaves no whole CPU to confine "
    "the rest to. Raise the limit, or let dbsched do so with raiseLimit.",
    Limit.SHARE_UNREACHABLE: "it waits for CPU that goes to work which its weight cannot outrank: "
    "other pods, or programs on the node itself. Raise its CPU request, or add those pods to the "
    "policy.",
}


class Loop:
    def __init__(
        self,
        source: Source,
        sensor: Sensor,
        board: Board,
        state: StateDir,
        writes: bool,
        supervised: Callable[[], bool],
    ) -> None:
        self._source, self._sensor, self._board = source, sensor, board
        self._state, self._writes = state, writes
        self.models = Models(source)
        self._roster = Roster(sensor, source, self.stir)
        self._revisions = Revisions(sensor, self.models, state)
        self._enforcer = Enforcer(state, board.audit, supervised)
        self._inputs, self._latches = Inputs(), frozenset[str]()
        self._failure: Problem | None = None
        self._resume_s = 0.0
        self._writing = asyncio.Lock()
        self.stirred = asyncio.Event()
        self._changed_pods: set[str] = set()
        self._watching = False

    def prepare(self) -> bool:
        """Begin to load the models. False while the source knows nothing yet."""
        inputs = self._source.inputs()
        self.models.want(inputs.model_digests if inputs else ())
        return inputs is not None

    async def tick(self, now_s: float, time_s: float) -> None:
        """`now_s` is on a clock that never goes back. `time_s` is the same moment in Unix time."""
        if now_s >= self._resume_s:
            self._failure = None
        try:
            await self._tick(now_s, time_s)
        except Exception as error:
            self._stand_down(error, now_s)
        if not self._failure:
            self._board.ticked()

    def idle(self) -> bool:
        """Whether nothing is changed or on trial, and nothing has happened since the last tick."""
        run = self._revisions.stable
        return bool(
            run
            and run.quiet
            and not (self._revisions.candidate or self._failure)
            and self._source.inputs() is self._inputs
            and self._sensor.busy_share() < IDLE_NODE
        )

    async def react(self, now_s: float) -> None:
        """Place threads again by what engines and the source have said since the tick."""
        async with self._writing:
            self.stirred.clear()
            try:
                self._react(now_s)
            except Exception as error:
                self._stand_down(error, now_s)

    def stir(self, uid: str | None = None) -> None:
        """Something has changed, in this pod or outside, that may bear on a demotion."""
        if self._watching:
            self._changed_pods.update([uid] if uid else [])
            self.stirred.set()

    async def close(self) -> None:
        self._enforcer.close()
        self._board.close()
        await self._roster.close()

    async def _tick(self, now_s: float, time_s: float) -> None:
        revisions, roster, enforcer = self._revisions, self._roster, self._enforcer
        turn_s = time_s + TICK_S / 2
        async with self._writing:
            self._read_inputs(now_s)
            self._sensor.measure(roster.running, now_s, enforcer.in_force)
            roster.connect(now_s)
            held_off, writes = enforcer.held_off(now_s), enforcer.can_write
            revisions.update(self._inputs.spec, roster.members, held_off, writes, turn_s)
            in_force = revisions.in_force
            self._write(await in_force.decide(self.stirred.is_set) if in_force else None, now_s)
        for run in revisions.runs:
            if run is not in_force:
                await run.decide()
        if in_force:
            await in_force.decide_preview()

        scene = self._scene(time_s, now_s)
        harm = self._board.post(scene, turn_s, now_s)
        if harm and scene.trial:
            revisions.abandon(scene.trial.trial, harm)

    def _read_inputs(self, now_s: float) -> None:
        inputs = self._source.inputs() or self._inputs
        if self._failure:
            inputs = replace(inputs, spec=None)
        latched = self._state.latch.exists()
        switches = {"node": inputs.node_off, "restore": latched}
        latches = inputs.latches.union(name for name, on in switches.items() if on)
        if inputs is not self._inputs or latches != self._latches:
            self._inputs, self._latches = inputs, latches
            self._board.audit.know({pod.uid: f"{pod.namespace}/{pod.name}" for pod in inputs.pods})
            self._roster.select(inputs.spec.stable if inputs.spec else None, inputs.pods, latches)
            self.models.want(inputs.model_digests)
        if latched:
            self._enforcer.close()
        elif self._writes:
            self._enforcer.open(now_s)

    def _react(self, now_s: float) -> None:
        changed, self._changed_pods = self._changed_pods, set()
        run = self._revisions.in_force
        if self._failure or run is None or not run.enforced:
            return
        for uid in changed & run.seats.keys():
            member, entry, _ = run.seats[uid]
            member.see(run.policy.revision, entry)
            # A session that has only just connected can already be waiting for a lock.
            if member.engine and member.engine.threads.wanted:
                self._sensor.look(uid)
        pods = (self._source.inputs() or self._inputs).pods
        if outcome := run.react({pod.uid for pod in pods if pod.terminating}):
            self._write(outcome, now_s)

    def _write(self, outcome: Outcome | None, now_s: float) -> None:
        """Put the decision of the revision in force into effect, if it enforces anything."""
        run = self._revisions.in_force
        if not (run and run.enforced):
            outcome = None
        plan = outcome.decision.plan if outcome else Plan()
        revision = run.policy.revision if run and outcome else None
        self._enforcer.apply(plan, self._sensor.targets, revision, now_s)
        if plan.threads or self._watching:
            self._watching = bool(plan.threads)
            for uid, member in self._roster.members.items():
                if member.engine:
                    member.engine.watch(outcome.watched_tids(uid) if outcome else ())

    def _stand_down(self, error: Exception, now_s: float) -> None:
        """After a fault of our own, restore, and start again from nothing after a pause."""
        self._enforcer.close()
        log.error("a tick failed; everything is restored", exc_info=error)
        self._board.failed()
        message = f"a bug raised {type(error).__name__}, so all is restored; see the agent's log"
        self._failure = Problem(reason="TickFailed", message=message)
        self._resume_s = now_s + STAND_DOWN_S

    def _scene(self, time_s: float, now_s: float) -> Scene:
        revisions, members = self._revisions, self._roster.members
        return Scene(
            time_s=time_s,
            inputs=self._inputs,
            stable=Side.of(revisions.stable),
            candidate=Side.of(revisions.candidate),
            trial=revisions.trial,
            arm=revisions.arm,
            whole_revision=revisions.whole_revision,
            abandoned=revisions.abandoned,
            latches=self._latches,
            spared=self._roster.spared,
            problems=list(self._problems(now_s)),
            written=self._enforcer.written(self._sensor.targets),
            taints=self._enforcer.taints(members, now_s),
        )

    def _problems(self, now_s: float) -> Iterator[Problem]:
        members, run = self._roster.members, self._revisions.in_force
        if self._failure:
            yield self._failure
        if problem := self._sensor.node_problem:
            yield Problem(reason=problem.reason, message=problem.message)
        yield from self._inputs.problems
        yield from self._revisions.problems
        yield from self._enforcer.problems(members, now_s)
        yield from self._roster.problems()
        for uid, limit in run.outcome.decision.limits.items() if run and run.outcome else ():
            yield members[uid].problem(limit, _LIMITS[limit])
