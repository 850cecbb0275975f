"""Coverage: which work has passed, which is on the canaries, and by which measures it is judged.

A step never takes more nodes than it asks for. Where those cannot carry all of the work at once,
the step runs in rounds, and the canaries move on each time that they pass.
"""

from typing import NamedTuple

from dbsched_api.analysis import Metric
from dbsched_api.measures import Key
from dbsched_operator.analysis import switchback
from dbsched_operator.analysis.sequential_test import MIN_PAIRS
from dbsched_operator.analysis.state import AnalysisState, Coverage, Series, Target
from dbsched_operator.analysis.traffic import Kind, Traffic
from dbsched_operator.analysis.trial import Trial

GONE = 12
"""Windows after which what is no longer reported, as after a failover, is dropped."""
_DENSE_PER_S = 1.5
"""With fewer operations than this, ruling out a margin of 1% would take over ten minutes."""
_MOSTLY_LATE = 0.5
"""An operation that is late under both revisions shows no harm, however much later it gets."""


def follow(state: AnalysisState, trial: Trial, now_s: float) -> None:
    """Bring the targets up to date with where the traffic is."""
    targets = {target.work: target for target in state.targets if _is_open(target, trial, now_s)}
    before = {target.work: target.coverage for target in state.targets}
    for work in trial.traffic.shares:
        if before.get(work) is not Coverage.JUDGED:
            elsewhere = trial.traffic.carriers(work).isdisjoint(trial.canary)
            targets[work] = Target(
                work, Coverage.WAITING if elsewhere else Coverage.ON_TRIAL, int(now_s)
            )
    state.targets = list(targets.values())

    # Batch work is measured only while it runs, so the runs of a Job may add up.
    arrived = {
        work
        for work in state.work(Coverage.ON_TRIAL)
        if before.get(work) is Coverage.WAITING
        or (work not in before and work.kind is Kind.SERVING)
    }
    switchback.start_over(state, trial, arrived, now_s)


def end_round(state: AnalysisState, now_s: float) -> None:
    """Record that the canaries have passed on the work that they carry."""
    if state.work(Coverage.ON_TRIAL) and state.work(Coverage.WAITING):
        state.round_started_at_s = now_s
    for target in state.targets:
        if target.coverage is Coverage.ON_TRIAL:
            target.coverage = Coverage.JUDGED


def without_traffic(state: AnalysisState, traffic: Traffic) -> list[str]:
    """What the step is waiting to see some traffic of."""
    gone = [
        target.work
        for target in state.targets
        if target.coverage is not Coverage.JUDGED and target.work not in traffic.shares
    ]
    return [*map(str, gone), *traffic.lacking(target.work for target in state.targets)]


def _is_open(target: Target, trial: Trial, now_s: float) -> bool:
    """Latency-bound work is waited for when it goes, since a failover or a restart looks so."""
    lately = now_s - target.seen_at_s <= GONE * trial.interval_s
    return target.coverage is Coverage.JUDGED or (lately and target.work.kind is Kind.SERVING)


class Selection(NamedTuple):
    required: list[Series]
    """The canaries pass when all of these do."""
    watched: list[Series]
    """These can fail the candidate, but it does not wait for them."""
    by_wait: list[Series]
    """Those of `required` that stand in for a latency, or back up one that shows too little."""


def select(state: AnalysisState, trial: Trial) -> Selection:
    """Judge each class by its SLO where enough operations are seen, else by run-queue wait.

    An estimate can read far too low, and an SLO that is mostly missed hides what happens to the
    rest. With either, both have to pass.
    """
    waiting, on_trial, judged = (set(state.work(each)) for each in Coverage)
    seen_at_s = {series.key: series.seen_at_s for series in state.series}

    def is_live(series: Series) -> bool:
        # Work that comes and goes, as vacuum does, must not hold a rollout until it comes again.
        patience = GONE if series.units >= MIN_PAIRS else 1
        lately = series.seen_at_s >= state.through_s - patience * trial.interval_s
        # The sensor has taken over from the estimate, or the reverse. No more pairs will come.
        other_source = series.key._replace(estimated=not series.key.estimated)
        replaced = seen_at_s.get(other_source, 0) > series.seen_at_s
        awaited = (series.passed or series.key.work in on_trial) and not replaced
        return series.units > 0 and bool(lately or awaited)

    def is_dense(series: Series | None) -> bool:
        if series is None:
            return False
        return series.exposure >= _DENSE_PER_S * series.units * trial.interval_s

    def is_mostly_late(series: Series) -> bool:
        estimate = series.pairs.estimate()
        return estimate is not None and estimate.stable > _MOSTLY_LATE

    live = {series.key: series for series in state.series if is_live(series)}
    # Work on trial cannot pass for want of a measure.
    for work in state.work(Coverage.ON_TRIAL):
        key = Key(
            Metric.RUN_QUEUE_WAIT if work.work_class.latency_bound else Metric.STARVATION, *work
        )
        live.setdefault(key, Series(key))

    chosen = Selection([], [], [])
    for key, series in live.items():
        if key.database in trial.watched or key.work in waiting:
            required = False
        elif key.metric is Metric.RUN_QUEUE_WAIT:
            measured = key._replace(metric=Metric.SLO_VIOLATIONS)
            telling = is_dense(live.get(measured)) and not is_mostly_late(live[measured])
            if telling and measured._replace(estimated=True) not in live:
                continue
            # No operation finishes in a class that gets no CPU at all, but its wait shows.
            if required := key.work in on_trial or key.work in judged:
                chosen.by_wait.append(series)
        else:
            required = key.metric is not Metric.SLO_VIOLATIONS or is_dense(series)
        (chosen.required if required else chosen.watched).append(series)
    return chosen
