"""What a revision that is not in force would have done."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from dbsched_agent.accounting.against_rules import differences
from dbsched_agent.accounting.settings import settings_of
from dbsched_agent.result import RevisionResult, TickResult
from dbsched_api.live import SettingState
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import MAX_CHANGES, AgainstRules, ShadowReport
from dbsched_control.plan import Override, PriorityLevel

COMPARE_EVERY = 7
"""A comparison with `rules` can cost as much as a decision. The meta-controller's period is no
multiple of this many ticks, so the sample meets each of its phases."""


class Shadow(NamedTuple):
    """Follows a candidate in shadow, or else a stable revision that enforces nothing."""

    decided: RevisionResult
    in_force: RevisionResult | None
    """None is the kernel alone."""
    trial: str | None
    ticks: int = 0
    overridden_ticks: int = 0
    fallback_ticks: int = 0
    summed_divergence: float = 0.0
    against_rules: Mapping[str, int] = {}
    """By the fields of `AgainstRules`."""

    @staticmethod
    def following(last: "Shadow | None", result: TickResult) -> "Shadow | None":
        in_force = result.in_force if result.in_force and result.in_force.enforced else None
        if result.trial:
            decided = result.candidate if result.trial.role is Role.SHADOW else None
        else:
            decided = None if in_force else result.stable
        if decided is None:
            return None
        if last and (last.decided.revision, last.trial) == (decided.revision, result.trial_name):
            shadow = last._replace(decided=decided, in_force=in_force)
        else:
            shadow = Shadow(decided, in_force, result.trial_name)
        if not decided.snapshot.pods:
            return shadow
        # Priority inheritance is the guard's daily work, and says nothing about the model.
        overridden = bool(decided.decision.overrides - {Override.INHERITANCE})
        if decided.by_model and shadow.ticks % COMPARE_EVERY == 0:
            kinds = Counter({"ticks", *(each.kind for each in differences(decided))})
            shadow = shadow._replace(against_rules=Counter(shadow.against_rules) + kinds)
        return shadow._replace(
            ticks=shadow.ticks + 1,
            overridden_ticks=shadow.overridden_ticks + overridden,
            fallback_ticks=shadow.fallback_ticks + decided.undecided,
            summed_divergence=shadow.summed_divergence + divergence(decided, in_force),
        )

    @property
    def divergence(self) -> float | None:
        return self.summed_divergence / self.ticks if self.ticks else None

    def report(self) -> ShadowReport:
        return ShadowReport(
            revision=self.decided.revision,
            ticks=self.ticks,
            divergence=round(self.divergence or 0.0, 4),
            overridden_ticks=self.overridden_ticks,
            fallback_ticks=self.fallback_ticks,
            changes=tuple(islice(_differences(self.decided, self.in_force), MAX_CHANGES)),
            against_rules=AgainstRules(**self.against_rules) if self.against_rules else None,
        )


def divergence(shadow: RevisionResult, in_force: RevisionResult | None) -> float:
    """The share of the CPU that would go to other work, between pods or between threads.

    Between pods it is what the two sets of weights disagree on, and between threads it is what is
    used by those that the two plans rank differently. The greater counts. None is the kernel alone.
    """
    ours, theirs = _weight_shares(shadow, shadow), _weight_shares(shadow, in_force)
    between_pods = sum(abs(share - theirs[uid]) for uid, share in ours.items()) / 2
    moved = _levels(shadow).items() ^ _levels(in_force).items()
    if not moved:
        return between_pods
    tasks = shadow.snapshot.tasks
    usage = np.fmax(tasks.usage_cores, 0)
    moved_cores = float(usage[np.isin(tasks.tid, [tid for tid, _ in moved])].sum())
    return min(max(between_pods, moved_cores / max(float(usage.sum()), 1e-3)), 1.0)


def _weight_shares(pods_of: RevisionResult, decided: RevisionResult | None) -> Mapping[str, float]:
    planned = decided.decision.plan.weights if decided else {}
    weights = {
        pod.uid: planned[pod.uid].value if pod.uid in planned else pod.baseline_weight
        for pod in pods_of.snapshot.pods
    }
    total = sum(weights.values())
    return {uid: weight / total for uid, weight in weights.items()}


def _levels(decided: RevisionResult | None) -> dict[int, PriorityLevel]:
    threads = decided.decision.plan.threads if decided else {}
    return {
        tid: each.level for tid, each in threads.items() if each.level is not PriorityLevel.NORMAL
    }


def _differences(shadow: RevisionResult, in_force: RevisionResult | None) -> Iterator[str]:
    for managed in shadow.pods.values():
        info = managed.info
        ours = _by_target(settings_of(shadow, info))
        theirs = _by_target(settings_of(in_force, info) if in_force else [])
        for (knob, target), setting in (theirs | ours).items():
            old, new = (
                each[knob, target].value if (knob, target) in each else setting.baseline
                for each in (theirs, ours)
            )
            if old != new:
                what = {"weight": knob, "thread": target}.get(knob, f"{knob} of {target}")
                yield f"{managed.info.full_name}: {what} {old} -> {new}"


def _by_target(settings: list[SettingState]) -> dict[tuple[str, str], SettingState]:
    return {(setting.knob, setting.target): setting for setting in settings}
