"""A stand-in for an agent: it makes up plausible reports, for fleets too large to run."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from dbsched_api.classes import WorkClass
from dbsched_api.database import Database, Mode, Rule
from dbsched_api.revision import Resolved
from dbsched_api.schedule import Role, ScheduleSpec, TeamDatabase
from dbsched_api.schedule_status import (
    MAX_WINDOWS,
    TEAMS,
    AgainstRules,
    Arm,
    ClassCounts,
    DatabaseCounts,
    DatabasePods,
    RuleMatches,
    ScheduleStatus,
    ShadowReport,
    TeamReport,
    Window,
)
from dbsched_operator.fleet import RELEASE

BASE_VIOLATION_RATE = 0.02


@dataclass
class Instance:
    """One entry's pod. `harm` multiplies its violations under a revision."""

    role: str
    operations_per_s: float
    harm: Mapping[str, float] = field(default_factory=dict)
    users: Collection[str] = ()
    """Rules on these match, and no others."""


class SimulatedAgent:
    """`harm` multiplies the violations under a revision. `hosts` limits the entries with pods."""

    def __init__(
        self, seed: int, harm: Mapping[str, float], hosts: Collection[str] | None = None
    ) -> None:
        self.hosts = hosts
        self.instances: Mapping[str, Instance] | None = None
        """By entry, in place of one like pod of each."""
        self.operations_per_s = 2000.0
        self.undecided = 0.0
        """The share of the time in which a model is set aside."""
        self.release = RELEASE
        self.capabilities = {"cgroups": "v2", "statements": "measured", "slices": "yes"}
        self.role = "primary"
        self.teams: dict[str, SimulatedAgent] = {}
        """The ScheduledDatabases that have a pod here, each with an agent to make up its report."""
        self._failed_over = False
        self._harm, self._random = harm, np.random.default_rng(seed)
        self._windows: deque[Window] = deque(maxlen=MAX_WINDOWS)
        self._ticks = 0
        self._rules_seen: dict[str, set[Rule]] = defaultdict(set)

    def fail_over(self) -> None:
        """Swap roles. The next window is tainted, and every operation in it is late."""
        self.role = "replica" if self.role == "primary" else "primary"
        self._failed_over = True

    def report(self, spec: ScheduleSpec, generation: int, now_s: float) -> ScheduleStatus:
        start_s = (int(now_s // spec.window_s) - 1) * spec.window_s
        if not self._windows or self._windows[-1].start_s < start_s:
            self._windows.append(self._window(spec, start_s))
            self._failed_over = False
        candidate = spec.candidate if spec.candidate and spec.candidate.held_at(now_s) else None
        shadow = None
        if candidate and candidate.role is Role.SHADOW:
            self._ticks += spec.window_s
            shadow = ShadowReport(
                revision=candidate.policy.revision,
                ticks=self._ticks,
                divergence=0.1,
                overridden_ticks=self._ticks // 10,
                fallback_ticks=int(self._ticks * self.undecided),
                changes=("shop/etl-0: weight 1024 -> 64",),
                against_rules=AgainstRules(ticks=10, order=4),
            )
        return ScheduleStatus(
            heartbeat=datetime.fromtimestamp(now_s, UTC),
            observed_generation=generation,
            version=self.release,
            stable_revision=spec.stable.revision,
            candidate_revision=candidate.policy.revision if candidate else None,
            databases=tuple(
                DatabasePods(name=entry.name, pods=1, mode=entry.mode or Mode.SHADOW)
                for entry, _ in self._pods(spec)
            ),
            rules=self._rules(spec),
            windows=tuple(self._windows),
            shadow=shadow,
            capabilities=self.capabilities,
            namespaces=tuple({name.partition("/")[0] for name in self.teams}) if spec.teams else (),
            teams=tuple(
                self.teams[each.name].team_report(spec, each, now_s)
                for each in spec.team_databases
                if each.name in self.teams
            ),
        )

    def team_report(self, spec: ScheduleSpec, team: TeamDatabase, now_s: float) -> TeamReport:
        stable = spec.with_teams(Resolved(revision=team.stable.revision, databases=()))
        entries = tuple(each for each in stable.databases if each.name == team.name)
        terms = {"stable": stable.model_copy(update={"databases": entries}), "teams": None}
        alone = spec.model_copy(update=terms | {"candidate": team.candidate})
        fields = dict(self.report(alone, 0, now_s))
        if not team.counted:
            self._windows.clear()
            fields["windows"] = ()
        return TeamReport(name=team.name, **fields)

    def _pods(self, spec: ScheduleSpec) -> list[tuple[Database, Instance]]:
        entries, instances = spec.stable.databases, self.instances
        if instances is None:
            names = [entry.name for entry in entries] if self.hosts is None else self.hosts
            instances = dict.fromkeys(names, Instance(self.role, self.operations_per_s, self._harm))
        return [(entry, instances[entry.name]) for entry in entries if entry.name in instances]

    def _rules(self, spec: ScheduleSpec) -> tuple[RuleMatches, ...]:
        for policy in (spec.stable, *([spec.candidate.policy] if spec.candidate else [])):
            for entry in policy.databases:
                self._rules_seen[entry.name].update(entry.rules)
        return tuple(
            RuleMatches(
                database=entry.name,
                matched=tuple(rule.key for rule in rules if rule.user in pod.users),
                unmatched=tuple(rule.key for rule in rules if rule.user not in pod.users),
            )
            for entry, pod in self._pods(spec)
            if pod.users and (rules := self._rules_seen[entry.name])
        )

    def _window(self, spec: ScheduleSpec, start_s: int) -> Window:
        arm, policy = Arm.STABLE, spec.stable
        if spec.candidate and spec.candidate.arm_at(start_s) is Arm.CANDIDATE:
            arm, policy = Arm.CANDIDATE, spec.candidate.policy
        pods = self._pods(spec)
        if spec.team_databases and self.teams:
            pooled = spec.team_databases[0].stable.databases[0].model_copy(update={"name": TEAMS})
            pods.append((pooled, Instance(self.role, self.operations_per_s)))
        databases = tuple(
            DatabaseCounts(
                database=entry.name,
                role=pod.role,
                tainted="Failover" if self._failed_over else None,
                throttled_s=0.0,
                classes=tuple(
                    self._counts(entry, pod, work_class, policy.revision, spec.window_s)
                    for work_class in sorted({entry.work_class, *entry.slo.p99_s()})
                ),
            )
            for entry, pod in pods
        )
        return Window(
            start_s=start_s,
            length_s=spec.window_s,
            arm=arm,
            revision=policy.revision,
            databases=databases,
            undecided_s=self.undecided * spec.window_s if policy.model_digest else None,
        )

    def _counts(
        self, entry: Database, pod: Instance, work_class: WorkClass, revision: str, length_s: int
    ) -> ClassCounts:
        operations = int(self._random.poisson(pod.operations_per_s * length_s))
        rate = min(BASE_VIOLATION_RATE * pod.harm.get(revision, 1.0), 1.0)
        rate = 1.0 if self._failed_over else rate
        measured = work_class in entry.slo.p99_s()
        cpu_s = operations / 4000
        return ClassCounts(
            work_class=work_class,
            operations=operations if measured else None,
            over_slo=int(self._random.binomial(operations, rate)) if measured else None,
            source="sampled" if measured else None,
            cpu_s=cpu_s,
            wait_s=round(cpu_s * self._random.uniform(0.09, 0.11), 3),
            lock_wait_s=0.0,
            io_wait_s=0.0,
        )
