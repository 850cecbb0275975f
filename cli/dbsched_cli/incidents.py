"""Finds the incidents among a pod's periods, and names the cause of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeVar

from dbsched_api.classes import WorkClass
from dbsched_api.database import OTHER_PODS, team_of
from dbsched_api.gateway import OTHER_NAMESPACES
from dbsched_api.live import Who
from dbsched_api.periods import Period, ShapeUse, Split, Symptom
from dbsched_cli.units import count, duration, percent

K = TypeVar("K", bound=Hashable)

JOINED_WITHIN_S = 12.0
"""Slow periods of one class that are this close are one incident, if their cause is the same."""
BLIP_S = 7.0
"""A period this short, at the edge of another incident, belongs to it."""
USUAL_WEIGHT = 0.8
"""How much of the CPU that a rival had before the incident is held in its favour."""
OUTSIDE_PODS = ""
_ASK_THE_OWNER = (
    "The policy's owner can see which pods they were, and have them give way with otherPods. "
    "A higher CPU request of its own helps too."
)


class Cause(StrEnum):
    NEIGHBOUR = "Neighbour"
    NODE = "NodePrograms"
    SLOW_STATEMENTS = "SlowStatements"
    OVERLOAD = "Overload"
    LOCK = "LockHolder"
    THROTTLING = "Throttling"
    BAD_PLAN = "BadPlan"
    OWN_CPU = "OwnCpu"
    NOT_CPU = "NotCpu"


@dataclass(frozen=True, slots=True)
class Incident:
    pod: str
    database: str
    work_class: WorkClass
    start_s: float
    duration_s: float
    p99_s: float | None
    slo_s: float | None
    late: int | None
    cause: Cause
    sentence: str
    evidence: list[str]
    cure: str


class _Finding(NamedTuple):
    cause: Cause
    sentence: str
    cure: str


class _Span:
    """Slow periods that follow one another, and the last calm one before them."""

    def __init__(self, first: Period, before: Period | None) -> None:
        assert first.slow
        self.periods, self.before, self.work_class = [first], before, first.slow

    @property
    def length_s(self) -> float:
        return sum(each.duration_s for each in self.periods)

    @property
    def symptom(self) -> Symptom | None:
        return _most(self.mean(lambda each: [(each.symptom, 1.0)]))

    @property
    def time(self) -> Split:
        seen = [each.classes[self.work_class] for each in self.periods]
        splits = [each.late_time or each.time for each in seen]
        return Split(**{name: sum(getattr(s, name) for s in splits) for name in Split.model_fields})

    @property
    def shapes(self) -> list[ShapeUse]:
        merged: dict[str, ShapeUse] = {}
        for shape in (each for period in self.periods for each in period.shapes):
            key = name_of(shape.who)
            merged[key] = merged[key].plus(shape) if key in merged else shape
        return list(merged.values())

    def mean(self, of: Callable[[Period], Iterable[tuple[K, float]]]) -> dict[K, float]:
        means, length_s = defaultdict[K, float](float), self.length_s or 1.0
        for period in self.periods:
            for key, value in of(period):
                means[key] += value * period.duration_s / length_s
        return means


def find_incidents(periods: Iterable[Period]) -> list[Incident]:
    """Of any pods, oldest first."""
    by_pod = defaultdict(list)
    for period in periods:
        by_pod[period.pod].append(period)
    found = (_incident(span) for own in by_pod.values() for span in _spans(own))
    return sorted(found, key=lambda each: each.start_s)


def severity(incident: Incident) -> float:
    """Few operations end during a stall, so a count of the late ones would understate it."""
    return incident.duration_s * (incident.p99_s or 1.0)


def name_of(who: Who) -> str:
    parts = {"user": who.user, "application": who.application, "shape": who.shape, **who.tags}
    return ", ".join(f"{key} {value}" for key, value in parts.items() if value)


def _spans(periods: Sequence[Period]) -> Iterator[_Span]:
    span, calm = None, None
    for period in sorted(periods, key=lambda each: each.start):
        if period.slow is None:
            # The few seconds before an incident may already hold its beginning.
            calm = period if calm is None or period.duration_s > BLIP_S else calm
        elif span and _continues(span, period):
            span.periods.append(period)
        else:
            yield from filter(None, [span])
            span = _Span(period, calm)
    yield from filter(None, [span])


def _continues(span: _Span, period: Period) -> bool:
    last = span.periods[-1]
    alike = (period.slow, period.watched, period.enforced) == (
        last.slow,
        last.watched,
        last.enforced,
    )
    if not alike or period.start_s - last.end_s > JOINED_WITHIN_S:
        return False
    return period.symptom is last.symptom or min(period.duration_s, span.length_s) < BLIP_S


def _incident(span: _Span) -> Incident:
    first, seen = span.periods[0], [each.classes[span.work_class] for each in span.periods]
    late = [each.late for each in seen if each.late is not None]
    cause, sentence, cure = _diagnose(span)
    return Incident(
        pod=first.pod,
        database=first.database,
        work_class=span.work_class,
        start_s=first.start_s,
        duration_s=round(span.periods[-1].end_s - first.start_s, 1),
        p99_s=max(filter(None, (each.p99_s for each in seen)), default=None),
        slo_s=seen[-1].slo_s,
        late=round(sum(late)) if late else None,
        cause=cause,
        sentence=sentence,
        evidence=list(_evidence(span)),
        cure=cure,
    )


def _diagnose(span: _Span) -> _Finding:
    if span.symptom is Symptom.LOCK:
        return _lock(span)
    if span.symptom is Symptom.OTHER:
        return _not_cpu(span)
    if finding := _bad_plan(span):
        return finding
    if span.symptom is Symptom.THROTTLED:
        return _throttling(span)
    return _own_cpu(span) if span.symptom is Symptom.CPU else _rival(span)


def _lock(span: _Span) -> _Finding:
    holders = [each for period in span.periods for each in period.holders]
    if not holders:
        return _Finding(
            Cause.LOCK,
            "Its transactions waited for each other's locks, and no one session held them long.",
            "Look for a row, a page or a table that too many of them need at once.",
        )
    weights = Counter[str]()
    for each in holders:
        weights[name_of(each.who)] += round(each.held_s * each.waiters)
    own = [each for each in holders if name_of(each.who) == weights.most_common(1)[0][0]]
    last, waiters = own[-1], max(each.waiters for each in own)
    who = ", ".join(filter(None, (f"pid {last.pid}" if last.pid else "", name_of(last.who))))
    state = "sat idle in a transaction with" if last.idle else "held"
    cure = "Have the application commit sooner, or set a timeout on idle transactions."
    return _Finding(
        Cause.LOCK,
        f"A session ({who}) {state} a lock for about {duration(sum(h.held_s for h in own))}, "
        f"with up to {count(waiters, 'session')} behind it.",
        cure if last.idle else "Commit before the slow statement, or take the lock after it.",
    )


def _not_cpu(span: _Span) -> _Finding:
    event = _most(span.mean(lambda each: ((k, s / each.duration_s) for k, s in each.waits.items())))
    waited = f"in {event}" if event else "for a disk, a commit, a replica or the client"
    return _Finding(
        Cause.NOT_CPU,
        f"CPU was not the cause: its operations were asleep, waiting {waited}.",
        "No scheduler can shorten that. Look at storage, replication and the application.",
    )


def _bad_plan(span: _Span) -> _Finding | None:
    regressed = [each for each in span.shapes if each.regressed_from_s and each.runs]
    shape = max(regressed, key=lambda each: each.cpu_s, default=None)
    if shape is None or shape.cpu_s < sum(each.cpu_s for each in span.shapes) / 2:
        return None
    return _Finding(
        Cause.BAD_PLAN,
        f"A statement ({name_of(shape.who)}) that took {duration(shape.regressed_from_s)} of CPU "
        f"now took {duration(shape.cpu_s / shape.runs)}, as after a change of plan.",
        "Run EXPLAIN on it, and look for a dropped index or stale statistics.",
    )


def _throttling(span: _Span) -> _Finding:
    share = span.mean(lambda each: [(None, each.throttled_share)])[None]
    limit = min(filter(None, (each.limit_cores for each in span.periods)), default=None)
    of = f" of {limit:g} cores" if limit else ""
    return _Finding(
        Cause.THROTTLING,
        f"Its CPU limit{of} throttled it in {percent(share)} of its periods.",
        "Raise or remove the limit, or let dbsched raise it with raiseLimit.",
    )


def _own_cpu(span: _Span) -> _Finding:
    shape = max(span.shapes, key=lambda each: each.late_s, default=None)
    which = f", most of all one statement ({name_of(shape.who)})" if shape and shape.late else ""
    return _Finding(
        Cause.OWN_CPU,
        f"Its operations needed more CPU time than the SLO allows{which}.",
        "Tune them, give them a class of their own with a rule, or loosen the SLO.",
    )


def _rival(span: _Span) -> _Finding:
    """Whoever had most CPU, and above all most more than before."""

    def uses(period: Period) -> Iterator[tuple[str | WorkClass, float]]:
        yield from ((each.pod, each.usage_cores) for each in period.neighbours)
        yield from ((kind, each.usage_cores) for kind, each in period.classes.items())
        yield OUTSIDE_PODS, period.busy_cores - period.pods_cores

    now, before = span.mean(uses), dict(uses(span.before)) if span.before else {}
    rise = {key: cores - USUAL_WEIGHT * before.get(key, 0.0) for key, cores in now.items()}
    pods = {key: each for key, each in rise.items() if key and not isinstance(key, WorkClass)}
    # Several replicas of one neighbour are one cause together.
    rise |= {key: sum(max(each, 0.0) for each in pods.values()) for key in [_most(pods)] if key}
    rival, last = _most(rise), span.periods[-1]
    used = f"{now[rival or OUTSIDE_PODS]:.1f} of the node's {last.cores:g} CPUs"
    if not rival:
        return _Finding(
            Cause.NODE,
            f"It waited for CPU while programs outside any pod used {used}.",
            "Find them on the node, and bound them with the kubelet's systemReserved.",
        )
    if isinstance(rival, WorkClass):
        return _own_work(span, rival, used)
    if rival == OTHER_NAMESPACES:
        return _Finding(
            Cause.NEIGHBOUR,
            f"It waited for CPU while pods of other namespaces used {used}.",
            _enforce(
                last,
                _ASK_THE_OWNER,
                f"Under Enforce, less urgent pods that dbsched manages "
                f"yield to it. {_ASK_THE_OWNER}",
            ),
        )
    entries = {each.pod: each.database for period in span.periods for each in period.neighbours}
    if (entry := entries[rival]) is None:
        namespace = rival.partition("/")[0]
        cure = f"Add an entry for that pod in {namespace}"
        if namespace == team_of(last.database):
            cure = "Give that pod a ScheduledDatabase"
        cure += ", with engine: generic and class: background."
        if namespace != team_of(last.database):
            cure += " dbsched doctor prints it."
        if namespace not in (last.pod.partition("/")[0], "kube-system"):
            cure += " Or give the policy otherPods, which covers every such pod, now or later."
        sentence = f"It waited for CPU while the pod {rival}, which no entry selects, used {used}."
        return _Finding(Cause.NEIGHBOUR, sentence, cure)
    if entry == OTHER_PODS:
        return _Finding(
            Cause.NEIGHBOUR,
            f"It waited for CPU while the pod {rival}, which is under otherPods, used {used}.",
            _enforce(last, "Other pods keep their CPU requests, so raise this pod's, or move one."),
        )
    kind = "ScheduledDatabase" if team_of(entry) else "entry"
    return _Finding(
        Cause.NEIGHBOUR,
        f"It waited for CPU while the pod {rival}, of the {kind} {entry}, used {used}.",
        _enforce(last, f"Give {entry} a less urgent class or a lower floor, or move it."),
    )


def _own_work(span: _Span, rival: WorkClass, used: str) -> _Finding:
    last = span.periods[-1]
    if rival.rank <= span.work_class.rank:
        work = f"its own {rival} work" if last.watched else "its own work"
        return _Finding(
            Cause.OVERLOAD,
            f"It waited for CPU while {work} used {used}.",
            "It needs more CPU, or less load." if last.watched else _enforce(last, ""),
        )
    own = (each for each in span.shapes if each.work_class.rank > span.work_class.rank)
    shape = max(own, key=lambda each: each.cpu_s, default=None)
    where = " in the same pool" if shape and shape.pooled else ""
    which = f", most of all one statement{where} ({name_of(shape.who)})" if shape else ""
    return _Finding(
        Cause.SLOW_STATEMENTS,
        f"It waited for CPU while its own {rival} work used {used}{which}.",
        _enforce(last, "Run fewer of them at once, or send them to a replica."),
    )


def _enforce(period: Period, otherwise: str, then: str = "Under Enforce that work yields.") -> str:
    team = team_of(period.database)
    if not period.watched:
        who = "Its administrator ends" if team else "End"
        return f"dbsched was stopped. {who} that with dbsched stop --clear."
    if period.kernels_turn:
        return "The kernel alone had its turn, for a first rollout's canary or for measureGain."
    subject = "Its ScheduledDatabase" if team else "It"
    return otherwise if period.enforced else f"{subject} was not enforced. {then}"


def _evidence(span: _Span) -> Iterator[str]:
    time, first = span.time, span.periods[0]
    parts = {
        "on a CPU": time.cpu_s,
        "waiting for a CPU": time.run_queue_s,
        "throttled": time.throttled_s,
        "waiting for locks": time.lock_s,
        "in I/O and other waits": time.other_s,
    }
    shares = {words: seconds / (time.total_s or 1.0) for words, seconds in parts.items()}
    ordered = sorted(shares.items(), key=lambda each: -each[1])
    whose = "late operations" if first.classes[span.work_class].late_time else "threads"
    if told := [f"{percent(share)} {words}" for words, share in ordered if share >= 0.02]:
        yield f"Its {whose} spent {', '.join(told)}."
    busy = span.mean(lambda each: [(None, each.busy_cores / (each.cores or 1.0))])[None]
    pods = span.mean(lambda each: ((n.pod, n.usage_cores) for n in each.neighbours))
    busiest = [pod for pod in sorted(pods, key=lambda p: -pods[p])[:3] if pods[pod] >= 0.05]
    others = ", ".join(f"{pod} {pods[pod]:.1f}" for pod in busiest)
    yield f"The node was {percent(busy)} busy" + (
        f"; other pods' cores: {others}." if others else "."
    )
    if not first.watched:
        yield "dbsched was stopped, so this is only what the kernel shows."


def _most(amounts: dict[K, float]) -> K | None:
    return max(amounts, key=amounts.__getitem__, default=None)
