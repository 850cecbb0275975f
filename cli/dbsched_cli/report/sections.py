"""What the report says about each database. The page and `-o json` both come from this."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_api.database import Database, Mode
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.revision import entries_of
from dbsched_cli.report.advice import (
    Advice,
    Outlook,
    Time,
    advise,
    judged_classes,
    present_classes,
    share_of_time,
    violation_share,
)
from dbsched_cli.report.effects import Effect, Gain, Measure, telling
from dbsched_cli.report.evidence import Evidence
from dbsched_cli.report.history import Amount, Bin, total
from dbsched_cli.teams import as_policy
from dbsched_cli.units import count, duration, moment

_NOUNS = {
    Measure.LATE: "share of operations over the SLO",
    Measure.LATENCY: "mean latency",
    Measure.ESTIMATED: "estimated share of operations over the SLO",
    Measure.WAIT: "share of time spent waiting for a CPU",
}


@dataclass(frozen=True, slots=True)
class Section:
    database: str
    about: str
    advice: Advice
    classes: list[WorkClass]
    """Those that `time` and the advice are about."""
    time: Time
    throttled_s: float | None
    enforced_share: float
    by_class: dict[WorkClass, Time]
    over_slo: dict[WorkClass, float | None]
    gain: str
    """What Enforce changed, or why that is not known."""
    effects: list[Effect]
    canary: list[str]
    """What the latest canary measured."""
    gaps: list[str]


class _Owner(NamedTuple):
    entry: Database
    policy: SchedulingPolicy


def sections(evidence: Evidence) -> list[Section]:
    """Those that Enforce would help come first."""
    measured = evidence.history.databases.keys()
    admitting = {each.metadata.name: each for each in evidence.policies}
    claims = (
        as_policy(each, admitting.get(each.status.policy or ""))
        for each in evidence.databases
        if each.metadata.full_name in measured
    )
    owners = {
        entry.name: _Owner(entry, each)
        for each in (*evidence.policies, *claims)
        for entry in entries_of(each.spec)
        if entry.name in measured or not entry.takes_other_pods
    }
    names = sorted(owners.keys() | measured)
    made = [_section(name, owners.get(name), evidence) for name in names]
    return sorted(made, key=lambda section: list(Outlook).index(section.advice.outlook))


def _about(entry: Database | None) -> str:
    if entry is None:
        return "no longer in any policy"
    if entry.takes_other_pods:
        return "pods of no entry, while they use more than they request"
    return f"{entry.engine} in {entry.namespace}"


def _section(name: str, owner: _Owner | None, evidence: Evidence) -> Section:
    entry, policy = owner or (None, None)
    databases = evidence.history.databases
    timeline = dict(sorted(databases.get(name, {}).items()))
    bins = list(timeline.values())
    others = [each for other, its in databases.items() if other != name for each in its.values()]
    classes, present = judged_classes(bins), present_classes(bins)
    time = Time.of(bins, classes)
    unlisted = {pod for database, pod in evidence.seen.neighbours if database == name}
    unseen = Advice(Outlook.UNKNOWN, "No agent has measured it. dbsched doctor says why.")
    gain = evidence.switchbacks.gain(name, evidence.since_s, evidence.until_s)
    taking_turns = bool(policy and policy.spec.measure_gain)
    analysis = policy.status.analysis if policy else None
    return Section(
        database=name,
        about=_about(entry),
        advice=advise(bins, others, unlisted, taking_turns) if bins else unseen,
        classes=classes,
        time=time,
        throttled_s=total(bins, Amount.THROTTLED),
        enforced_share=share_of_time(bins, Amount.ENFORCED),
        by_class={kind: Time.of(bins, [kind]) for kind in present},
        over_slo={kind: violation_share(bins, [kind]) for kind in present},
        gain=_measured(gain, policy) if gain and gain.effects else _unmeasured(gain, entry, policy),
        effects=gain.effects if gain else [],
        canary=[
            finding.message
            for finding in (analysis.findings if analysis else ())
            if finding.database == name and finding.effect is not None
        ],
        gaps=_gaps(timeline, time, classes, evidence) if bins else [],
    )


def _measured(gain: Gain, policy: SchedulingPolicy | None) -> str:
    told = telling(gain.effects)
    changes = " and ".join(
        f"{_NOUNS[each.measure]} from {each.level(each.watched)} to "
        f"{each.level(each.enforced)} ({each.interval}"
        f"{', so no clear change' * (not each.is_clear)})"
        for each in told
    )
    status = policy.status if policy else None
    aside = "" if status and gain.revision == status.stable_revision else ", not the stable one"
    return (
        f"Against the kernel alone under the same load, Enforce changed "
        f"its {told[0].work_class} work's {changes}, in {gain.pairs} pairs of windows "
        f"from {moment(gain.since_s)} to {moment(gain.until_s)} UTC, "
        f"with revision {gain.revision}{aside}."
    )


def _unmeasured(gain: Gain | None, entry: Database | None, policy: SchedulingPolicy | None) -> str:
    why = "The gain has not been measured"
    if gain:
        why += f": {count(gain.pairs, 'pair')} of windows, with this much work, cannot show it"
    if not (entry and policy):
        return f"{why}."
    if not (gain or entry.work_class.latency_bound or entry.slo.p99_s()):
        return "It has no gain of its own to measure: it has no SLO, and is not latency-bound."
    if policy.spec.mode.capped(entry.mode) is not Mode.ENFORCE:
        where = " in its ScheduledDatabase" * bool(entry.team)
        return f"{why}. Set mode: Enforce{where}, and the canary of the first rollout measures it."
    if not (asked := policy.spec.measure_gain):
        return (
            f"{why}. With measureGain: {{}} in the policy's spec, nodes take turns with the "
            "kernel alone for a few minutes now and then."
        )
    return (
        f"{why}. measureGain runs every {asked.every}, but not in a rollout or a stop. "
        "It ends early, with the Event CandidateAbandoned, if the kernel alone does gross harm."
    )


def _gaps(
    timeline: dict[int, Bin], time: Time, classes: list[WorkClass], evidence: Evidence
) -> list[str]:
    step_s, starts_s, gaps = evidence.history.step_s, list(timeline), []
    if starts_s[0] > evidence.since_s + step_s:
        asked, had = (duration(evidence.until_s - s) for s in (evidence.since_s, starts_s[0]))
        gaps.append(f"Data begins at {moment(starts_s[0])}: {had} of the {asked} asked for.")
    # Nothing is due yet for the bin that is under way.
    edges_s = pairwise([*starts_s, int(evidence.until_s) - step_s])
    if holes := [
        (after - start - step_s, start + step_s)
        for start, after in edges_s
        if after > start + step_s
    ]:
        longest_s, from_s = max(holes)
        gaps.append(
            f"Nothing was recorded for {duration(sum(length for length, _ in holes))}, in "
            f"{count(len(holes), 'gap')}; the longest is {duration(longest_s)}, "
            f"from {moment(from_s)}."
        )
    if time.lock_wait_s is None:
        gaps.append("Lock and I/O waits are seen only through a working connection.")
    if violation_share(timeline.values(), classes) is None:
        gaps.append(
            "Operations over the SLO are not known: that takes an SLO and a latency source."
        )
    return gaps
