"""Says what the evidence lacks, and which measures can be judged on it. Unknown is not healthy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.schedule_status import Arm, DatabaseCounts, Window
from dbsched_operator.analysis.ledger import Ledger, Series
from dbsched_operator.analysis.looks import MIN_UNITS
from dbsched_operator.analysis.trial import Trial

_RECENT = 4
"""Windows. Any three in a row include one of each arm, and the last may be late."""
_TOLERATED = 0.1
"""The share of the canary nodes that may lack data, since a large fleet always has some."""
_GONE = 12
"""Windows after which a measure that is no longer reported, as after a failover, is dropped."""
_DENSE_PER_S = 1.5
"""With fewer operations than this, ruling out a margin of 1% would take over ten minutes."""
_IDLE_PER_S = 0.05
_IDLE_CORES = 0.02


def gaps(trial: Trial, now_s: float) -> dict[str, str]:
    """By what lacks data just now, why."""
    if not trial.canary:
        return {"nodes": "no node is eligible for this canary step"}
    since_s = trial.reported_until_s(now_s) - _RECENT * trial.interval_s
    reasons: dict[str, str] = {}
    lacking: Counter[str] = Counter()
    hosts: Counter[str] = Counter(nodes=len(trial.canary))
    for node, windows in trial.canary.items():
        recent = [window for window in windows[-_RECENT - 1 :] if window.start_s >= since_s]
        found = {}
        if not recent:
            found["nodes"] = "no windows have arrived"
        elif since_s >= trial.started_at_s and Arm.CANDIDATE not in map(trial.arm_of, recent):
            found["nodes"] = "the candidate is not in force"
        rows = list(_enforced(trial, recent[-3:]))
        hosts.update({f"database/{counts.database}" for counts in rows})
        found |= {f"database/{counts.database}": why for counts in rows for why in _flaws(counts)}
        lacking.update(found.keys())
        reasons = {what: f"{why} on node {node}" for what, why in found.items()} | reasons
    if len(hosts) == 1 and not lacking:
        return {"nodes": "the canary nodes run no pod that the candidate enforces"}
    return {
        what: why + (f" and {lacking[what] - 1} more" if lacking[what] > 1 else "")
        for what, why in reasons.items()
        if lacking[what] > _TOLERATED * hosts[what]
    }


def _enforced(trial: Trial, windows: Sequence[Window]) -> Iterator[DatabaseCounts]:
    every = (counts for window in windows for counts in window.databases)
    return (counts for counts in every if counts.database not in trial.watched)


def _flaws(counts: DatabaseCounts) -> Iterator[str]:
    for work in counts.classes:
        if work.stale:
            yield f"{counts.database}: the latency source of {work.work_class} has failed or hung"
    if counts.tainted:
        yield f"{counts.database}: windows are being discarded ({counts.tainted})"


class Selection(NamedTuple):
    required: list[Series]
    """The candidate passes when all of these do."""
    watched: list[Series]
    """These can fail the candidate, but it does not wait for them."""
    by_wait: list[Series]
    """Those of `required` that stand in for a latency."""
    idle: list[Series]
    """Latencies that had nothing to measure."""


def select(ledger: Ledger, trial: Trial) -> Selection:
    """Judge each class by its SLO where enough operations are seen, else by run-queue wait."""

    def is_live(series: Series) -> bool:
        # Work that comes and goes, as vacuum does, must not hold a rollout until it comes again.
        patience = _GONE if series.units >= MIN_UNITS else 1
        return (
            series.units > 0 and series.seen_at_s >= ledger.through_s - patience * trial.interval_s
        )

    def per_s(series: Series) -> float:
        return series.exposure / (series.units * trial.interval_s)

    live = {series.key: series for series in ledger.series if is_live(series)}
    chosen = Selection([], [], [], [])
    for key, series in live.items():
        if key.database in trial.watched:
            chosen.watched.append(series)
        elif key.metric is Metric.SLO_VIOLATIONS:
            dense, idle = per_s(series) >= _DENSE_PER_S, per_s(series) < _IDLE_PER_S
            (chosen.required if dense else chosen.watched).append(series)
            if idle and key.work_class and key.work_class.latency_bound:
                chosen.idle.append(series)
        elif key.metric is Metric.RUN_QUEUE_WAIT:
            latency = live.get(key._replace(metric=Metric.SLO_VIOLATIONS))
            if latency and per_s(latency) >= _DENSE_PER_S:
                continue
            if per_s(latency) >= _IDLE_PER_S if latency else per_s(series) >= _IDLE_CORES:
                chosen.required.append(series)
                chosen.by_wait.append(series)
            else:
                # No operation finishes in a class that gets no CPU at all, but its wait shows.
                chosen.watched.append(series)
                if not latency:
                    chosen.idle.append(series)
        else:
            chosen.required.append(series)
    return chosen


def has_traffic(chosen: Selection, trial: Trial) -> bool:
    """Whether the canary saw the kind of work that a bad revision would hurt."""
    if chosen.by_wait or any(each.key.metric is Metric.SLO_VIOLATIONS for each in chosen.required):
        return True
    if chosen.idle:
        return False
    return any(
        work.cpu_s >= _IDLE_CORES * window.length_s
        for windows in trial.canary.values()
        for window in windows
        for counts in _enforced(trial, [window])
        for work in counts.classes
    )
