"""The node's status, written when there is news and otherwise as a heartbeat."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from math import inf
from typing import Any, NamedTuple

from dbsched_agent.accounting.matches import RuleTracker
from dbsched_agent.canary import Evidence
from dbsched_agent.canary.subjects import AllEvidence
from dbsched_agent.inputs.source import Inputs, Source
from dbsched_agent.result import TickResult
from dbsched_api.database import OTHER_PODS, Mode, team_of
from dbsched_api.schedule_status import (
    MAX_PROBLEMS,
    DatabasePods,
    Problem,
    RuleMatches,
    ScheduleStatus,
    TeamReport,
)
from dbsched_control.plan import Fallback

VERSION = version("dbsched")
QUIET_WINDOWS = 3
FALLBACK_SHOWN_S = 10.0
"""One that comes and goes each second would otherwise cost the API server a write each second."""
LONGEST_MESSAGE = 1024


class _Part(NamedTuple):
    databases: list[DatabasePods]
    rules: list[RuleMatches]
    problems: list[Problem]


class StatusWriter:
    def __init__(self, source: Source, capabilities: dict[str, str]) -> None:
        self._source, self._capabilities = source, capabilities
        self._matches = RuleTracker()
        self._summary: object = None
        self._urgent: object = None
        self._namespaces = set[str]()
        self._generation, self._held_until_s = 0, 0.0
        self._due_s = inf
        self._fallback: Fallback | None = None
        self._fallback_until_s = 0.0
        # Every node closes its windows in the same second. They should not all write in it.
        self._stagger = random.uniform(0, 0.25)

    def update(self, result: TickResult, evidence: AllEvidence, now_s: float) -> None:
        inputs, fallback = result.inputs, result.fallback
        self._matches.update(result, now_s)
        if fallback and fallback is self._fallback:
            self._fallback_until_s = now_s + FALLBACK_SHOWN_S
        elif now_s >= self._fallback_until_s:
            self._fallback, self._fallback_until_s = (
                fallback,
                now_s + FALLBACK_SHOWN_S if fallback else 0.0,
            )
        window_s = inputs.spec.window_s if inputs.spec else 20
        if inputs.spec and inputs.generation != self._generation:
            self._generation = inputs.generation
            self._held_until_s = now_s + inputs.spec.confirm_after_s
        policy_on_trial = [evidence.policy] if inputs.spec and inputs.spec.candidate else []
        if any(each.window_closed for each in (*policy_on_trial, *evidence.teams.values())):
            self._due_s = min(self._due_s, now_s + self._stagger * window_s)

        candidate = None if result.measures_gain else result.candidate and result.candidate.revision
        modes = _modes(result)
        # Other pods come and go all the time, so their number waits for the next heartbeat.
        news = {name: each[1] if name == OTHER_PODS else each for name, each in modes.items()}
        teams = result.teams
        summary = (
            (inputs.schedule_uid, inputs.generation, result.revision_with_model, candidate, news),
            (self._fallback, result.statement_sensor, teams.trials.keys()),
            {(problem.reason, problem.pod) for problem in result.problems},
        )
        # One that has gone is no news, or every short Job would cost two writes.
        namespaces = _namespaces(inputs)
        can_wait = now_s < self._held_until_s or (
            summary == self._summary and namespaces <= self._namespaces
        )
        urgent = result.abandoned, dict(teams.abandoned), result.off_switches
        if can_wait and urgent == self._urgent and now_s + 0.5 < self._due_s:
            return
        self._summary, self._due_s = summary, now_s + QUIET_WINDOWS * window_s - 1
        self._namespaces, self._urgent = namespaces, urgent
        parts = self._by_subject(modes, result.problems)
        status = ScheduleStatus(
            heartbeat=datetime.fromtimestamp(int(result.time_s), UTC),
            observed_generation=inputs.generation,
            version=VERSION,
            stable_revision=result.revision_with_model,
            candidate_revision=candidate,
            fallback=self._fallback,
            abandoned=result.abandoned,
            latches=tuple(sorted(result.off_switches)),
            capabilities=self._capabilities | {"statements": result.statement_sensor},
            namespaces=tuple(sorted(namespaces)),
            teams=tuple(_team_reports(result, evidence.teams, parts)),
            **_report(parts[None], evidence.policy),
        )
        self._source.publish(status)

    def _by_subject(
        self, modes: Mapping[str, tuple[int, Mode]], problems: Sequence[Problem]
    ) -> defaultdict[str | None, _Part]:
        """A team's entry is a subject of its own. All else is the policy's, under None."""
        parts = defaultdict[str | None, _Part](lambda: _Part([], [], []))

        def part_of(entry: str | None) -> _Part:
            return parts[entry if entry and team_of(entry) else None]

        for name, (pods, mode) in modes.items():
            part_of(name).databases.append(DatabasePods(name=name, pods=pods, mode=mode))
        for rules in self._matches.report():
            part_of(rules.database).rules.append(rules)
        for problem in problems:
            part_of(problem.database).problems.append(problem)
        return parts


def _report(part: _Part, evidence: Evidence) -> dict[str, Any]:
    return part._asdict() | {
        "problems": _varied(part.problems),
        "windows": evidence.windows,
        "shadow": evidence.shadow and evidence.shadow.report(),
    }


def _team_reports(
    result: TickResult, evidence: Mapping[str, Evidence], parts: defaultdict[str | None, _Part]
) -> Iterator[TeamReport]:
    for team in result.inputs.spec.team_databases if result.inputs.spec else ():
        if (name := team.name) in parts or team.counted:
            trial = result.teams.trials.get(name)
            yield TeamReport(
                name=name,
                stable_revision=team.stable.revision,
                candidate_revision=trial and trial.policy.revision,
                abandoned=result.teams.abandoned.get(name),
                **_report(parts[name], evidence.get(name, Evidence())),
            )


def _namespaces(inputs: Inputs) -> set[str]:
    """They tell the operator which teams' entries the node may have a use for."""
    pods = inputs.pods if inputs.spec and inputs.spec.teams else ()
    return {pod.namespace for pod in pods if not pod.finished}


def _modes(result: TickResult) -> dict[str, tuple[int, Mode]]:
    """For each entry, how many pods it has here and the most that is done to any of them.

    A canary counts as enforcing through a switchback's stable turns too.
    """
    pods = Counter(each.entry.name for each in result.switched_off)
    modes = dict.fromkeys(pods, Mode.DISABLED)
    enforced = {uid for decided in result.decisions for uid in decided.enforced}
    for uid, managed in result.stable.pods.items() if result.stable else ():
        name = managed.entry.name
        pods[name] += 1
        if modes.get(name) is not Mode.ENFORCE:
            modes[name] = Mode.ENFORCE if uid in enforced else Mode.SHADOW
    for managed in result.unwatched:
        name = managed.entry.name
        pods[name] += 1
        if name not in modes or modes[name] is Mode.DISABLED:
            enforcing = result.writes and managed.entry.mode is Mode.ENFORCE
            modes[name] = Mode.ENFORCE if enforcing else Mode.SHADOW
    return {name: (count, modes[name]) for name, count in pods.items()}


def _varied(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    """As many as fit, with each reason named once before any is named twice."""
    seen, turns = Counter[str](), {}
    for problem in problems:
        seen[problem.reason] += 1
        turns[problem] = seen[problem.reason]
    return tuple(
        problem.model_copy(update={"message": problem.message[:LONGEST_MESSAGE]})
        for problem in sorted(turns, key=turns.__getitem__)[:MAX_PROBLEMS]
    )
