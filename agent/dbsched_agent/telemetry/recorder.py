"""Keeps the node's history and its trace on disk, each within a fixed size."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from math import exp, sqrt

from dbsched_agent.accounting.amounts import (
    Amounts,
    Measure,
    PodKey,
    Sample,
    Totals,
    by_class,
    enforced_throughout,
    known,
    whole,
)
from dbsched_agent.state import StateDir
from dbsched_agent.telemetry.archive import Archive
from dbsched_api.live import ClassTime, DatabaseTime, Interval, Record
from dbsched_api.trace import ClassLoad, Frame, PodLoad, StatementLoad
from dbsched_control.snapshot import QosClass

log = logging.getLogger(__name__)

INTERVAL_S = 60.0
FRAME_S = 10.0
ARCHIVE_BYTES = 16 << 20
ARCHIVE_AGE_S = 8 * 24 * 3600.0


class Track:
    """Sums samples, and files a record of them every so often."""

    def __init__(
        self,
        archive: Archive,
        every_s: float,
        record: Callable[[Totals, float, float, str | None], Record],
    ) -> None:
        self.archive = archive
        self._every_s, self._record = every_s, record
        self._totals = Totals()
        self._start_s = self._end_s = self._cores = 0.0
        self._revision: str | None = None
        self._failing = False

    def add(self, sample: Sample | None, revision: str | None, time_s: float) -> None:
        """A sample that ends at this Unix time; None when nothing was watched."""
        if sample is None or not sample.pods:
            self.flush()
            return
        if not self._totals.length_s:
            self._start_s = time_s - sample.length_s
        self._totals.add(sample)
        self._end_s, self._cores, self._revision = time_s, sample.cores, revision
        if self._totals.length_s >= self._every_s - 0.5:
            self.flush()

    def unfiled(self) -> bytes:
        """The line that `flush` would write now."""
        if not self._totals.length_s:
            return b""
        record = self._record(self._totals, self._start_s, self._cores, self._revision)
        return record.model_dump_json().encode() + b"\n"

    def flush(self) -> None:
        if not (line := self.unfiled()):
            return
        self._totals = Totals()
        try:
            self.archive.append(line, self._end_s)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("history and traces will have gaps: %s", error)
            self._failing = True


def history_track(state: StateDir) -> Track:
    return Track(Archive(state.history, ARCHIVE_BYTES, ARCHIVE_AGE_S), INTERVAL_S, _interval)


def trace_track(state: StateDir) -> Track:
    return Track(Archive(state.trace, ARCHIVE_BYTES, ARCHIVE_AGE_S), FRAME_S, _frame)


def _interval(totals: Totals, start_s: float, cores: float, revision: str | None) -> Interval:
    # These three say how much of the interval, so pods must not be added up for them.
    shares = (Measure.ENFORCED_S, Measure.LIMIT_BOUND_S, Measure.WOULD_CHANGE_S)
    longest_s: dict[str, list[float]] = {}
    for (database, _), amounts in totals.by(lambda pod: (pod.database, pod.uid)).items():
        own = [known(whole(amounts, measure)) or 0.0 for measure in shares]
        longest_s[database] = list(map(max, own, longest_s.get(database, own)))
    return Interval(
        start=datetime.fromtimestamp(round(start_s, 3), UTC),
        duration_s=round(totals.length_s, 3),
        revision=revision,
        cores=cores,
        busy_cores=known(totals.busy_core_s, totals.length_s) or 0.0,
        databases=[
            DatabaseTime(
                database=database,
                enforced_s=longest_s[database][0],
                limit_bound_s=longest_s[database][1],
                would_change_s=longest_s[database][2],
                throttled_s=known(whole(amounts, Measure.THROTTLED_S)) or 0.0,
                classes={work_class: _class_time(row) for work_class, row in by_class(amounts)},
            )
            for database, amounts in totals.by(lambda pod: pod.database).items()
            if whole(amounts, Measure.PRESENT_S) > 0
        ],
    )


def _class_time(row: list[float]) -> ClassTime:
    return ClassTime(
        running_s=known(row[Measure.CPU_S]) or 0.0,
        cpu_wait_s=known(row[Measure.WAIT_S]),
        lock_wait_s=known(row[Measure.LOCK_WAIT_S]),
        io_wait_s=known(row[Measure.IO_WAIT_S]),
        operations=known(row[Measure.OPERATIONS]),
        violations=known(row[Measure.VIOLATIONS]),
        worst_p99_s=known(row[Measure.P99_S]),
        slo_s=known(row[Measure.SLO_S]),
    )


def _frame(totals: Totals, start_s: float, cores: float, _: str | None) -> Frame:
    pods = totals.by(lambda pod: pod._replace(role=""))
    return Frame(
        time_s=round(start_s, 3),
        duration_s=round(totals.length_s, 3),
        cores=cores,
        busy_cores=known(totals.busy_core_s, totals.length_s) or 0.0,
        pods=[
            _pod_load(pod, pod.qos_class, amounts, totals.length_s)
            for pod, amounts in pods.items()
            if pod.qos_class
        ],
    )


def _pod_load(pod: PodKey, qos_class: QosClass, amounts: Amounts, length_s: float) -> PodLoad:
    return PodLoad(
        id=sha256(pod.uid.encode()).hexdigest()[:8],
        database=pod.database,
        engine=pod.engine,
        work_class=pod.work_class,
        tier=qos_class.value,
        request_cores=pod.request_cores,
        limit_cores=known(whole(amounts, Measure.LIMIT_CORES)),
        throttled_share=min(known(whole(amounts, Measure.THROTTLED_S), length_s) or 0.0, 1.0),
        enforced=enforced_throughout(amounts),
        classes={
            work_class: ClassLoad(
                tasks=known(row[Measure.TASK_S], length_s) or 0.0,
                usage_cores=known(row[Measure.CPU_S], length_s) or 0.0,
                wait_cores=known(row[Measure.WAIT_S], length_s),
                peak_demand_cores=known(row[Measure.PEAK_DEMAND_CORES]) or 0.0,
                lock_waiters=known(row[Measure.LOCK_WAIT_S], length_s),
                io_waiters=known(row[Measure.IO_WAIT_S], length_s),
                operations_per_s=known(row[Measure.OPERATIONS], row[Measure.LATENCY_KNOWN_S]),
                mean_s=known(row[Measure.MEAN_TIMES_OPERATIONS], row[Measure.OPERATIONS]),
                p99_s=known(row[Measure.P99_TIMES_OPERATIONS], row[Measure.OPERATIONS]),
                slo_s=known(row[Measure.SLO_S]),
                statements=_statement_load(row) if row[Measure.RUNS] > 0 else None,
            )
            for work_class, row in by_class(amounts)
        },
    )


def _statement_load(row: list[float]) -> StatementLoad:
    def mean(measure: Measure, per: Measure = Measure.RUNS) -> float:
        return known(row[measure], row[per]) or 0.0

    def root(variance: float) -> float:
        return round(sqrt(max(variance, 0.0)), 3)

    runs = row[Measure.RUNS]
    mean_log = row[Measure.RUN_LOG] / runs
    return StatementLoad(
        runs=int(runs),
        cpu_s=mean(Measure.RUN_CPU_S),
        typical_cpu_s=known(exp(mean_log)),
        spread=root(row[Measure.RUN_LOG_SQUARED] / runs - mean_log**2),
        shapes=int(row[Measure.SHAPES]),
        repeats=int(known(row[Measure.REPEATS]) or 0),
        repeat_spread=root(mean(Measure.REPEAT_VARIANCE, Measure.REPEATS)),
        companions=mean(Measure.RUN_COMPANIONS),
        workers=mean(Measure.RUN_WORKER_CPU_S, Measure.RUN_CPU_S),
        pooled_share=mean(Measure.POOLED_RUNS),
        writing_share=mean(Measure.WRITING_RUNS),
    )
