"""Takes one `Sample` from each tick, by the stable revision's classes and SLOs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, nan

import numpy as np

from dbsched_agent.accounting.amounts import Amounts, Measure, PodKey, Sample
from dbsched_agent.accounting.cpu import cpu_amounts
from dbsched_agent.accounting.slow_runs import SlowRuns
from dbsched_agent.engines.report import Counts, EngineReport, Instance
from dbsched_agent.pods import STATUS_LAG_S, PodInfo
from dbsched_agent.registry import ManagedPod
from dbsched_agent.result import RevisionResult, TickResult
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.schedule_status import ESTIMATE
from dbsched_control.plan import Limit
from dbsched_control.snapshot import Pod

LONGEST_SAMPLE_S = 5.0
"""After a longer stall, the rates of one snapshot cannot stand for all of the gap."""


@dataclass(slots=True)
class _Past:
    """What a pod's next sample is compared with."""

    info: PodInfo
    unsettled_by: str
    settled_at_s: float
    ran_at_s: float
    """When it was last known to run."""
    role: str = ""
    started_at: float | None = None
    counted_by: int | None = None
    counts: Mapping[WorkClass, Counts] = field(default_factory=dict)
    slow_runs: SlowRuns = field(default_factory=SlowRuns)

    @classmethod
    def first(cls, info: PodInfo, now_s: float, settled_s: float) -> "_Past":
        """Starting is part of a Job's work. Were it a warm-up, a CronJob would never count."""
        return cls(info, "", -inf, now_s) if info.finite else cls(info, "WarmUp", settled_s, -inf)


class Meter:
    def __init__(self) -> None:
        self._pasts: dict[str, _Past] = {}
        self._before: TickResult | None = None

    def read(self, result: TickResult) -> Sample | None:
        """What has happened since the last tick."""
        before, self._before, stable = self._before, result, result.stable
        if stable is None or before is None or before.stable is None:
            self._pasts = {}
            return None
        snapshot = stable.snapshot
        length_s = min(snapshot.time_s - before.stable.snapshot.time_s, LONGEST_SAMPLE_S)
        # The pods that were measured come first, in the snapshot's order.
        pods: dict[str, Pod | None] = {pod.uid: pod for pod in snapshot.pods}
        # One that has yet to start, and may never, has nothing to say about any revision.
        pods |= {
            uid: None
            for uid, managed in stable.pods.items()
            if uid not in pods and (managed.info.running or uid in self._pasts)
        }
        amounts = np.full((len(pods), len(CLASSES), len(Measure)), nan)
        amounts[: len(snapshot.pods)] = cpu_amounts(snapshot, length_s)
        amounts[..., Measure.RESTARTS] = amounts[..., Measure.FAILED_PROBES] = 0
        sample = Sample(length_s, [], amounts, {}, {}, snapshot.cores, snapshot.busy_cores)

        now_s = snapshot.time_s
        warm_up_s = result.inputs.spec.window_s if result.inputs.spec else 0
        pasts, self._pasts, settled_s = self._pasts, {}, now_s + warm_up_s
        for (uid, pod), own in zip(pods.items(), amounts, strict=True):
            managed, report = stable.pods[uid], stable.reports.get(uid)
            info, entry = managed.info, managed.entry
            past = self._pasts[uid] = pasts.get(uid) or _Past.first(info, now_s, settled_s)
            if pod:
                past.ran_at_s = now_s
            # Until its status says whether it finished or crashed, it is neither.
            ending = not pod and now_s - past.ran_at_s < STATUS_LAG_S
            instance = report.instance if report else Instance()
            if event := _life_event(managed, instance, past, own, ending):
                past.unsettled_by, past.settled_at_s = event, settled_s
            key = PodKey(
                uid=uid,
                database=entry.name,
                role=past.role,
                engine=entry.engine,
                work_class=entry.work_class,
                qos_class=pod.qos_class if pod else None,
                request_cores=info.request_cores,
                finite=info.finite,
            )
            sample.pods.append(key)
            # Among all the other pods of a node, one is always starting or stopping.
            settled = entry.takes_other_pods or now_s > past.settled_at_s
            unseen = not (pod or ending or entry.takes_other_pods)
            if not settled:
                sample.discarded[key] = past.unsettled_by
            elif why := result.written.disturbed.get(uid) or ("Unseen" if unseen else None):
                sample.discarded[key] = why
            if pod:
                _count_operations(managed, report, past, own)
                if report and report.slow_runs:
                    past.slow_runs.count(report.slow_runs, now_s, own)
                _note_latency(pod, key.database, own, sample)
                _note_control(pod, before.in_force or before.stable, own, length_s)
        return sample


def _life_event(
    managed: ManagedPod, instance: Instance, past: _Past, amounts: Amounts, ending: bool
) -> str | None:
    """Count restarts and failed probes, and name whatever has just unsettled the database."""
    info, rank = managed.info, managed.entry.work_class.rank
    restarts = max(info.restarts - past.info.restarts, 0)
    # A pod also stops being ready when one of its containers exits, which no probe has a part in.
    stopping = ending or info.terminating or len(info.containers) < len(past.info.containers)
    if restarts:
        amounts[rank, Measure.RESTARTS] = restarts
    elif past.info.ready and not (info.ready or stopping):
        amounts[rank, Measure.FAILED_PROBES] = 1
    if instance.replication_lag_s is not None:
        amounts[rank, Measure.REPLICATION_LAG_S] = instance.replication_lag_s

    # While a database is out of sight, it is taken to be what it last was.
    role, started_at = instance.role or past.role, instance.started_at or past.started_at
    event = None
    if past.role and role != past.role:
        event = "Failover"
    elif restarts or past.started_at not in (None, started_at):
        event = "Restart"
    elif info.terminating and not info.finite:
        event = "Terminating"
    elif not info.running:
        event = "WarmUp"
    past.info, past.role, past.started_at = info, role, started_at
    return event


def _count_operations(
    managed: ManagedPod, report: EngineReport | None, past: _Past, amounts: Amounts
) -> None:
    if report is None:
        # Its sources are out of reach, which is not the same as having none.
        for work_class in past.counts:
            amounts[work_class.rank, Measure.STALE] = 1
        past.counted_by = None
        return
    continues = report.counted_by == past.counted_by
    for work_class, now in report.counts.items():
        row = amounts[work_class.rank]
        then = past.counts.get(work_class, Counts(0, 0)) if continues else now
        row[Measure.STALE] = work_class in report.stale
        if work_class not in report.stale:
            row[Measure.OBSERVED] = now.operations - then.operations
            if now.latency_s is not None:
                row[Measure.OBSERVED_LATENCY_S] = now.latency_s - (then.latency_s or 0.0)
            if work_class in managed.slo_s:
                row[Measure.OBSERVED_OVER_SLO] = now.violations - then.violations
    past.counted_by, past.counts = report.counted_by, report.counts


def _note_latency(pod: Pod, database: str, amounts: Amounts, sample: Sample) -> None:
    for work_class, slo_s in pod.slo_s.items():
        amounts[work_class.rank, Measure.SLO_S] = slo_s
        # A class with an objective is reported even while it has no work.
        amounts[work_class.rank, Measure.PRESENT_S] = sample.length_s
    for work_class, latency in pod.latency.items():
        row, operations = amounts[work_class.rank], latency.operations_per_s * sample.length_s
        if sample.sources.get((database, work_class)) != ESTIMATE:
            sample.sources[database, work_class] = latency.source
        row[Measure.PRESENT_S] = row[Measure.LATENCY_KNOWN_S] = sample.length_s
        row[Measure.OPERATIONS] = operations
        row[Measure.MEAN_TIMES_OPERATIONS] = latency.mean_s * operations
        row[Measure.P99_TIMES_OPERATIONS] = latency.p99_s * operations
        row[Measure.P99_S] = latency.p99_s
        if latency.violation_rate is not None:
            row[Measure.VIOLATIONS] = latency.violation_rate * operations


def _note_control(pod: Pod, decided: RevisionResult, amounts: Amounts, length_s: float) -> None:
    row, applied = amounts[pod.work_class.rank], decided.for_pod(pod.uid)
    limit_bound = applied.decision.limits.get(pod.uid) is Limit.LIMIT_BOUND
    row[Measure.WATCHED_S] = length_s
    row[Measure.ENFORCED_S] = length_s * (pod.uid in decided.enforced)
    row[Measure.WOULD_CHANGE_S] = length_s * (pod.uid in applied.touched)
    row[Measure.LIMIT_BOUND_S] = length_s * limit_bound
