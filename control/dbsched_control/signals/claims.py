"""Who has a case for capping its rivals: work whose SLO is at risk, for as long as a cap helps it.

A cap takes CPU from someone else, so it is on trial all the time. Its claimant is compared with how
it fared when the cap began, and a cap that has made no difference for a minute is lifted.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dbsched_control.hysteresis import BackoffHold
from dbsched_control.signals.groups import Group, GroupStats
from dbsched_control.tuning import Tuning

RESERVE_FOR_S = 60.0
"""Hysteresis: work that has been given the CPU it needs no longer looks short of it."""
ONSET_S = 10.0
"""Percentiles lag, so the worst of a cap's first seconds stands for life without it."""
TRIAL_S = 65.0
"""Time for a squeeze to reach its tightest, and for a percentile to show the effect."""
REST_S = 300.0
"""How long a claim that failed its trial is refused, the first time."""
SMOOTHING = 0.8


class Symptoms(NamedTuple):
    slo_ratio: float
    wait_ratio: float
    usage_cores: float

    def better_than(self, other: "Symptoms") -> bool:
        """A shorter queue alone proves nothing: work must be done sooner, or more of it."""
        sooner = self.slo_ratio < 0.8 * other.slo_ratio
        more = self.usage_cores > 1.1 * other.usage_cores
        return self.wait_ratio < 0.8 * other.wait_ratio and (sooner or more)

    def toward(self, latest: "Symptoms", keep: float) -> "Symptoms":
        return Symptoms(*(keep * a + (1 - keep) * b for a, b in zip(self, latest, strict=True)))


@dataclass(slots=True)
class Claim:
    """One group's claim on the CPU of rivals that no weight can rank below it."""

    group: Group
    symptoms: Symptoms
    control: Symptoms
    """How it fared under the other treatment: before its cap, or under one that was lifted."""
    began_s: float
    helped_s: float
    squeeze: float = 0.0
    """For latency-bound work: from 0 to 1, where rivals are held to their shares of the budget."""
    reserved_until_s: float = -math.inf
    """For work with a deadline: until when rivals are held to what it does not ask for."""
    lifted: bool = False


class Claims:
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._claims: dict[tuple[str, int], Claim] = {}
        self._resting = BackoffHold[tuple[str, int]](REST_S)

    def update(self, stats: GroupStats, has_rivals: Callable[[Group], bool]) -> list[Claim]:
        """The claims that are upheld."""
        now_s = stats.snapshot.time_s
        self._resting.advance(now_s)
        before, self._claims, upheld = self._claims, {}, []
        for group in stats.groups:
            key = group.container.id, group.rank
            at_risk, claim = self._at_risk(group), before.get(key)
            if not (at_risk or claim) or not (key in self._resting or has_rivals(group)):
                continue
            latest = Symptoms(group.slo_ratio, group.wait_ratio, group.usage_cores)
            if claim:
                claim.group = group
                claim.symptoms = claim.symptoms.toward(latest, SMOOTHING**stats.elapsed_s)
            if key in self._resting:
                if not (claim and at_risk and claim.control.better_than(claim.symptoms)):
                    self._claims |= {key: claim} if claim else {}
                    continue
                # It got worse when the cap was lifted, so the cap was helping after all.
                self._resting.release(key)
            if claim is None or claim.lifted:
                claim = Claim(group, latest, latest, now_s, now_s)
            if not self._press(claim, at_risk, stats):
                continue
            self._claims[key] = claim
            if _survives_trial(claim, now_s):
                upheld.append(claim)
            else:
                claim.control, claim.lifted = claim.symptoms, True
                self._resting.renew(key)
        return upheld

    def _at_risk(self, group: Group) -> bool:
        if group.throttled:
            return False
        if group.latency_bound:
            return (group.p99_over_slo or 0.0) > self._tuning.cap_above and group.waits_for_cpu
        starved = group.has_deadline and group.wait_ratio > 1
        return starved and group.slo_ratio > self._tuning.protect_above

    def _press(self, claim: Claim, at_risk: bool, stats: GroupStats) -> bool:
        """Tighten or ease a claim. False once nothing is left of it."""
        now_s = stats.snapshot.time_s
        if claim.group.latency_bound:
            rate = self._tuning.squeeze_per_s if at_risk else -self._tuning.release_per_s
            claim.squeeze = min(max(claim.squeeze + rate * stats.elapsed_s, 0.0), 1.0)
            return claim.squeeze > 0
        if at_risk:
            claim.reserved_until_s = now_s + RESERVE_FOR_S
        return claim.group.has_deadline and claim.reserved_until_s > now_s


def _survives_trial(claim: Claim, now_s: float) -> bool:
    if now_s - claim.began_s <= ONSET_S and claim.symptoms.slo_ratio > claim.control.slo_ratio:
        claim.control = claim.symptoms
    if claim.symptoms.better_than(claim.control):
        claim.helped_s = now_s
    return now_s - claim.helped_s < TRIAL_S
