"""Takes one `Reading` from each tick, by the stable revision's classes and SLOs."""

from dataclasses import dataclass, field
from math import nan

import numpy as np

from dbsched_agent.engines import Counts, View
from dbsched_agent.rollout.run import Seat
from dbsched_agent.scene import Scene, Side
from dbsched_agent.tally.amounts import Amounts, Measure, PodKey, Reading
from dbsched_agent.tally.cpu import cpu_amounts
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_control.plan import Limit
from dbsched_control.snapshot import Pod

LONGEST_READING_S = 5.0
"""After a longer stall, the rates of one snapshot cannot stand for all of the gap."""


@dataclass
class _Past:
    """What a pod's next reading is compared with."""

    restarts: int
    ready: bool
    taint: str
    tainted_until_s: float
    role: str = ""
    started_at: float | None = None
    view: View | None = None
    counts: dict[WorkClass, Counts] = field(default_factory=dict)


class Meter:
    def __init__(self) -> None:
        self._pasts: dict[str, _Past] = {}

    def read(self, scene: Scene, before: Scene, warm_up_s: float) -> Reading | None:
        """What happened from `before` to `scene`. A pod is tainted while it warms up."""
        stable = scene.stable
        began_s = before.stable.outcome.snapshot.time_s if before.stable else None
        if stable is None or began_s is None:
            self._pasts = {}
            return None
        snapshot = stable.outcome.snapshot
        length_s = min(snapshot.time_s - began_s, LONGEST_READING_S)
        rows = {uid: row for row, uid in enumerate(stable.seats)}
        amounts = np.full((len(rows), len(CLASSES), len(Measure)), nan)
        amounts[[rows[pod.uid] for pod in snapshot.pods]] = cpu_amounts(snapshot, length_s)
        reading = Reading(length_s, [], amounts, {}, {}, snapshot.cores, snapshot.busy_cores)

        seen = {pod.uid: pod for pod in snapshot.pods}
        pasts, self._pasts = self._pasts, {}
        for (uid, seat), own in zip(stable.seats.items(), amounts, strict=True):
            info, entry, pod = seat.member.info, seat.entry, seen.get(uid)
            past = self._pasts[uid] = pasts.get(uid) or _Past(
                info.restarts, info.ready, "WarmUp", snapshot.time_s + warm_up_s
            )
            if taint := _life_event(seat, past, own[entry.work_class.rank]):
                past.taint, past.tainted_until_s = taint, snapshot.time_s + warm_up_s
            request_cores = sum(request for request, _ in info.cpu_sizes[:-1])
            tier = pod.tier if pod else None
            key = PodKey(
                uid, entry.name, past.role, entry.engine, entry.work_class, tier, request_cores
            )
            reading.pods.append(key)
            if snapshot.time_s <= past.tainted_until_s:
                reading.taints[key] = past.taint
            elif taint := scene.taints.get(uid) or (None if pod else "Unseen"):
                reading.taints[key] = taint
            if pod:
                _count_operations(seat, stable.revision, past, own)
                _note_latency(pod, entry.name, own, reading)
                _note_control(uid, before.in_force, own[entry.work_class.rank], length_s)
        return reading


def _life_event(seat: Seat, past: _Past, row: Amounts) -> str | None:
    """Count restarts and failed probes, and name whatever has just unsettled the database."""
    info, instance = seat.member.info, seat.member.instance
    restarts = max(info.restarts - past.restarts, 0)
    row[Measure.RESTARTS] = restarts
    row[Measure.FAILED_PROBES] = past.ready and not (info.ready or info.terminating or restarts)
    if instance.replication_lag_s is not None:
        row[Measure.REPLICATION_LAG_S] = instance.replication_lag_s

    # While a database is out of sight, it is taken to be what it last was.
    role, started_at = instance.role or past.role, instance.started_at or past.started_at
    event = None
    if past.role and role != past.role:
        event = "Failover"
    elif restarts or past.started_at not in (None, started_at):
        event = "Restart"
    elif info.terminating:
        event = "Terminating"
    elif not info.running:
        event = "WarmUp"
    past.restarts, past.ready, past.role, past.started_at = (
        info.restarts,
        info.ready,
        role,
        started_at,
    )
    return event


def _count_operations(seat: Seat, revision: str, past: _Past, amounts: Amounts) -> None:
    view = None if seat.member.fault else seat.member.view(revision, seat.entry)
    if view is None:
        # Its sources are out of reach, which is not the same as having none.
        for work_class in past.counts:
            amounts[work_class.rank, Measure.STALE] = 1
        past.view = None
        return
    counts, stale = view.counts(), view.stale()
    for work_class, now in counts.items():
        row = amounts[work_class.rank]
        then = past.counts.get(work_class, Counts(0, 0)) if view is past.view else now
        row[Measure.STALE] = work_class in stale
        if work_class not in stale:
            row[Measure.OBSERVED] = now.operations - then.operations
            if work_class in seat.managed.slo_s:
                row[Measure.OBSERVED_OVER_SLO] = now.violations - then.violations
    past.view, past.counts = view, counts


def _note_latency(pod: Pod, database: str, amounts: Amounts, reading: Reading) -> None:
    for work_class, slo_s in pod.slo_s.items():
        amounts[work_class.rank, Measure.SLO_S] = slo_s
        # A class with an objective is reported even while it has no work.
        amounts[work_class.rank, Measure.PRESENT_S] = reading.length_s
    for work_class, latency in pod.latency.items():
        row, operations = amounts[work_class.rank], latency.operations_per_s * reading.length_s
        reading.sources[database, work_class] = latency.source
        row[Measure.PRESENT_S] = row[Measure.LATENCY_KNOWN_S] = reading.length_s
        row[Measure.OPERATIONS] = operations
        row[Measure.MEAN_TIMES_OPERATIONS] = latency.mean_s * operations
        row[Measure.P99_TIMES_OPERATIONS] = latency.p99_s * operations
        row[Measure.P99_S] = latency.p99_s
        if latency.violation_rate is not None:
            row[Measure.VIOLATIONS] = latency.violation_rate * operations


def _note_control(uid: str, side: Side | None, row: Amounts, length_s: float) -> None:
    outcome = side and side.outcome_for(uid)
    bound = outcome and outcome.decision.limits.get(uid) is Limit.LIMIT_BOUND
    row[Measure.WATCHED_S] = length_s
    row[Measure.ENFORCED_S] = length_s if side and uid in side.enforced else 0.0
    row[Measure.WOULD_CHANGE_S] = length_s if outcome and uid in outcome.touched else 0.0
    row[Measure.LIMIT_BOUND_S] = length_s if bound else 0.0
