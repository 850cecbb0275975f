"""What one tick saw and decided. Everything that the agent reports is made from this."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dbsched_agent.decider import Outcome
from dbsched_agent.rollout.run import Run, Seat
from dbsched_agent.roster import Spared
from dbsched_agent.sources.source import Inputs
from dbsched_api.bundle import builtin_digest
from dbsched_api.schedule import Candidate
from dbsched_api.schedule_status import Abandoned, Arm, Problem
from dbsched_control.plan import Fallback, Plan


@dataclass(frozen=True, slots=True)
class Side:
    """A revision's tick. Unlike its `Run`, it stays as it is while the next tick is under way."""

    revision: str
    model: str
    seats: Mapping[str, Seat]
    enforced: frozenset[str]
    outcome: Outcome
    preview: Outcome | None

    @classmethod
    def of(cls, run: Run | None) -> "Side | None":
        if run is None or run.outcome is None:
            return None
        return cls(
            run.policy.revision, run.model.name, run.seats, run.enforced, run.outcome, run.preview
        )

    @property
    def undecided(self) -> bool:
        """Whether its model went untested by this tick, having failed or been late or uncertain.

        The built-in model was tested before its release, and its doubt is the guard at work: a
        node that it does not recognise runs `rules` under this revision, as it will afterwards.
        """
        if self.outcome.set_aside is Fallback.UNCERTAIN:
            return self.model != builtin_digest()
        return self.outcome.set_aside is not None

    def outcome_for(self, uid: str) -> Outcome:
        """What is done to a pod if it is enforced, and otherwise what would be."""
        return self.outcome if uid in self.enforced else self.preview or self.outcome

    def pods_where(self, pick: Callable[[Outcome], set[str]]) -> set[str]:
        """The pods that `pick` finds, each in its own `outcome_for`."""
        if self.preview is None:
            return pick(self.outcome)
        return (pick(self.outcome) & self.enforced) | (pick(self.preview) - self.enforced)


@dataclass(frozen=True, slots=True)
class Written:
    """What of the plan the node really has. A write can be refused, cut or put off."""

    weights: Mapping[str, int] = field(default_factory=dict)
    """By pod uid."""
    quotas: Collection[str] = ()
    """The ids of containers, like the next."""
    cpusets: Collection[str] = ()
    tids: Collection[int] = ()

    def part_of(self, plan: Plan) -> Plan:
        return Plan(
            weights={
                uid: setting._replace(value=self.weights[uid])
                for uid, setting in plan.weights.items()
                if uid in self.weights
            },
            quotas={key: each for key, each in plan.quotas.items() if key in self.quotas},
            cpusets={key: each for key, each in plan.cpusets.items() if key in self.cpusets},
            threads={tid: each for tid, each in plan.threads.items() if tid in self.tids},
        )


@dataclass(frozen=True, slots=True)
class Scene:
    time_s: float
    """Unix time."""
    inputs: Inputs
    stable: Side | None = None
    candidate: Side | None = None
    trial: Candidate | None = None
    arm: Arm = Arm.STABLE
    whole_revision: str | None = None
    abandoned: Abandoned | None = None
    latches: frozenset[str] = frozenset()
    """The keys of `dbsched stop`, and `node` or `restore`."""
    spared: Sequence[Spared] = ()
    written: Written = field(default_factory=Written)
    taints: Mapping[str, str] = field(default_factory=dict)
    """By pod uid: why its settings are not as the revision in force would have them."""
    problems: Sequence[Problem] = ()

    @property
    def in_force(self) -> Side | None:
        return self.candidate if self.arm is Arm.CANDIDATE else self.stable

    @property
    def trial_name(self) -> str | None:
        return self.trial.trial if self.trial else None

    @property
    def fallback(self) -> Fallback | None:
        return self.in_force.outcome.decision.fallback if self.in_force else None
