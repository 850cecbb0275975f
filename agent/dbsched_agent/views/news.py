"""Tells people of what has just begun or ended: in the log, and as Events."""

import logging
from collections.abc import Iterator

from dbsched_agent.node.pods import PodInfo
from dbsched_agent.scene import Scene
from dbsched_agent.sources.source import Event, Source
from dbsched_api.schedule_status import Problem

log = logging.getLogger(__name__)

QUIET_S = 600.0
"""A pod's problem that comes back within this time is not announced again."""
LIFTED_AFTER_S = 60.0
"""A cap that comes and goes faster, as it does in a canary's windows, counts as one."""


class News:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._told: set[Problem] = set()
        self._last_seen_s: dict[tuple[str, str], float] = {}
        self._capped: dict[str, tuple[PodInfo, float]] = {}

    def update(self, before: Scene, scene: Scene, now_s: float) -> None:
        if _governing(scene) != _governing(before):
            log.info("revisions", extra=_governing(scene))
        events = *self._problems(scene, now_s), *self._caps(scene, now_s), *_switches(before, scene)
        for event in events:
            pod = event.pod and f"{event.pod.namespace}/{event.pod.name}"
            level = logging.WARNING if event.warning else logging.INFO
            log.log(level, "%s", event.message, extra={"reason": event.reason, "pod": pod})
            self._source.announce(event)

    def _problems(self, scene: Scene, now_s: float) -> Iterator[Event]:
        told, self._told = self._told, {each for each in scene.problems if each.pod is None}
        yield from (Event(each.reason, each.message) for each in self._told - told)
        if len(self._told) == len(scene.problems) and not self._last_seen_s:
            return
        pods = {f"{pod.namespace}/{pod.name}": pod for pod in scene.inputs.pods}
        for problem in scene.problems:
            if problem.pod is not None:
                if (problem.pod, problem.reason) not in self._last_seen_s:
                    yield Event(problem.reason, problem.message, pods.get(problem.pod))
                self._last_seen_s[problem.pod, problem.reason] = now_s
        self._last_seen_s = {
            key: seen_s
            for key, seen_s in self._last_seen_s.items()
            if key[0] in pods and now_s - seen_s < QUIET_S
        }

    def _caps(self, scene: Scene, now_s: float) -> Iterator[Event]:
        """A capped pod may be another team's, who would otherwise never learn why it is slow."""
        side = scene.in_force
        for uid, cap in side.outcome.decision.caps.items() if side else ():
            if side and any(container in scene.written.quotas for container in cap.quotas):
                pod = side.seats[uid].member.info
                if uid not in self._capped:
                    message = (
                        f"dbsched has capped this pod's CPU, because the SLO of {cap.protects} is "
                        "at risk on the same CPUs. The cap goes when that risk has passed, or if "
                        "it does not help. `dbsched explain` shows it."
                    )
                    yield Event("Capped", message, pod)
                self._capped[uid] = pod, now_s
        for uid, (pod, seen_s) in list(self._capped.items()):
            if now_s - seen_s > LIFTED_AFTER_S:
                del self._capped[uid]
                if any(each.uid == uid for each in scene.inputs.pods):
                    yield Event("CapLifted", "dbsched no longer caps its CPU", pod, warning=False)


def _governing(scene: Scene) -> dict[str, str | None]:
    return {
        "stable": scene.stable.revision if scene.stable else None,
        "candidate": scene.candidate.revision if scene.candidate else None,
        "arm": scene.arm,
        "model": scene.in_force.model if scene.in_force else None,
    }


def _switches(before: Scene, scene: Scene) -> Iterator[Event]:
    for latch in sorted(scene.latches - before.latches):
        yield Event("Stopped", f"the off switch {latch} is set")
    for latch in sorted(before.latches - scene.latches):
        yield Event("Resumed", f"the off switch {latch} is cleared", warning=False)
    offered = scene.inputs.spec.candidate if scene.inputs.spec else None
    # One that was read from the state folder at start is old news once its trial is over.
    if (
        offered
        and scene.abandoned
        and offered.trial == scene.abandoned.trial
        and scene.abandoned != before.abandoned
    ):
        yield Event("CandidateAbandoned", f"back on the stable revision: {scene.abandoned.message}")
