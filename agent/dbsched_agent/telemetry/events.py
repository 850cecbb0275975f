"""Records what has just begun or ended: in the log, and as Kubernetes Events."""

import logging
from collections.abc import Iterator
from math import inf

from dbsched_agent.inputs.source import Event, Source
from dbsched_agent.pods import PodInfo
from dbsched_agent.result import TickResult
from dbsched_api.database import team_of
from dbsched_api.schedule_status import Problem

log = logging.getLogger(__name__)

QUIET_S = 600.0
"""A pod's problem that comes back within this time is not announced again."""
LIFTED_AFTER_S = 60.0
"""A cap that comes and goes faster, as it does in a canary's windows, counts as one."""
REMINDED_AFTER_S = 3600.0
"""The API server keeps an Event for this long, by default."""


class EventRecorder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._told: set[Problem] = set()
        self._last_seen_s: dict[tuple[str, str], float] = {}
        self._capped: dict[str, tuple[PodInfo, float]] = {}
        self._lowered_s: dict[str, float] = {}
        self._regressed: set[tuple[str, str]] = set()

    def update(self, before: TickResult, result: TickResult, now_s: float) -> None:
        if _governing(result) != _governing(before):
            log.info("revisions", extra=_governing(result))
        events = (
            *self._problems(result, now_s),
            *self._caps(result, now_s),
            *self._weights(result, now_s),
            *self._regressions(result),
            *_switches(before, result),
        )
        for event in events:
            pod = event.pod and event.pod.full_name
            level = logging.WARNING if event.warning else logging.INFO
            log.log(level, "%s", event.message, extra={"reason": event.reason, "pod": pod})
            self._source.announce(event)

    def _problems(self, result: TickResult, now_s: float) -> Iterator[Event]:
        told, self._told = self._told, {each for each in result.problems if each.pod is None}
        yield from (Event(each.reason, each.message) for each in self._told - told)
        if len(self._told) == len(result.problems) and not self._last_seen_s:
            return
        pods = {pod.full_name: pod for pod in result.inputs.pods}
        for problem in result.problems:
            if problem.pod is not None:
                if (problem.pod, problem.reason) not in self._last_seen_s:
                    yield Event(problem.reason, problem.message, pods.get(problem.pod))
                self._last_seen_s[problem.pod, problem.reason] = now_s
        self._last_seen_s = {
            key: seen_s
            for key, seen_s in self._last_seen_s.items()
            if key[0] in pods and now_s - seen_s < QUIET_S
        }

    def _regressions(self, result: TickResult) -> Iterator[Event]:
        """Events are for those whom the API server admits, so these may name a shape."""
        told, self._regressed, stable = self._regressed, set(), result.stable
        for uid, report in stable.reports.items() if stable else ():
            for shape, (was_s, now_s, _) in report.regressed.items():
                self._regressed.add((uid, shape))
                if stable and (uid, shape) not in told:
                    message = (
                        f"statements with the queryId {shape} used {1000 * was_s:.3g} ms of CPU, "
                        f"and now use {1000 * now_s:.3g} ms. They still count against the SLO. "
                        "Look at their plan, or give them a class with a rule on that queryId."
                    )
                    yield Event("ShapeRegressed", message, stable.pods[uid].info)

    def _caps(self, result: TickResult, now_s: float) -> Iterator[Event]:
        """A capped pod may be another team's, who would otherwise never learn why it is slow."""
        decided = result.in_force
        for uid, cap in decided.decision.caps.items() if decided else ():
            if decided and any(container in result.written.quotas for container in cap.quotas):
                pod, entry = decided.pods[uid].info, decided.pods[uid].entry
                if uid not in self._capped:
                    own = not entry.takes_other_pods and team_of(cap.protects) == entry.team
                    whose, kept = cap.protects if own else "a database", _kept(pod, entry.team)
                    message = (
                        f"dbsched has capped this pod's CPU, because the SLO of {whose} is at "
                        "risk on the same CPUs. The cap goes when that risk has passed, or if it "
                        f"does not help. {'`dbsched explain` shows it.' if own else kept}"
                    )
                    yield Event("Capped", message, pod)
                self._capped[uid] = pod, now_s
        for uid, (pod, seen_s) in list(self._capped.items()):
            if now_s - seen_s > LIFTED_AFTER_S:
                del self._capped[uid]
                if any(each.uid == uid for each in result.inputs.pods):
                    yield Event("CapLifted", "dbsched no longer caps its CPU", pod, warning=False)

    def _weights(self, result: TickResult, now_s: float) -> Iterator[Event]:
        """For the pods whose owners did not write the policy. It says nothing of other pods."""
        told, decided = self._lowered_s, result.in_force
        self._lowered_s = {uid: at for uid, at in told.items() if now_s - at < REMINDED_AFTER_S}
        if not (decided and result.written.weights):
            return
        for pod in decided.signals.snapshot.pods:
            lowered = result.written.weights.get(pod.uid, inf) < pod.baseline_weight
            if lowered and pod.owner and pod.uid not in self._lowered_s:
                self._lowered_s[pod.uid], info = now_s, decided.pods[pod.uid].info
                message = (
                    "dbsched has lowered this pod's CPU weight, because a database on the node "
                    f"needed the CPU. {_kept(info, pod.team)} It can use all that is idle."
                )
                yield Event("WeightLowered", message, info, warning=False)


def _kept(pod: PodInfo, team: str | None) -> str:
    if team:
        return "Its team's pods on the node still get the CPU that they request."
    return f"It still gets its CPU request ({1000 * pod.request_cores:.0f}m) whenever it wants it."


def _governing(result: TickResult) -> dict[str, str | None]:
    return {
        "stable": result.stable.revision if result.stable else None,
        "candidate": result.candidate.revision if result.candidate else None,
        "arm": result.arm,
        "model": result.in_force.model if result.in_force else None,
    }


def _switches(before: TickResult, result: TickResult) -> Iterator[Event]:
    for switch in sorted(result.off_switches - before.off_switches):
        yield Event("Stopped", f"the off switch {switch} is set")
    for switch in sorted(before.off_switches - result.off_switches):
        yield Event("Resumed", f"the off switch {switch} is cleared", warning=False)
    offered = (result.inputs.spec.candidate if result.inputs.spec else None) or before.trial
    # One that was read from the state folder at start is old news once its trial is over.
    if (
        offered
        and result.abandoned
        and offered.trial == result.abandoned.trial
        and result.abandoned != before.abandoned
    ):
        yield Event(
            "CandidateAbandoned", f"back on the stable revision: {result.abandoned.message}"
        )
