"""The node's status, written when there is news and otherwise as a heartbeat."""

import random
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from math import inf

from dbsched_agent.rollout.shadow import Shadow
from dbsched_agent.rollout.windows import Windows
from dbsched_agent.scene import Scene
from dbsched_agent.tally.matches import Matches
from dbsched_api.database import Mode
from dbsched_api.schedule_status import MAX_PROBLEMS, DatabasePods, Problem, ScheduleStatus
from dbsched_control.plan import Fallback

VERSION = version("dbsched")
QUIET_WINDOWS = 3
FALLBACK_SHOWN_S = 10.0
"""One that comes and goes each second would otherwise cost the API server a write each second."""
LONGEST_MESSAGE = 1024


class StatusClock:
    """Says when a status is due, and makes it."""

    def __init__(self, capabilities: dict[str, str]) -> None:
        self._capabilities = capabilities
        self._matches = Matches()
        self._news: object = None
        self._due_s = inf
        self._fallback: Fallback | None = None
        self._fallback_until_s = 0.0
        # Every node closes its windows in the same second. They should not all write in it.
        self._stagger = random.uniform(0, 0.25)

    def update(
        self, scene: Scene, windows: Windows, closed: bool, shadow: Shadow, now_s: float
    ) -> ScheduleStatus | None:
        inputs, fallback = scene.inputs, scene.fallback
        self._matches.update(scene, now_s)
        if fallback and fallback is self._fallback:
            self._fallback_until_s = now_s + FALLBACK_SHOWN_S
        elif now_s >= self._fallback_until_s:
            self._fallback, self._fallback_until_s = (
                fallback,
                now_s + FALLBACK_SHOWN_S if fallback else 0.0,
            )
        window_s = inputs.spec.window_s if inputs.spec else 20
        if closed and inputs.spec and inputs.spec.candidate:
            self._due_s = min(self._due_s, now_s + self._stagger * window_s)

        candidate, modes = scene.candidate and scene.candidate.revision, _modes(scene)
        news = (
            (inputs.schedule_uid, inputs.generation, scene.whole_revision, candidate, modes),
            (self._fallback, scene.abandoned, scene.latches),
            {(problem.reason, problem.pod) for problem in scene.problems},
        )
        if news == self._news and now_s + 0.5 < self._due_s:
            return None
        self._news, self._due_s = news, now_s + QUIET_WINDOWS * window_s - 1
        return ScheduleStatus(
            heartbeat=datetime.fromtimestamp(int(scene.time_s), UTC),
            observed_generation=inputs.generation,
            version=VERSION,
            stable_revision=scene.whole_revision,
            candidate_revision=candidate,
            databases=tuple(
                DatabasePods(name=name, pods=pods, mode=mode)
                for name, (pods, mode) in modes.items()
            ),
            rules=self._matches.report(),
            windows=tuple(windows.closed),
            shadow=shadow.report(),
            fallback=self._fallback,
            problems=_varied(scene.problems),
            abandoned=scene.abandoned,
            latches=tuple(sorted(scene.latches)),
            capabilities=self._capabilities,
        )


def _modes(scene: Scene) -> dict[str, tuple[int, Mode]]:
    """For each entry, how many pods it has here and the most that is done to any of them.

    A canary counts as enforcing through a switchback's stable turns too.
    """
    pods = Counter(each.database for each in scene.spared)
    modes = dict.fromkeys(pods, Mode.DISABLED)
    enforced = {uid for side in (scene.stable, scene.candidate) if side for uid in side.enforced}
    for uid, seat in scene.stable.seats.items() if scene.stable else ():
        name = seat.entry.name
        pods[name] += 1
        if modes.get(name) is not Mode.ENFORCE:
            modes[name] = Mode.ENFORCE if uid in enforced else Mode.SHADOW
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
