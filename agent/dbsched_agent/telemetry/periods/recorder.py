"""Sums ticks into slices of five seconds, and like slices into periods."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import nlargest

import numpy as np

from dbsched_agent.accounting.amounts import Amounts, Measure, Sample, Totals, enforced_throughout
from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.report import Caller, Counted
from dbsched_agent.pods import PodInfo
from dbsched_agent.registry import STOP, ManagedPod
from dbsched_agent.result import RevisionResult, TickResult
from dbsched_agent.sensors.counters import PodCounters, Waited
from dbsched_agent.telemetry.periods.disk import Disk
from dbsched_agent.telemetry.periods.holders import heads
from dbsched_agent.telemetry.periods.store import Store
from dbsched_agent.telemetry.periods.symptoms import STALL_S, Symptoms
from dbsched_agent.telemetry.periods.tally import SHOWN, Hold, Rival, Subject, Tally
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.periods import LONGEST_PERIOD_S, Period, Symptom
from dbsched_control.snapshot import Activity

SLICE_S = 5.0
NOTABLE_CORES = 0.02


@dataclass(slots=True)
class _Open:
    subject: Subject
    start_s: float
    slow: tuple[WorkClass, Symptom] | None
    tally: Tally
    symptoms: Symptoms


@dataclass(slots=True)
class _Slice:
    totals: Totals = field(default_factory=Totals)
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """By a pod's uid."""
    durations: defaultdict[tuple[str, WorkClass], list[Distribution]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """With the statement sensor: a pod's operations, tick by tick."""
    taking_turns: set[str] = field(default_factory=set)
    """The pods that were in a switchback with the kernel alone."""


class PeriodRecorder:
    def __init__(self, store: Store, counters: PodCounters) -> None:
        self._disk, self._counters = Disk(store), counters
        self._slice, self._open, self._cores = _Slice(), dict[str, _Open](), 0.0
        self._counted: dict[str, Counted] = {}
        self._heads: set[int] = set()

    def add(self, result: TickResult, sample: Sample | None) -> None:
        if sample is None or result.stable is None:
            self._file(list(self._open.values()))
            self._slice, self._open = _Slice(), {}
            return
        self._slice.totals.add(sample)
        self._cores = sample.cores
        if result.against_kernel and result.candidate:
            self._slice.taking_turns.update(result.stable.enforced, result.candidate.enforced)
        self._add_reports(result.stable, sample.length_s)
        self._add_holders(result.stable, sample.length_s)
        if self._slice.totals.length_s >= SLICE_S - 0.5:
            self._end_slice(result, result.stable)

    async def read(self, since_s: float, until_s: float, pod: str | None) -> bytes | None:
        self._file([each for each in self._open.values() if pod in (None, each.subject.pod)])
        return await self._disk.read(since_s, until_s, pod)

    def close(self) -> None:
        self._file(list(self._open.values()))
        self._disk.close()

    def _add_reports(self, stable: RevisionResult, length_s: float) -> None:
        before, self._counted = self._counted, {}
        for uid, report in stable.reports.items():
            if counted := report.counted:
                self._counted[uid] = counted
                if counted is not before.get(uid):
                    self._slice.tallies[uid].add_times(counted.times)
                    self._slice.tallies[uid].add_shapes(counted.shapes)
                    for work_class, ended in counted.ended.items():
                        self._slice.durations[uid, work_class].append(ended)
            for work_class, ages_s in report.overdue_s.items():
                stuck = sum(age_s > STALL_S for age_s in ages_s)
                self._slice.tallies[uid].stuck_s[work_class] += round(stuck * length_s)
            for name in report.waits:
                self._slice.tallies[uid].waits_s[name] += round(length_s)

    def _add_holders(self, stable: RevisionResult, length_s: float) -> None:
        """A holder counts if it is less urgent than a waiter, or has been one for two ticks."""
        snapshot, tasks = stable.snapshot, stable.snapshot.tasks
        before, self._heads = self._heads, set()
        for head, behind in heads(snapshot) if len(snapshot.blocks) else ():
            tid, uid = (
                int(tasks.tid[head]),
                snapshot.pods[snapshot.containers[tasks.container[head]].pod].uid,
            )
            self._heads.add(tid)
            idle, report = bool(tasks.activity[head] == Activity.IDLE), stable.reports[uid]
            if tid in before or tasks.rank[head] > tasks.rank[list(behind)].min():
                hold = Hold(length_s, len(behind), report.session_id(tid), idle)
                self._slice.tallies[uid].add_holder(report.caller_of(tid) or Caller(), hold)

    def _end_slice(self, result: TickResult, stable: RevisionResult) -> None:
        ended, self._slice = self._slice, _Slice()
        before, self._open, due = self._open, {}, []
        for pod, tally, watched in self._complete(ended, result, stable):
            uid = pod.info.uid
            last, report = before.pop(uid, None), stable.reports.get(uid)
            role: str | None = report.instance.role if report else None
            role = role or (last.subject.role if last else None)
            enforced = enforced_throughout(tally.amounts)
            turn = uid in ended.taking_turns and not enforced
            subject = Subject(pod.info.full_name, pod.entry.name, role, watched, enforced, turn)
            symptoms = last.symptoms if last else Symptoms()
            if (slow := symptoms.judge(tally)) and report:
                overdue = Distribution.of(report.overdue_s.get(slow[0], ()))
                tally.set_p99(slow[0], [*ended.durations[uid, slow[0]], overdue])
            now = _Open(subject, result.time_s - tally.length_s, slow, tally, symptoms)
            if last and _goes_on(last, now):
                last.tally.add(tally)
                now = last
            elif last:
                due.append(last)
            self._open[uid] = now
            # An incident is filed as it goes, since it may be what ends the agent.
            due += [now] if now.slow else []
        self._file([*due, *before.values()])

    def _complete(
        self, ended: _Slice, result: TickResult, stable: RevisionResult
    ) -> Iterator[tuple[ManagedPod, Tally, bool]]:
        """Add the kernel's counters to each pod's tally. Also gives whether it was watched."""
        length_s, pods = ended.totals.length_s, result.inputs.pods
        unwatched = (*result.switched_off, *result.unwatched)
        managed = {**stable.pods, **{each.info.uid: each for each in unwatched}}
        stopped = [
            each.info
            for each in result.switched_off
            if each.off_switch == STOP and not each.entry.takes_other_pods
        ]
        used_s, waited = self._counters.read(pods, stopped)
        amounts = ended.totals.by(lambda pod: pod.uid) | {
            uid: _by_kernel(managed[uid], used_s[uid], each, length_s)
            for uid, each in waited.items()
        }
        rivals, pods_core_s = _rivals(pods, managed, used_s, length_s), sum(used_s.values())
        for uid in amounts.keys() & managed.keys():
            tally = ended.tallies[uid]
            tally.amounts, tally.length_s = amounts[uid], length_s
            tally.busy_core_s, tally.pods_core_s = ended.totals.busy_core_s, pods_core_s
            tally.neighbours = Counter({r: used_s[key] for key, r in rivals.items() if key != uid})
            yield managed[uid], tally, uid not in waited

    def _file(self, opened: list[_Open]) -> None:
        if opened:
            periods: list[Period] = [
                each.tally.period(each.subject, each.start_s, self._cores, each.slow)
                for each in opened
            ]
            self._disk.write(periods)


def _rivals(
    pods: Iterable[PodInfo],
    managed: Mapping[str, ManagedPod],
    used_s: Mapping[str, float],
    length_s: float,
) -> dict[str, Rival]:
    """The busiest few, by uid."""
    busy = (each for each in pods if used_s.get(each.uid, 0.0) > NOTABLE_CORES * length_s)
    return {
        each.uid: Rival(
            each.full_name,
            each.request_cores,
            managed[each.uid].entry.name if each.uid in managed else None,
        )
        for each in nlargest(2 * SHOWN, busy, key=lambda each: used_s[each.uid])
    }


def _goes_on(last: _Open, now: _Open) -> bool:
    """After a stall, or when the clock is set, time would otherwise be misplaced."""
    adjoins = abs(last.start_s + last.tally.length_s - now.start_s) < SLICE_S
    longest_s = LONGEST_PERIOD_S / (10 if now.slow else 1)
    return (last.subject, last.slow) == (now.subject, now.slow) and (
        adjoins and last.tally.length_s < longest_s
    )


def _by_kernel(pod: ManagedPod, used_s: float, waited: Waited, length_s: float) -> Amounts:
    amounts = np.full((len(CLASSES), len(Measure)), np.nan)
    row = amounts[pod.entry.work_class.rank]
    row[[Measure.PRESENT_S, Measure.CPU_S, Measure.WAIT_S]] = length_s, used_s, waited.wait_s
    row[Measure.THROTTLED_S] = waited.throttled_share * length_s
    return amounts
