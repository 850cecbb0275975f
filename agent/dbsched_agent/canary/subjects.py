"""A node's rollouts: its policy's, and one for each ScheduledDatabase that is being changed.

Each sees a tick as if it were the node's only one. A team's sees nothing of other entries, so no
other team can fail it, hold it up or be read through it. The policy's sees the teams as one row.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from dbsched_agent.accounting.amounts import Sample
from dbsched_agent.canary import Canary, Evidence
from dbsched_agent.result import NO_MODEL, RevisionResult, TeamsResult, TickResult
from dbsched_api.database import team_of
from dbsched_api.schedule import Role, TeamDatabase
from dbsched_api.schedule_status import TEAMS, Arm


class AllEvidence(NamedTuple):
    policy: Evidence = Evidence()
    teams: Mapping[str, Evidence] = {}
    """By entry, for those that are counted."""


class Subjects:
    def __init__(self) -> None:
        self._policy, self._teams = Canary(), dict[str, Canary]()

    def update(self, result: TickResult, sample: Sample | None) -> AllEvidence:
        spec = result.inputs.spec
        if not (spec and spec.team_databases):
            self._teams = {}
            return AllEvidence(self._policy.update(result, sample))
        counted = {each.name: each for each in spec.team_databases if each.counted}
        self._teams = {name: self._teams.get(name) or Canary() for name in counted}

        def row_of(entry: str) -> str | None:
            return None if entry in counted else TEAMS if team_of(entry) else entry

        return AllEvidence(
            self._policy.update(_policys_part(result), sample and sample.renamed(row_of)),
            {
                name: canary.update(
                    _teams_part(result, counted[name]), sample and sample.renamed({name: name}.get)
                )
                for name, canary in self._teams.items()
            },
        )


def _policys_part(result: TickResult) -> TickResult:
    return _part(result, lambda entry: team_of(entry) is None)


def _teams_part(result: TickResult, team: TeamDatabase) -> TickResult:
    def named(decided: RevisionResult | None, revision: str) -> RevisionResult | None:
        """The model is the policy's to answer for."""
        return decided and replace(
            decided, revision=revision, model=NO_MODEL, set_aside=None, model_error=None
        )

    teams, name = result.teams, team.name
    trial, candidate = teams.trials.get(name), None
    if trial:
        decided = teams.shadow if trial.role is Role.SHADOW else teams.canary
        candidate = named(decided, trial.policy.revision)
    own = replace(
        result,
        stable=named(result.stable, team.stable.revision),
        candidate=candidate,
        trial=trial,
        arm=Arm.CANDIDATE if name in teams.in_force else Arm.STABLE,
    )
    return _part(own, name.__eq__)


def _part(result: TickResult, is_own: Callable[[str], bool]) -> TickResult:
    def narrowed(decided: RevisionResult | None) -> RevisionResult | None:
        if decided is None:
            return None
        pods = {uid: pod for uid, pod in decided.pods.items() if is_own(pod.entry.name)}
        return replace(decided, pods=pods, enforced=decided.enforced.intersection(pods))

    return replace(
        result,
        stable=narrowed(result.stable),
        candidate=narrowed(result.candidate),
        switched_off=[pod for pod in result.switched_off if is_own(pod.entry.name)],
        teams=TeamsResult(),
    )
