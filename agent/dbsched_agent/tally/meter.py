"""Takes one `Reading` from each tick, by the stable revision's classes and SLOs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, nan

import numpy as np

from dbsched_agent.decider import Outcome
from dbsched_agent.engines import Counts, View
from dbsched_agent.node.pods import STATUS_LAG_S, PodInfo
from dbsched_agent.rollout.run import Seat
from dbsched_agent.scene import Scene, Side
from dbsched_agent.tally.amounts import Amounts, Measure, PodKey, Reading
from dbsched_agent.tally.cpu import cpu_amounts
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_control.plan import Limit
from dbsched_control.snapshot import Pod, Tier

LONGEST_READING_S = 5.0
"""After a longer stall, the rates of one snapshot cannot stand for all of the gap."""


@dataclass(slots=True)
class _Past:
    """What a pod's next reading is compared with."""

    info: PodInfo
    taint: str
    tainted_until_s: float
    ran_at_s: float
    """When it was last known to run."""
    role: str = ""
    started_at: float | None = None
    seat: Seat | None = None
    key: PodKey | None = None
    view: View | None = None
    counts: dict[WorkClass, Counts] = field(default_factory=dict)

    @classmethod
    def first(cls, info: PodInfo, now_s: float, settled_s: float) -> "_Past":
        """Starting is part of a Job's work. Were it a warm-up, a CronJob would taint for ever."""
        return cls(info, "", -inf, now_s) if info.finite else cls(info, "WarmUp", settled_s, -inf)


class Meter:
    def __init__(self) -> None:
        self._pasts: dict[str, _Past] = {}

    def read(self, scene: Scene, before: Scene, warm_up_s: float) -> Reading | None:
        """What happened from `before` to `scene`. A pod is tainted while it warms up."""
        stable = scene.stable
        if stable is None or before.stable is None:
            self._pasts = {}
            return None
        snapshot = stable.outcome.snapshot
        length_s = min(snapshot.time_s - before.stable.outcome.snapshot.time_s, LONGEST_READING_S)
        # The pods that were measured come first, in the snapshot's order.
        pods: dict[str, Pod | None] = {pod.uid: pod for pod in snapshot.pods}
        # One that has yet to start, and may never, has nothing to say about any revision.
        pods |= {
            uid: None
            for uid, seat in stable.seats.items()
            if uid not in pods and (seat.member.info.running or uid in self._pasts)
        }
        amounts = np.full((len(pods), len(CLASSES), len(Measure)), nan)
        amounts[: len(snapshot.pods)] = cpu_amounts(snapshot, length_s)
        amounts[..., Measure.RESTARTS] = amounts[..., Measure.FAILED_PROBES] = 0
        _note_control(snapshot.pods, before.in_force, amounts, length_s)
        reading = Reading(length_s, [], amounts, {}, {}, snapshot.cores, snapshot.busy_cores)

        now_s = snapshot.time_s
        pasts, self._pasts, settled_s = self._pasts, {}, now_s + warm_up_s
        for (uid, pod), own in zip(pods.items(), amounts, strict=True):
            seat = stable.seats[uid]
            past = pasts.get(uid) or _Past.first(seat.member.info, now_s, settled_s)
            self._pasts[uid] = past
            if pod:
                past.ran_at_s = now_s
            # Until its status says whether it finished or crashed, it is neither.
            ending = not pod and now_s - past.ran_at_s < STATUS_LAG_S
            if taint := _life_event(seat, past, own, ending):
                past.taint, past.tainted_until_s = taint, settled_s
            key = _key(seat, pod.tier if pod else None, past)
            reading.pods.append(key)
            if now_s <= past.tainted_until_s:
                reading.taints[key] = past.taint
            elif taint := scene.taints.get(uid) or (None if pod or ending else "Unseen"):
                reading.taints[key] = taint
            if pod:
                _count_operations(seat, stable.revision, past, own)
                _note_latency(pod, key.database, own, reading)
        return reading


def _key(seat: Seat, tier: Tier | None, past: _Past) -> PodKey:
    """The same object for as long as it is equal, which makes adding readings up cheap."""
    if (
        past.key is None
        or seat is not past.seat
        or (past.key.tier, past.key.role) != (tier, past.role)
    ):
        info, entry = seat.member.info, seat.entry
        request_cores = info.request_cores
        past.seat, past.key = (
            seat,
            PodKey(
                info.uid,
                entry.name,
                past.role,
                entry.engine,
                entry.work_class,
                tier,
                request_cores,
                info.finite,
            ),
        )
    return past.key


def _life_event(seat: Seat, past: _Past, amounts: Amounts, ending: bool) -> str | None:
    """Count restarts and failed probes, and name whatever has just unsettled the database."""
    info, instance, rank = seat.member.info, seat.member.instance, seat.entry.work_class.rank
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


def _count_operations(seat: Seat, revision: str, past: _Past, amounts: Amounts) -> None:
    view = None if seat.member.fault else seat.member.view(revision, seat.entry)
    if view is None:
        # Its sources are out of reach, which is not the same as having none.
        for work_class in past.counts:
            amounts[work_class.rank, Measure.STALE] = 1
        past.view = None
        return
    counts = view.counts()
    stale = view.stale() if counts else ()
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


def _note_control(
    pods: Sequence[Pod], side: Side | None, amounts: Amounts, length_s: float
) -> None:
    own = np.arange(len(pods)), np.array([pod.work_class.rank for pod in pods], np.int64)
    amounts[(*own, Measure.WATCHED_S)] = length_s
    for measure, uids in (
        (Measure.ENFORCED_S, side.enforced if side else ()),
        (Measure.WOULD_CHANGE_S, side.pods_where(lambda each: each.touched) if side else ()),
        (Measure.LIMIT_BOUND_S, side.pods_where(_limit_bound) if side else ()),
    ):
        amounts[(*own, measure)] = [length_s if pod.uid in uids else 0.0 for pod in pods]


def _limit_bound(outcome: Outcome) -> set[str]:
    return {uid for uid, limit in outcome.decision.limits.items() if limit is Limit.LIMIT_BOUND}
