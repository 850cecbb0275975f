"""The node's status, written when there is news and otherwise as a heartbeat."""

import random
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from math import inf

from dbsched_agent.accounting.matches import RuleTracker
from dbsched_agent.canary import Evidence
from dbsched_agent.inputs.source import Source
from dbsched_agent.result import TickResult
from dbsched_api.database import OTHER_PODS, Mode
from dbsched_api.schedule_status import MAX_PROBLEMS, DatabasePods, Problem, ScheduleStatus
from dbsched_control.plan import Fallback

VERSION = version("dbsched")
QUIET_WINDOWS = 3
FALLBACK_SHOWN_S = 10.0
"""One that comes and goes each second would otherwise cost the API server a write each second."""
LONGEST_MESSAGE = 1024


class StatusWriter:
    def __init__(self, source: Source, capabilities: dict[str, str]) -> None:
        self._source, self._capabilities = source, capabilities
        self._matches = RuleTracker()
        self._summary: object = None
        self._due_s = inf
        self._fallback: Fallback | None = None
        self._fallback_until_s = 0.0
        # Every node closes its windows in the same second. They should not all write in it.
        self._stagger = random.uniform(0, 0.25)

    def update(self, result: TickResult, evidence: Evidence, now_s: float) -> None:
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
        if evidence.window_closed and inputs.spec and inputs.spec.candidate:
            self._due_s = min(self._due_s, now_s + self._stagger * window_s)

        candidate = None if result.measures_gain else result.candidate and result.candidate.revision
        modes = _modes(result)
        # Other pods come and go all the time, so their number waits for the next heartbeat.
        news = {name: each[1] if name == OTHER_PODS else each for name, each in modes.items()}
        summary = (
            (inputs.schedule_uid, inputs.generation, result.revision_with_model, candidate, news),
            (self._fallback, result.abandoned, result.off_switches, result.statement_sensor),
            {(problem.reason, problem.pod) for problem in result.problems},
        )
        if summary == self._summary and now_s + 0.5 < self._due_s:
            return
        self._summary, self._due_s = summary, now_s + QUIET_WINDOWS * window_s - 1
        status = ScheduleStatus(
            heartbeat=datetime.fromtimestamp(int(result.time_s), UTC),
            observed_generation=inputs.generation,
            version=VERSION,
            stable_revision=result.revision_with_model,
            candidate_revision=candidate,
            databases=tuple(
                DatabasePods(name=name, pods=pods, mode=mode)
                for name, (pods, mode) in modes.items()
            ),
            rules=self._matches.report(),
            windows=evidence.windows,
            shadow=evidence.shadow.report() if evidence.shadow else None,
            fallback=self._fallback,
            problems=_varied(result.problems),
            abandoned=result.abandoned,
            latches=tuple(sorted(result.off_switches)),
            capabilities=self._capabilities | {"statements": result.statement_sensor},
        )
        self._source.publish(status)


def _modes(result: TickResult) -> dict[str, tuple[int, Mode]]:
    """For each entry, how many pods it has here and the most that is done to any of them.

    A canary counts as enforcing through a switchback's stable turns too.
    """
    pods = Counter(each.entry.name for each in result.switched_off)
    modes = dict.fromkeys(pods, Mode.DISABLED)
    enforced = {
        uid for decided in (result.stable, result.candidate) if decided for uid in decided.enforced
    }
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
