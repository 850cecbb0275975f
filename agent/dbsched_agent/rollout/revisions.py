"""Which revisions the node holds, and which of them is in force.

The stable revision is in force unless all of this is true of the candidate: it is a canary, its
lease runs, its model has loaded, this node has not abandoned its trial, and it is its turn.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from dbsched_agent.models import RULES, Loaded, Models, Pending, Refused
from dbsched_agent.node.sensor import Sensor
from dbsched_agent.rollout.run import Run
from dbsched_agent.roster import Member
from dbsched_agent.state import StateDir, write_whole
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec
from dbsched_api.schedule_status import Abandoned, Arm, Problem

log = logging.getLogger(__name__)

MAX_MODEL_ERRORS = 3
"""Invalid answers, in a row or not, at which a trial is abandoned. A sound model gives none."""
ERROR_SHOWN_S = 60.0


class _Stored(BaseModel):
    version: Literal[1] = 1
    abandoned: Abandoned


class _ModelError(NamedTuple):
    model: str
    cause: str
    shown_until_s: float


class Revisions:
    def __init__(self, sensor: Sensor, models: Models, state: StateDir) -> None:
        self.stable: Run | None = None
        self.candidate: Run | None = None
        self.trial: Candidate | None = None
        """The terms on which `candidate` is held."""
        self.arm = Arm.STABLE
        self.whole_revision: str | None = None
        """The last stable revision that ran with its own model."""
        self.abandoned: Abandoned | None = None
        self.problems: list[Problem] = []
        self._sensor, self._models = sensor, models
        self._file = state.abandoned
        self._members: Mapping[str, Member] = {}
        self._seated: object = None
        self._errors = Counter[str]()
        """Of the candidate's model, by trial."""
        self._stable_error: _ModelError | None = None
        try:
            self.abandoned = _Stored.model_validate_json(self._file.read_bytes()).abandoned
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s is unreadable, so an abandoned trial may be taken up again", self._file)

    @property
    def in_force(self) -> Run | None:
        return self.candidate if self.arm is Arm.CANDIDATE else self.stable

    @property
    def runs(self) -> list[Run]:
        return [run for run in (self.stable, self.candidate) if run]

    def update(
        self,
        spec: ScheduleSpec | None,
        members: Mapping[str, Member],
        held_off: Collection[str],
        writes: bool,
        time_s: float,
    ) -> None:
        """Settle what is to run at this Unix time.

        `members` must be a new object whenever the spec or a pod has changed.
        """
        self.problems = []
        self._note_model_errors(time_s)
        last_good = self.stable.model if self.stable else RULES
        # A canary that is promoted keeps its controller, so promotion moves no setting.
        spare = {run.policy.revision: run for run in reversed(self.runs)}
        self.stable = self._run(spec.stable, spare) if spec else None
        if self.stable:
            self.stable.model = self._stable_model(self.stable.policy, last_good)
            error = self._stable_error
            if error and error.model == self.stable.model.name:
                cure = "rules decides in its place; roll back, or name another model"
                self._model_problem("ModelFailed", f"the model fails: {error.cause}; {cure}")
        else:
            self.whole_revision = None
        self.trial, self.candidate, self.arm = None, None, Arm.STABLE
        if spec and spec.candidate and (model := self._admit(spec.candidate, time_s)):
            self.trial, self.candidate = spec.candidate, self._run(spec.candidate.policy, spare)
            self.candidate.model = model
            if writes:
                self.arm = spec.candidate.arm_at(time_s)

        seated = (self.runs, set(held_off), writes)
        if members is not self._members or seated != self._seated:
            self._members, self._seated = members, seated
            self._seat(members, held_off, writes)

    def abandon(self, trial: str, message: str) -> None:
        """Give up a trial for good. The stable revision is back in force from the next tick."""
        self.abandoned = Abandoned(trial=trial, message=message)
        try:
            write_whole(self._file, _Stored(abandoned=self.abandoned).model_dump_json().encode())
        except OSError as error:
            log.warning("cannot write %s: %s", self._file, error.strerror)

    def _note_model_errors(self, time_s: float) -> None:
        """Take in what the last tick's models answered."""
        if self.trial and (cause := _model_error(self.candidate)):
            trial = self.trial.trial
            self._errors = Counter({trial: self._errors[trial] + 1})
            if self._errors[trial] >= MAX_MODEL_ERRORS:
                self.abandon(trial, f"its model failed: {cause}")
        known = self._stable_error
        if self.stable and (cause := _model_error(self.stable)):
            model = self.stable.model.name
            # The first cause stays, since each new message would be announced.
            cause = known.cause if known and known.model == model else cause
            self._stable_error = _ModelError(model, cause, time_s + ERROR_SHOWN_S)
        elif known and time_s >= known.shown_until_s:
            self._stable_error = None

    def _run(self, policy: Resolved, spare: dict[str, Run]) -> Run:
        run = spare.pop(policy.revision, None) or Run(policy, self._sensor)
        run.policy = policy
        return run

    def _stable_model(self, policy: Resolved, last_good: Loaded) -> Loaded:
        """Its entries never wait for its model: one of them may have just been switched off."""
        match self._models.get(policy.model_digest):
            case Loaded() as loaded:
                self.whole_revision = policy.revision
                return loaded
            case Refused(cause):
                self._model_problem("ModelRefused", f"{cause}; {last_good.name} keeps running")
            case Pending(str(delay)):
                self._model_problem("ModelUnavailable", f"{delay}; {last_good.name} keeps running")
        return last_good

    def _admit(self, candidate: Candidate, time_s: float) -> Loaded | None:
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
            case Refused(cause):
                self.abandon(candidate.trial, f"its model was refused: {cause}")
            case Pending(str(delay)):
                self._model_problem("ModelUnavailable", f"{delay}; the candidate waits for it")
        return None

    def _model_problem(self, reason: str, message: str) -> None:
        self.problems.append(Problem(reason=reason, message=message))

    def _seat(self, members: Mapping[str, Member], held_off: Collection[str], writes: bool) -> None:
        for run in self.runs:
            shadow = run is self.candidate and self.trial and self.trial.role is Role.SHADOW
            run.seat(members, held_off, writes and not shadow)
        for uid, member in members.items():
            member.keep_views({run.policy.revision: run.seats[uid].entry for run in self.runs})


def _model_error(run: Run | None) -> str | None:
    outcomes = (run.outcome, run.preview) if run else ()
    return next((each.model_error for each in outcomes if each and each.model_error), None)
