"""Which of the work to judge is on the canaries, which has passed, and which waits for its turn.

A step never takes more nodes than it asks for. Where those cannot carry all of the work at once,
the canaries move on each time that they pass.
"""

from dbsched_api.analysis import Design
from dbsched_operator.analysis import designs
from dbsched_operator.analysis.coverage import GONE
from dbsched_operator.analysis.ledger import Case, Ledger, Turn
from dbsched_operator.analysis.traffic import Kind, Traffic
from dbsched_operator.analysis.trial import Trial


def follow(ledger: Ledger, trial: Trial, traffic: Traffic, now_s: float) -> None:
    """Bring the ledger's cases up to date with where the traffic is."""
    cases = {case.work: case for case in ledger.cases if _is_open(case, trial, now_s)}
    before = {case.work: case.turn for case in ledger.cases}
    for work in traffic.shares:
        if before.get(work) is not Turn.JUDGED:
            elsewhere = traffic.carriers(work).isdisjoint(trial.canary)
            cases[work] = Case(work, Turn.WAITING if elsewhere else Turn.ON_TRIAL, int(now_s))
    ledger.cases = list(cases.values())

    # Canaries that move would take their new nodes from among the controls.
    if ledger.design is Design.CONTROLS and ledger.work(Turn.WAITING):
        designs.switch_back(ledger, trial, now_s)
    # Batch work is measured only while it runs, so the runs of a Job may add up.
    arrived = {
        work
        for work in ledger.work(Turn.ON_TRIAL)
        if before.get(work) is Turn.WAITING or (work not in before and work.kind is Kind.SERVING)
    }
    designs.start_over(ledger, trial, arrived, now_s)


def end_turn(ledger: Ledger, now_s: float) -> None:
    """Record that the canaries have passed on the work that they carry."""
    if ledger.work(Turn.ON_TRIAL) and ledger.work(Turn.WAITING):
        ledger.turn_started_at_s = now_s
    for case in ledger.cases:
        if case.turn is Turn.ON_TRIAL:
            case.turn = Turn.JUDGED


def without_traffic(ledger: Ledger, traffic: Traffic) -> list[str]:
    """What the step is waiting to see some traffic of."""
    gone = [
        c.work for c in ledger.cases if c.turn is not Turn.JUDGED and c.work not in traffic.shares
    ]
    return [*map(str, gone), *traffic.lacking(case.work for case in ledger.cases)]


def _is_open(case: Case, trial: Trial, now_s: float) -> bool:
    """Latency-bound work is waited for when it goes, since a failover or a restart looks so."""
    lately = now_s - case.seen_at_s <= GONE * trial.interval_s
    return case.turn is Turn.JUDGED or (lately and case.work.kind is Kind.SERVING)
