"""Says what data the canary nodes fail to report. Unknown is not healthy."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dbsched_api.schedule_status import JOB, Arm, DatabaseCounts, Window
from dbsched_operator.analysis.trial import Trial, reported_until_s

MAX_UNDECIDED = 0.5
"""A model that is set aside for more of the time than this has not been tested: `rules` has."""
_RECENT = 4
"""Windows. Any three in a row include one of each arm, and the last may be late."""
_TOLERATED = 0.1
"""The share of the canary nodes that may lack data, since a large fleet always has some."""


def gaps(trial: Trial, round_started_at_s: float, now_s: float) -> dict[str, str]:
    """By what lacks data just now, why. Only nodes that carry some work can make up for its gap."""
    if not trial.canary:
        return {"nodes": "no node is eligible for this canary step"}
    since_s = reported_until_s(now_s, trial.interval_s) - _RECENT * trial.interval_s
    overdue = since_s >= round_started_at_s
    carriers = {work: trial.traffic.carriers(work) for work in trial.traffic.shares}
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
