"""NodeSchedule: what the operator asks of one node's agent."""

import hashlib
from collections.abc import Collection
from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, Field

from dbsched_api.base import Model, Spec
from dbsched_api.database import Mode
from dbsched_api.gain import MeasureGain
from dbsched_api.policy import Metadata
from dbsched_api.revision import Resolved
from dbsched_api.schedule_status import Arm, ScheduleStatus


class Role(StrEnum):
    SHADOW = "Shadow"
    CANARY = "Canary"


class Switchback(Spec):
    """Alternates candidate and stable. Each pair of periods has one of each, in a seeded order."""

    period_s: int = Field(gt=0)
    """A whole number of windows. Periods start at multiples of it in Unix time."""
    seed: int
    """Orders each pair."""

    def arm_at(self, time_s: float) -> Arm:
        period = int(time_s // self.period_s)
        order = hashlib.sha256(f"{self.seed}:{period // 2}".encode()).digest()[0]
        return Arm.STABLE if (order + period) % 2 else Arm.CANDIDATE


class Candidate(Spec):
    """A revision on trial."""

    policy: Resolved
    """It has the same entries, pods and connections as the stable one."""
    role: Role
    """A Shadow decides beside the stable revision. A Canary is in force."""
    trial: str
    """Names this attempt. An agent that has abandoned a trial never takes it up again."""
    lease_until: AwareDatetime
    """The agent drops the candidate at this time. The operator keeps moving it on."""
    switchback: Switchback | None = None
    """Without one, as an earlier release may have left it, a Canary is in force all the time."""

    def held_at(self, time_s: float) -> bool:
        return time_s < self.lease_until.timestamp()

    def arm_at(self, time_s: float) -> Arm:
        """Which revision should be in force at this Unix time."""
        if self.role is Role.SHADOW or not self.held_at(time_s):
            return Arm.STABLE
        return self.switchback.arm_at(time_s) if self.switchback else Arm.CANDIDATE


class TeamDatabase(Spec):
    """A ScheduledDatabase as a node runs it. Each revision has one entry, and no model."""

    stable: Resolved
    """Until the node reports pods of it, its entry is Disabled, and only selects them."""
    candidate: Candidate | None = None
    counted: bool = False
    """Whether to count its windows, as every node of its does during a rollout."""

    @property
    def name(self) -> str:
        return self.stable.databases[0].name


class TeamsSchedule(Spec):
    """The teams' part of a node."""

    mode: Mode
    """No team's entry goes higher."""
    databases: tuple[TeamDatabase, ...] = ()
    """Those of the namespaces that have pods here, each with its own stable and candidate."""


class ScheduleSpec(Spec):
    """Written by the operator."""

    policy: str
    """The SchedulingPolicy that governs the node."""
    stable: Resolved
    """In force whenever the candidate is not, also while the API server is away."""
    candidate: Candidate | None = None
    """A revision on trial."""
    window_s: int = Field(20, gt=0)
    """The length of a window. Windows start at multiples of it in Unix time."""
    measure_gain: MeasureGain | None = None
    """As in the policy. Left out during a rollout."""
    teams: TeamsSchedule | None = None
    """Present if the policy admits teams."""
    confirm_after_s: int = Field(0, ge=0)
    """How long the agent may keep its news after reading this. Set while many nodes wait for their
    specs, so that those go first. An abandoned trial or an off switch is reported at once."""

    @property
    def team_databases(self) -> tuple[TeamDatabase, ...]:
        return self.teams.databases if self.teams else ()

    @property
    def whole_stable(self) -> Resolved:
        """What selects the node's pods."""
        return self.with_teams(self.stable)

    def with_teams(self, policy: Resolved, tried: Collection[str] = ()) -> Resolved:
        """A revision of the policy, with the teams' entries: of those in `tried` the candidate's.

        It keeps its name, so that the policy's rollout takes no notice of theirs.
        """
        if self.teams is None:
            return policy
        entries = list(policy.databases)
        for each in self.teams.databases:
            revision = (
                each.candidate.policy if each.candidate and each.name in tried else each.stable
            )
            (entry,) = revision.databases
            entries.append(entry.model_copy(update={"mode": self.teams.mode.capped(entry.mode)}))
        entries.sort(key=lambda entry: entry.takes_other_pods)
        return policy.model_copy(update={"databases": tuple(entries)})


class NodeSchedule(Model):
    """Joins the operator and the agent of the node that it is named after. Not for editing."""

    api_version: Literal["dbsched.io/v1alpha1"]
    kind: Literal["NodeSchedule"]
    metadata: Metadata
    spec: ScheduleSpec
    """Written by the operator."""
    status: ScheduleStatus | None = None
    """Written by the node's agent."""
