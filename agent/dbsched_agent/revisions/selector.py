"""Which revisions the node holds, and which of them is in force.

The stable revision is in force unless all of this is true of the candidate: it is a canary, its
lease runs, its model has loaded, this node has not abandoned its trial, and it is its turn. The
same goes for each ScheduledDatabase, entry by entry.
"""

from collections.abc import Mapping
from typing import NamedTuple

from dbsched_agent.engines.pool import EnginePool
from dbsched_agent.registry import ManagedPod
from dbsched_agent.result import RevisionResult
from dbsched_agent.revisions.abandoned import AbandonedTrials
from dbsched_agent.revisions.kernel_trial import kernel_trial
from dbsched_agent.revisions.models import RULES, Loaded, Models, Outdated, Pending, Refused
from dbsched_agent.revisions.runner import Runner
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.state import StateDir
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec
from dbsched_api.schedule_status import Arm, Problem

ERROR_SHOWN_S = 60.0


class _Terms(NamedTuple):
    policy: Resolved
    tried: frozenset[str]
    """The teams' entries that it takes from their candidates."""
    may_write: bool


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
        self.team_trials: Mapping[str, Candidate] = {}
        self.teams_in_force = frozenset[str]()
        self.team_runners: Mapping[Role, Runner] = {}
        """One serves all the teams' candidates of a role."""
        self.abandoned = AbandonedTrials(state.abandoned)
        self.problems: list[Problem] = []
        self._sensor, self._engines, self._models = sensor, engines, models
        self._configured: object = None
        self._model_error: _ModelError | None = None

    @property
    def runners(self) -> list[Runner]:
        return list(filter(None, (self.stable, self.candidate, *self.team_runners.values())))

    @property
    def in_force(self) -> Runner | None:
        return self.team_runners[Role.CANARY] if self.teams_in_force else self._policy_in_force

    @property
    def _policy_in_force(self) -> Runner | None:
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
        terms = self._settle_policy(spec, writes, stopped, time_s)
        terms |= self._settle_teams(spec, terms, writes, time_s)
        if spec and (wanted := (spec, terms, pods, held_off)) != self._configured:
            self._configured = wanted
            for runner, (policy, tried, may_write) in terms.items():
                runner.revision = spec.with_teams(policy, tried)
                runner.configure(pods, held_off, may_write)
            # A canary's view outlasts the turns of others, in which no runner has its entry.
            entries = [
                each for trial in self.team_trials.values() for each in trial.policy.databases
            ]
            self._engines.keep_views(entries + [e for r in terms for e in r.revision.databases])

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

    def _settle_policy(
        self, spec: ScheduleSpec | None, writes: bool, stopped: bool, time_s: float
    ) -> dict[Runner, _Terms]:
        last_good = self.stable.model if self.stable else RULES
        # A canary that is promoted keeps its controller, so promotion moves no setting.
        spare = {each.revision.revision: each for each in (self.candidate, self.stable) if each}
        self.stable, self.candidate, self.trial, self.arm = None, None, None, Arm.STABLE
        if spec is None:
            self.revision_with_model = None
            return {}
        model = self._stable_model(spec.stable, last_good)
        self.stable = self._runner(spec.stable, model, spare.pop(spec.stable.revision, None))
        terms = {self.stable: _Terms(spec.stable, frozenset(), writes)}
        offered = spec.candidate or (kernel_trial(spec, time_s) if writes and not stopped else None)
        if (
            offered
            and self._holds(offered, time_s)
            and (own := self._model_of(offered, spec.stable))
        ):
            self.trial, policy = offered, offered.policy
            self.candidate = self._runner(policy, own, spare.pop(policy.revision, None))
            terms[self.candidate] = _Terms(
                policy, frozenset(), writes and offered.role is Role.CANARY
            )
            self.arm = offered.arm_at(time_s) if writes else Arm.STABLE
        return terms

    def _settle_teams(
        self,
        spec: ScheduleSpec | None,
        policys: Mapping[Runner, _Terms],
        writes: bool,
        time_s: float,
    ) -> dict[Runner, _Terms]:
        """Their candidates are laid over whichever revision of the policy is in force."""
        teams = spec.team_databases if spec else ()
        if teams:
            self.abandoned.keep_teams({each.name for each in teams})
        self.team_trials = trials = {
            each.name: each.candidate
            for each in teams
            if each.candidate and self._holds(each.candidate, time_s, each.name)
        }
        self.teams_in_force = frozenset(
            name
            for name, trial in trials.items()
            if writes and trial.arm_at(time_s) is Arm.CANDIDATE
        )
        base, runners, terms = self._policy_in_force, {}, {}
        for role in Role:
            tried = frozenset(name for name, trial in trials.items() if trial.role is role)
            if base and tried:
                policy, canary = policys[base].policy, role is Role.CANARY
                runner = runners[role] = self._runner(
                    policy, base.model, self.team_runners.get(role)
                )
                terms[runner] = _Terms(
                    policy, tried & self.teams_in_force or tried, writes and canary
                )
        self.team_runners = runners
        return terms

    def _runner(self, revision: Resolved, model: Loaded, spare: Runner | None) -> Runner:
        runner = spare or Runner(revision, self._sensor, self._engines)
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

    def _holds(self, candidate: Candidate, time_s: float, entry: str | None = None) -> bool:
        if candidate.trial in self.abandoned:
            return False
        if not (held := candidate.held_at(time_s)):
            message = (
                f"the lease on {candidate.policy.revision} ran out, so the node is back on its "
                "stable revision; check that the operator runs, and the node's clock"
            )
            self.problems.append(Problem(reason="LeaseExpired", message=message, database=entry))
        return held

    def _model_of(self, candidate: Candidate, stable: Resolved) -> Loaded | None:
        match self._models.get(candidate.policy.model_digest):
            case Loaded() as loaded:
                return loaded
            case Outdated() if candidate.policy.model_digest == stable.model_digest:
                return RULES
            case Outdated(cause=cause) | Refused(cause):
                self.abandoned.add(candidate.trial, f"its model was refused: {cause}")
            case Pending(str(delay)):
                self._model_problem("ModelUnavailable", f"{delay}; the candidate waits for it")
        return None

    def _model_problem(self, reason: str, message: str) -> None:
        self.problems.append(Problem(reason=reason, message=message))
