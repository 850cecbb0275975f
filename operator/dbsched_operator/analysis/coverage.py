"""Says what the evidence lacks, and which measures can be judged on it. Unknown is not healthy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.schedule_status import JOB, Arm, DatabaseCounts, Window
from dbsched_operator.analysis.ledger import Ledger, Series, Turn
from dbsched_operator.analysis.looks import MIN_UNITS
from dbsched_operator.analysis.measures import Key
from dbsched_operator.analysis.traffic import Traffic
from dbsched_operator.analysis.trial import Trial

MAX_UNDECIDED = 0.5
"""A model that is set aside for more of the time than this has not been tested: `rules` has."""
GONE = 12
"""Windows after which what is no longer reported, as after a failover, is dropped."""
_RECENT = 4
"""Windows. Any three in a row include one of each arm, and the last may be late."""
_TOLERATED = 0.1
"""The share of the canary nodes that may lack data, since a large fleet always has some."""
_DENSE_PER_S = 1.5
"""With fewer operations than this, ruling out a margin of 1% would take over ten minutes."""


def gaps(ledger: Ledger, trial: Trial, traffic: Traffic, now_s: float) -> dict[str, str]:
    """By what lacks data just now, why. Only nodes that carry some work can make up for its gap."""
    if not trial.canary:
        return {"nodes": "no node is eligible for this canary step"}
    since_s = trial.reported_until_s(now_s) - _RECENT * trial.interval_s
    overdue = since_s >= max(trial.started_at_s, ledger.turn_started_at_s)
    carriers = {work: traffic.carriers(work) for work in traffic.shares}
    reasons: dict[str, str] = {}
    lacking: Counter[str] = Counter()
    hosts: Counter[str] = Counter()
    for node, windows in trial.canary.items():
        recent = [window for window in windows[-_RECENT - 1 :] if window.start_s >= since_s]
        rows = [
            row for w in recent[-3:] for row in w.databases if row.database not in trial.watched
        ]
        flaws = {row.database: why for row in rows for why in _flaws(row)}
        own = _node_flaw(trial, recent, overdue)
        found = {"nodes": own} | {f"database/{r.database}": flaws.get(r.database) for r in rows}
        for work in (work for work, nodes in carriers.items() if node in nodes):
            found[f"work/{work}"] = own or flaws.get(work.database)
        hosts.update(found.keys())
        lacking.update(what for what, why in found.items() if why)
        reasons = {what: f"{why} on node {node}" for what, why in found.items() if why} | reasons
    return {
        what: why + (f" and {lacking[what] - 1} more" if lacking[what] > 1 else "")
        for what, why in reasons.items()
        if lacking[what] > _TOLERATED * hosts[what]
    }


def _node_flaw(trial: Trial, recent: Sequence[Window], overdue: bool) -> str | None:
    if not recent:
        return "no windows have arrived"
    tried = [window for window in recent if trial.arm_of(window) is Arm.CANDIDATE]
    if not tried:
        return "the candidate is not in force" if overdue else None
    undecided_s = sum(window.undecided_s or 0.0 for window in tried)
    if trial.new_model and undecided_s > MAX_UNDECIDED * sum(window.length_s for window in tried):
        return "the model is mostly too late or too uncertain to decide"
    return None


def _flaws(counts: DatabaseCounts) -> Iterator[str]:
    for work in counts.classes:
        # A Job need not run the server that its entry names.
        if work.stale and counts.role != JOB:
            yield f"{counts.database}: the latency source of {work.work_class} has failed or hung"
    if counts.tainted:
        yield f"{counts.database}: windows are being discarded ({counts.tainted})"


class Selection(NamedTuple):
    required: list[Series]
    """The canaries pass when all of these do."""
    watched: list[Series]
    """These can fail the candidate, but it does not wait for them."""
    by_wait: list[Series]
    """Those of `required` that stand in for a latency."""


def select(ledger: Ledger, trial: Trial) -> Selection:
    """Judge each class by its SLO where enough operations are seen, else by run-queue wait."""
    waiting, on_trial, judged = (set(ledger.work(turn)) for turn in Turn)

    def is_live(series: Series) -> bool:
        # Work that comes and goes, as vacuum does, must not hold a rollout until it comes again.
        patience = GONE if series.units >= MIN_UNITS else 1
        lately = series.seen_at_s >= ledger.through_s - patience * trial.interval_s
        return series.units > 0 and bool(lately or series.passed or series.key.work in on_trial)

    def is_dense(series: Series | None) -> bool:
        if series is None:
            return False
        return series.exposure >= _DENSE_PER_S * series.units * trial.interval_s

    live = {series.key: series for series in ledger.series if is_live(series)}
    # Work on trial cannot pass for want of a measure.
    for work in ledger.work(Turn.ON_TRIAL):
        key = Key(
            Metric.RUN_QUEUE_WAIT if work.work_class.latency_bound else Metric.STARVATION, *work
        )
        live.setdefault(key, Series(key))

    chosen = Selection([], [], [])
    for key, series in live.items():
        if key.database in trial.watched or key.work in waiting:
            required = False
        elif key.metric is Metric.RUN_QUEUE_WAIT:
            if is_dense(live.get(key._replace(metric=Metric.SLO_VIOLATIONS))):
                continue
            # No operation finishes in a class that gets no CPU at all, but its wait shows.
            if required := key.work in on_trial or key.work in judged:
                chosen.by_wait.append(series)
        else:
            required = key.metric is not Metric.SLO_VIOLATIONS or is_dense(series)
        (chosen.required if required else chosen.watched).append(series)
    return chosen
