"""What the operator reports about a policy. Nothing here grows with the number of nodes."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, Field

from dbsched_api.analysis import AnalysisStatus
from dbsched_api.base import Model
from dbsched_api.schedule_status import MAX_PROBLEMS, Problem, ShadowReport

MAX_HISTORY = 10


class Phase(StrEnum):
    SHADOWING = "Shadowing"
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    HEALTHY = "Healthy"
    ROLLED_BACK = "RolledBack"
    DISABLED = "Disabled"


class Outcome(StrEnum):
    PROMOTED = "Promoted"
    ROLLED_BACK = "RolledBack"


class Condition(Model):
    """One aspect of the policy's state, for kubectl wait."""

    type: str
    """Ready, Healthy, Progressing, Paused, RolledBack, Degraded, Conflict or Stopped."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """One CamelCase word."""
    message: str = ""
    """The cause, and the cure where there is one."""
    last_transition_time: AwareDatetime
    """When the status last changed."""
    observed_generation: int = 0
    """The generation that it describes."""


class Progress(Model):
    """Where the candidate is in its steps."""

    trial: str
    """Names this attempt."""
    step: int
    """Counted from 0."""
    steps: int
    """How many there are."""
    plan: str
    """A hash of the steps. When they change, the rollout starts again."""
    step_started_at: AwareDatetime
    """When this step began."""
    exposed_since: AwareDatetime | None = None
    """When nodes were first given the candidate in the latest step that is not a pause."""
    judged: tuple[str, ...] = ()
    """The work that earlier steps have passed, each as its entry, role and class."""


class HistoryEntry(Model):
    """How a revision's last rollout ended."""

    revision: str
    """Its name."""
    outcome: Outcome
    """A revision that was rolled back is not tried again until retry names it."""
    time: AwareDatetime
    """When."""
    message: str = ""
    """Why."""


class Handled(Model):
    """The requests in spec.rollout that have been acted on, and will not be again."""

    promote: str | None = None
    """The last promote."""
    rollback_to: str | None = None
    """The last rollbackTo."""
    retry: str | None = None
    """The last retry."""


class NodeCounts(Model):
    """The nodes that the policy selects."""

    governed: int = 0
    """Those that it governs."""
    ready: int = 0
    """Those whose agent is reporting, and runs the revisions that it was given."""
    canary: int = 0
    """Those that were given the candidate as a canary."""
    conflicting: int = 0
    """Those that another policy governs."""


class DatabaseStatus(Model):
    """One entry, over all nodes that are reporting."""

    name: str
    """The entry's name."""
    pods: int = 0
    """How many pods it selects."""
    enforced: int = 0
    """How many of them are under Enforce."""


class PolicyStatus(Model):
    """What the operator last saw and did."""

    observed_generation: int | None = None
    """The generation of the spec that this describes."""
    phase: Phase | None = None
    """The state in one word."""
    message: str = ""
    """What is happening, or what is being waited for."""
    stable_revision: str | None = None
    """The revision that was last promoted."""
    candidate_revision: str | None = None
    """The spec's revision, while it is not the stable one."""
    exclusions_revision: str | None = None
    """The stable revision, with the entries in Shadow or Disabled that keep pods from it. It
    becomes stable if one of those lets its pods go, so that a rollout comes first."""
    progress: Progress | None = None
    """Where the candidate is in its steps."""
    analysis: AnalysisStatus | None = None
    """The latest judgement of a canary."""
    shadow: ShadowReport | None = None
    """What the revision in shadow has decided, over all nodes."""
    nodes: NodeCounts = NodeCounts()
    """The nodes that the policy selects."""
    databases: tuple[DatabaseStatus, ...] = ()
    """Each entry's pods."""
    teams: DatabaseStatus | None = None
    """The pods of all the ScheduledDatabases that it admits."""
    problems: tuple[Problem, ...] = Field((), max_length=MAX_PROBLEMS)
    """One example of each kind of problem that agents report."""
    warnings: tuple[Problem, ...] = Field((), max_length=MAX_PROBLEMS)
    """What holds nothing up: rules that match nothing, and nodes that lack a capability."""
    conditions: tuple[Condition, ...] = ()
    """For kubectl wait."""
    history: tuple[HistoryEntry, ...] = Field((), max_length=MAX_HISTORY)
    """The latest revisions, newest first."""
    handled: Handled = Handled()
    """The requests in spec.rollout that have been acted on, and will not be again."""

    @property
    def revisions(self) -> set[str | None]:
        """All that it names, whose records have to be kept."""
        current = {self.stable_revision, self.candidate_revision, self.exclusions_revision}
        return current | {entry.revision for entry in self.history}
