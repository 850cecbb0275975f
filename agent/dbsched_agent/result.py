"""What one tick saw, decided and wrote. Telemetry and the canary read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dbsched_agent.actuators.enforcer import Written
from dbsched_agent.engines.report import EngineReport
from dbsched_agent.inputs.source import Inputs
from dbsched_agent.registry import ManagedPod
from dbsched_api.bundle import builtin_digest
from dbsched_api.revision import KERNEL
from dbsched_api.schedule import Candidate
from dbsched_api.schedule_status import Abandoned, Arm, Problem
from dbsched_control.allocation import Allocation
from dbsched_control.plan import Decision, Fallback, PriorityLevel, Reason, ThreadSetting
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Snapshot

TICK_S = 1.0
NO_MODEL = "rules"


def turn_of(time_s: float) -> float:
    """Half a tick from now: the time by which the arm of a switchback is picked."""
    return time_s + TICK_S / 2


def is_demotion(setting: ThreadSetting | None) -> bool:
    """Whether a thread is demoted, or would be but for a lock that it holds."""
    if setting is None or setting.reason is Reason.WAKE_UP:
        return False
    return setting.level <= PriorityLevel.NORMAL or setting.reason is Reason.INHERITANCE


@dataclass(frozen=True)
class RevisionResult:
    """One revision's decision, and what it was made from. Pods go by their uids."""

    revision: str
    model: str
    pods: Mapping[str, ManagedPod]
    enforced: frozenset[str]
    """The pods that the decision may be written to."""
    held_off: frozenset[str]
    """The pods whose settings someone else has changed."""
    reports: Mapping[str, EngineReport]
    snapshot: Snapshot
    decision: Decision
    signals: Signals
    """As of the tick, like the next. `snapshot` and the plan may be newer."""
    allocation: Allocation
    set_aside: Fallback | None = None
    """Why the model's last answer was of no use, even on a node too quiet to have used it."""
    model_error: str | None = None
    contended: bool = False
    """Whether any work waited for CPU. Otherwise `rules` decides, whatever the model."""
    preview: "RevisionResult | None" = None
    """What would be done if every pod were enforced, where only some are."""

    @property
    def undecided(self) -> bool:
        """Whether its model went untested by this tick, having failed or been late or uncertain.

        The built-in model was tested before its release, and its doubt is the guard at work: a
        node that it does not recognise runs `rules` under this revision, as it will afterwards.
        """
        if self.set_aside is Fallback.UNCERTAIN:
            return self.model != builtin_digest()
        return self.set_aside is not None

    @property
    def by_model(self) -> bool:
        return self.contended and self.model != NO_MODEL and self.decision.fallback is None

    def for_pod(self, uid: str) -> "RevisionResult":
        """What is done to a pod if it is enforced, and otherwise what would be."""
        return self if uid in self.enforced else self.preview or self

    @cached_property
    def rows_by_pod(self) -> dict[str, list[int]]:
        """The rows of the tasks that the plan has a setting for."""
        snapshot, found = self.snapshot, dict[str, list[int]]()
        rows = np.searchsorted(snapshot.tasks.tid, list(self.decision.plan.threads))
        uids = [snapshot.pods[container.pod].uid for container in snapshot.containers]
        containers = snapshot.tasks.container[rows].tolist()
        for row, container in zip(rows.tolist(), containers, strict=True):
            found.setdefault(uids[container], []).append(row)
        return found

    @cached_property
    def touched(self) -> set[str]:
        """The pods that the plan has any setting for."""
        plan, pods = self.decision.plan, self.snapshot.pods
        return {*plan.weights, *self.rows_by_pod} | {
            pods[container.pod].uid
            for container in self.snapshot.containers
            if container.id in plan.quotas or container.id in plan.cpusets
        }


@dataclass(frozen=True, slots=True)
class TeamsResult:
    """The teams' trials, which run side by side. Each goes by the name of its entry."""

    trials: Mapping[str, Candidate] = field(default_factory=dict)
    in_force: frozenset[str] = frozenset()
    """The canaries whose turn it is."""
    canary: RevisionResult | None = None
    """The node with those candidates in place, or with all canaries' if it is nobody's turn."""
    shadow: RevisionResult | None = None
    """The node with all the candidates in shadow in place."""
    abandoned: Mapping[str, Abandoned] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TickResult:
    time_s: float
    """Unix time."""
    inputs: Inputs
    off_switches: frozenset[str] = frozenset()
    """The keys of `dbsched stop`, and `node` or `restore`."""
    switched_off: Sequence[ManagedPod] = ()
    unwatched: Sequence[ManagedPod] = ()
    """The pods under `otherPods` from which there is nothing to take."""
    writes: bool = False
    """Whether the agent could change anything, if a revision asked it to."""
    stable: RevisionResult | None = None
    candidate: RevisionResult | None = None
    trial: Candidate | None = None
    """The terms on which `candidate` is held."""
    arm: Arm = Arm.STABLE
    revision_with_model: str | None = None
    """The last stable revision that ran with its own model."""
    abandoned: Abandoned | None = None
    written: Written = field(default_factory=Written)
    problems: Sequence[Problem] = ()
    statement_sensor: str = "unused"
    """As the node's capability `statements` has it."""
    teams: TeamsResult = field(default_factory=TeamsResult)

    @property
    def decisions(self) -> list[RevisionResult]:
        every = self.stable, self.candidate, self.teams.canary, self.teams.shadow
        return [each for each in every if each]

    @property
    def against_kernel(self) -> str | None:
        """The revision that takes turns with the kernel alone, if one does."""
        if not (self.stable and self.trial and self.trial.switchback):
            return None
        arms = {self.stable.revision, self.trial.policy.revision}
        return (arms - {KERNEL}).pop() if KERNEL in arms and len(arms) > 1 else None

    @property
    def in_force(self) -> RevisionResult | None:
        if self.teams.in_force:
            return self.teams.canary
        return self.candidate if self.arm is Arm.CANDIDATE else self.stable

    @property
    def turn_s(self) -> float:
        return turn_of(self.time_s)

    @property
    def trial_name(self) -> str | None:
        return self.trial.trial if self.trial else None

    @property
    def measures_gain(self) -> bool:
        """Whether the candidate is the kernel alone, by `measureGain` and not in a rollout."""
        return bool(self.trial and self.inputs.spec and not self.inputs.spec.candidate)

    @property
    def fallback(self) -> Fallback | None:
        return self.in_force.decision.fallback if self.in_force else None
