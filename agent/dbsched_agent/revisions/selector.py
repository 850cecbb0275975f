"""Which revisions the node holds, and which of them is in force.

The stable revision is in force unless all of this is true of the candidate: it is a canary, its
lease runs, its model has loaded, this node has not abandoned its trial, and it is its turn.
"""

import logging
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from dbsched_agent.engines.pool import EnginePool
from dbsched_agent.registry import ManagedPod
from dbsched_agent.result import RevisionResult
from dbsched_agent.revisions.kernel_trial import kernel_trial
from dbsched_agent.revisions.models import RULES, Loaded, Models, Outdated, Pending, Refused
from dbsched_agent.revisions.runner import Runner
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.state import StateDir, write_whole
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec
from dbsched_api.schedule_status import Abandoned, Arm, Problem

log = logging.getLogger(__name__)

ERROR_SHOWN_S = 60.0


class _Stored(BaseModel):
    version: Literal[1] = 1
    abandoned: Abandoned


class _ModelError(NamedTuple):
    model: str
    cause: str
    shown_until_s: float


class Selector:
    def __init__(
        self, sensor: Sensor, engines: EnginePool, models: Models, state: StateDir
    ) -> None:
        self.stable: Runner | None = None
        self.candidate: Runner | None = None
        self.trial: Candidate | None = None
        """The terms on which `candidate` is held."""
        self.arm = Arm.STABLE
        self.revision_with_model: str | None = None
        """The last stable revision that ran with its own model, or `rules` for an outdated one."""
        self.abandoned: Abandoned | None = None
        self.problems: list[Problem] = []
        self._sensor, self._engines, self._models = sensor, engines, models
        self._file = state.abandoned
        self._configured: object = None
        self._model_error: _ModelError | None = None
        try:
            self.abandoned = _Stored.model_validate_json(self._file.read_bytes()).abandoned
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s is unreadable, so an abandoned trial may be taken up again", self._file)

    @property
    def in_force(self) -> Runner | None:
        return self.candidate if self.arm is Arm.CANDIDATE else self.stable

    def update(
        self,
        spec: ScheduleSpec | None,
        pods: Mapping[str, ManagedPod],
        held_off: frozenset[str],
        writes: bool,
        stopped: bool,
        time_s: float,
    ) -> None:
        """Settle what is to run at this Unix time. `stopped` is whether any off switch is set."""
        self.problems = []
        last_good = self.stable.model if self.stable else RULES
        # A canary that is promoted keeps its controller, so promotion moves no setting.
        spare = {each.revision.revision: each for each in (self.candidate, self.stable) if each}
        self.stable, self.candidate, self.trial, self.arm = None, None, None, Arm.STABLE
        if spec is None:
            self.revision_with_model = None
            return
        self.stable = self._runner(spec.stable, self._stable_model(spec.stable, last_good), spare)
        writing = {self.stable: writes}
        offered = spec.candidate or (kernel_trial(spec, time_s) if writes and not stopped else None)
        if offered and (model := self._admit(offered, spec.stable, time_s)):
            self.trial = offered
            self.candidate = self._runner(self.trial.policy, model, spare)
            writing[self.candidate] = writes and self.trial.role is not Role.SHADOW
            self.arm = self.trial.arm_at(time_s) if writes else Arm.STABLE
        if (wanted := (spec, writing, pods, held_off)) != self._configured:
            self._configured = wanted
            for runner, may_write in writing.items():
                runner.configure(pods, held_off, may_write)
            self._engines.keep_views([each for r in writing for each in r.revision.databases])

    def note_model_error(self, stable: RevisionResult | None, time_s: float) -> None:
        """Add a problem for as long as the stable revision's model has failed lately."""
        error = self._model_error
        if not (error and stable and error.model == stable.model and time_s < error.shown_until_s):
            error = None
        if stable and stable.model_error:
            # The first cause stays, since each new message would be announced.
            cause = error.cause if error else stable.model_error
            error = _ModelError(stable.model, cause, time_s + ERROR_SHOWN_S)
        self._model_error = error
        if error:
            cure = "rules decides in its place; roll back, or name another model"
            self._model_problem("ModelFailed", f"the model fails: {error.cause}; {cure}")

    def abandon(self, trial: str, message: str) -> None:
        """Give up a trial for good. The stable revision is back in force from the next tick."""
        self.abandoned = Abandoned(trial=trial, message=message)
        try:
            write_whole(self._file, _Stored(abandoned=self.abandoned).model_dump_json().encode())
        except OSError as error:
            log.warning("cannot write %s: %s", self._file, error.strerror)

    def _runner(self, revision: Resolved, model: Loaded, spare: dict[str, Runner]) -> Runner:
        runner = spare.pop(revision.revision, None) or Runner(revision, self._sensor, self._engines)
        runner.revision = revision
        runner.use(model)
        return runner

    def _stable_model(self, policy: Resolved, last_good: Loaded) -> Loaded:
        """New entries apply at once, with the last good model, since the edit may disable one."""
        match self._models.get(policy.model_digest):
            case Loaded() as loaded:
                self.revision_with_model = policy.revision
                return loaded
            case Outdated(reason, cause):
                # Not the last good model: this may be a rollback from it.
                self.revision_with_model = policy.revision
                self._model_problem(reason, f"rules decides in the model's place: {cause}")
                return RULES
            case Refused(cause):
                self._model_problem("ModelRefused", f"{cause}; {last_good.name} keeps running")
            case Pending(str(delay)):
                self._model_problem("ModelUnavailable", f"{delay}; {last_good.name} keeps running")
        return last_good

    def _admit(self, candidate: Candidate, stable: Resolved, time_s: float) -> Loaded | None:
        if self.abandoned and self.abandoned.trial == candidate.trial:
            return None
        if not candidate.held_at(time_s):
            message = (
                f"the lease on {candidate.policy.revision} ran out, so the node is back on its "
                "stable revision; check that the operator runs, and the node's clock"
            )
            self.problems.append(Problem(reason="LeaseExpired", message=message))
            return None
        match self._models.get(candidate.policy.model_digest):
            case Loaded() as loaded:
                return loaded
            case Outdated() if candidate.policy.model_digest == stable.model_digest:
                return RULES
            case Outdated(cause=cause) | Refused(cause):
                self.abandon(candidate.trial, f"its model was refused: {cause}")
            case Pending(str(delay)):
                self._model_problem("ModelUnavailable", f"{delay}; the candidate waits for it")
        return None

    def _model_problem(self, reason: str, message: str) -> None:
        self.problems.append(Problem(reason=reason, message=message))
