"""What a revision that is not in force would have done."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from dbsched_agent.decider import Outcome
from dbsched_agent.scene import Scene, Side
from dbsched_agent.views.settings import settings_of
from dbsched_api.live import SettingState
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import MAX_CHANGES, ShadowReport
from dbsched_control.plan import Override, Rung


class Shadow:
    """Follows a candidate in shadow, or else a stable revision that enforces nothing."""

    def __init__(self) -> None:
        self._subject: tuple[str, str | None] | None = None
        self._sides: tuple[Side, Side | None] | None = None
        self._ticks = self._overridden = self._fallbacks = 0
        self._divergence = 0.0

    @property
    def divergence(self) -> float | None:
        return self._divergence / self._ticks if self._sides and self._ticks else None

    def update(self, scene: Scene) -> None:
        in_force = scene.in_force if scene.in_force and scene.in_force.enforced else None
        if scene.trial:
            shadow = scene.candidate if scene.trial.role is Role.SHADOW else None
        else:
            shadow = None if in_force else scene.stable
        self._sides = (shadow, in_force) if shadow else None
        subject = (shadow.revision, scene.trial_name) if shadow else None
        if subject != self._subject:
            self._subject = subject
            self._ticks = self._overridden = self._fallbacks = 0
            self._divergence = 0.0
        if shadow and shadow.outcome.snapshot.pods:
            decision = shadow.outcome.decision
            self._ticks += 1
            # Lending is the guard's daily work, and says nothing about the model.
            self._overridden += bool(decision.overrides - {Override.LENDING})
            self._fallbacks += shadow.undecided
            self._divergence += divergence(shadow.outcome, in_force.outcome if in_force else None)

    def report(self) -> ShadowReport | None:
        if self._sides is None:
            return None
        return ShadowReport(
            revision=self._sides[0].revision,
            ticks=self._ticks,
            divergence=round(self.divergence or 0.0, 4),
            overridden_ticks=self._overridden,
            fallback_ticks=self._fallbacks,
            changes=tuple(islice(_differences(*self._sides), MAX_CHANGES)),
        )


def divergence(shadow: Outcome, in_force: Outcome | None) -> float:
    """The share of the CPU that would go to other work, between pods or between threads.

    Between pods it is what the two sets of weights disagree on, and between threads it is what is
    used by those that the two plans rank differently. The greater counts. None is the kernel alone.
    """
    ours, theirs = _weight_shares(shadow, shadow), _weight_shares(shadow, in_force)
    between_pods = sum(abs(share - theirs[uid]) for uid, share in ours.items()) / 2
    moved = _rungs(shadow).items() ^ _rungs(in_force).items()
    if not moved:
        return between_pods
    tasks = shadow.snapshot.tasks
    usage = np.fmax(tasks.usage_cores, 0)
    moved_cores = float(usage[np.isin(tasks.tid, [tid for tid, _ in moved])].sum())
    return min(max(between_pods, moved_cores / max(float(usage.sum()), 1e-3)), 1.0)


def _weight_shares(pods_of: Outcome, outcome: Outcome | None) -> Mapping[str, float]:
    planned = outcome.decision.plan.weights if outcome else {}
    weights = {
        pod.uid: planned[pod.uid].value if pod.uid in planned else pod.baseline_weight
        for pod in pods_of.snapshot.pods
    }
    total = sum(weights.values())
    return {uid: weight / total for uid, weight in weights.items()}


def _rungs(outcome: Outcome | None) -> dict[int, Rung]:
    threads = outcome.decision.plan.threads if outcome else {}
    return {tid: each.rung for tid, each in threads.items() if each.rung is not Rung.NORMAL}


def _differences(shadow: Side, in_force: Side | None) -> Iterator[str]:
    for seat in shadow.seats.values():
        info = seat.member.info
        ours = _by_target(settings_of(shadow.outcome, info))
        theirs = _by_target(settings_of(in_force.outcome, info) if in_force else [])
        for (knob, target), setting in (theirs | ours).items():
            old, new = (
                side[knob, target].value if (knob, target) in side else setting.baseline
                for side in (theirs, ours)
            )
            if old != new:
                what = {"weight": knob, "thread": target}.get(knob, f"{knob} of {target}")
                yield f"{seat.member.name}: {what} {old} -> {new}"


def _by_target(settings: list[SettingState]) -> dict[tuple[str, str], SettingState]:
    return {(setting.knob, setting.target): setting for setting in settings}
