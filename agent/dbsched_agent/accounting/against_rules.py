"""What a model's decision holds that `rules` would not have, on the same signals.

Both allocations go through the same constraints, so what the promises force is never put down to
the model. Only some of a shadow's ticks and a person's request pay for this.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from dbsched_agent.result import RevisionResult
from dbsched_api.classes import CLASSES
from dbsched_api.database import team_of
from dbsched_control.allocation import Allocation
from dbsched_control.compile.quotas import divide_cap
from dbsched_control.constraints.budgets import grant_budgets, pod_shares
from dbsched_control.constraints.caps import grant_caps
from dbsched_control.constraints.priorities import PriorityConstraints
from dbsched_control.constraints.weights import grant_weights
from dbsched_control.ordering import Order, Ranking, cpu_left_s
from dbsched_control.plan import ATTRIBUTES, PriorityLevel, StandingOrder
from dbsched_control.policies.rules import Rules
from dbsched_control.signals.groups import Group
from dbsched_control.snapshot import Statement

MATERIAL = 1.25
"""The least ratio between two weights or caps that is worth telling."""
MOST_NAMED = 3


class Difference(NamedTuple):
    uid: str
    kind: Literal["weight", "cap", "priority", "order"]
    sentence: str


def differences(decided: RevisionResult) -> Iterator[Difference]:
    """Of a decision that is `by_model`."""
    signals = decided.signals
    rules = Rules().allocate(signals)
    shares = pod_shares(signals, grant_budgets(signals, rules.budgets)[0], rules.shares)
    yield from _weights(decided, shares)
    yield from _caps(decided, grant_caps(signals, rules.caps, shares))
    yield from _lifts(decided, rules)
    for row, ranking in rules.rankings.items():
        if (group := signals.stats.groups[row]).pod.may_change:
            yield from _order(decided, group, ranking)


def _apart(one: float, other: float) -> bool:
    return one != other and max(one, other) >= MATERIAL * min(one, other)


def _weights(decided: RevisionResult, shares: Mapping[str, float]) -> Iterator[Difference]:
    snapshot, dues, decision = decided.signals.snapshot, decided.signals.dues, decided.decision
    ours, theirs = (grant_weights(snapshot, each, dues) for each in (decision.pod_shares, shares))
    for pod in (pod for pod in snapshot.pods if pod.uid in ours):
        # A planned weight can lag behind the granted one, which is not the model's doing.
        planned, other = decision.plan.weights.get(pod.uid), theirs[pod.uid]
        weight = planned.value if planned else pod.baseline_weight
        if _apart(ours[pod.uid], other) and _apart(weight, other):
            sentence = (
                f"The model gives it a CPU weight of {weight:.0f}, where rules would give {other}: "
                f"{'more' if weight > other else 'less'} of the CPU when pods compete."
            )
            yield Difference(pod.uid, "weight", sentence)


def _caps(decided: RevisionResult, cap_cores: Mapping[str, float]) -> Iterator[Difference]:
    for uid, rival in decided.signals.rivals.items():
        cap = decided.decision.caps.get(uid)
        quotas = divide_cap(cap_cores[uid], rival.groups.values()) if uid in cap_cores else {}
        caps = [sum(each.values()) or math.inf for each in (cap.quotas if cap else {}, quotas)]
        if _apart(*caps):
            ours, theirs = (f"a cap of {c:.3g} CPU" if c < math.inf else "no cap" for c in caps)
            # The pod's owner reads this, and is not told the names of another owner's.
            pod = next(iter(rival.groups.values())).pod
            own = not pod.other and team_of(rival.victim) == pod.team
            victim = rival.victim if own else "a database"
            sentence = (
                f"With the SLO of {victim} at risk, the model gives it {ours}, "
                f"where rules would give it {theirs}."
            )
            yield Difference(uid, "cap", sentence)


def _lifts(decided: RevisionResult, rules: Allocation) -> Iterator[Difference]:
    signals, wanted = decided.signals, decided.allocation
    snapshot, stats = signals.snapshot, signals.stats
    # Placing every thread twice is the dear part, and a lift counts only near an SLO.
    lifted = (snapshot.tasks.usage_cores > 0) & (wanted.lifts.of(snapshot.tasks.tid) > 0)
    groups = (stats.groups[row] for row in set(stats.task_group[lifted].tolist()))
    if not any(group.shares_weight and group.slo_s for group in groups):
        return
    ours, theirs = (PriorityConstraints()(snapshot, signals, a).tasks for a in (wanted, rules))
    rows = lifted & (ours.level != theirs.level) & ~(ours.ordered | theirs.ordered)
    columns = (each[rows].tolist() for each in (stats.task_group, ours.level, theirs.level))
    for (row, level, other), count in Counter(zip(*columns, strict=True)).items():
        group = stats.groups[row]
        yield _priority(group, f"{count} of its {CLASSES[group.rank]} threads", level, other)


def _priority(group: Group, what: str, level: int, other: int) -> Difference:
    def named(level: int) -> str:
        policy, nice, _ = ATTRIBUTES[PriorityLevel(level)]
        return "idle priority" if policy == "idle" else f"nice {nice}"

    sentence = (
        f"The model runs {what} at {named(level)}, where rules would use {named(other)}: "
        f"they yield {'less' if level > other else 'more'} to more urgent work."
    )
    return Difference(group.pod.uid, "priority", sentence)


def _order(decided: RevisionResult, group: Group, ranking: Ranking) -> Iterator[Difference]:
    """`ranking` is that of `rules`."""
    standing = decided.decision.plan.standing.get(group.container.id)
    if not (standing and group.pod.statements):
        return
    uid, work_class = group.pod.uid, CLASSES[group.rank]
    running = {
        t: each for t, each in group.pod.statements.running.items() if each.rank == group.rank
    }
    if (ours := standing.orders.get(group.rank)) is None:
        if len(running) > len(group.container.cpus):
            sentence = (
                f"The model lets its {len(running)} {work_class} statements share the CPU evenly, "
                "where rules would run the oldest that can still be on time first."
            )
            yield Difference(uid, "order", sentence)
        return
    theirs = ours._replace(ranking=ranking)
    first, other = _first(ours, running), _first(theirs, running)
    if first - other and other - first:
        sentence = (
            f"Of {len(running)} {work_class} statements, the model puts first "
            f"{_sessions(decided, uid, first - other, running)}. Rules, which takes the oldest "
            f"that can still be on time, would put first "
            f"{_sessions(decided, uid, other - first, running)}."
        )
        yield Difference(uid, "order", sentence)
    if ours.yields and ours.ranking.lift != ranking.lift:
        levels = [_top_level(standing, group.rank, order, running) for order in (ours, theirs)]
        if levels[0] != levels[1]:
            yield _priority(group, f"the first of its {work_class} statements", *levels)


def _first(order: Order, running: Mapping[int, Statement]) -> set[int]:
    places = order.places(running)
    return {tid for tid in running if places[tid].lift == order.ranking.lift}


def _top_level(
    standing: StandingOrder, rank: int, order: Order, running: Mapping[int, Statement]
) -> int:
    settings = standing._replace(orders={rank: order}).arrange(running).values()
    return max((each.level if each else 0 for each in settings), default=0)


def _sessions(
    decided: RevisionResult, uid: str, tids: set[int], running: Mapping[int, Statement]
) -> str:
    threads = report.threads if (report := decided.reports.get(uid)) else {}

    def named(tid: int) -> str:
        statement = running[tid]
        who = f"pid {threads[tid].ns_tid}" if tid in threads else f"host thread {tid}"
        left = f"about {cpu_left_s(statement):.2g} s of CPU to go"
        size = "of a new shape" if math.isnan(statement.expected_s) else left
        return f"{who} ({statement.age_s:.1f} s old, {size})"

    more = f" and {len(tids) - MOST_NAMED} more" * (len(tids) > MOST_NAMED)
    return ", ".join(map(named, sorted(tids)[:MOST_NAMED])) + more
