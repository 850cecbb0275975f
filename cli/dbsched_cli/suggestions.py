"""The lines that a policy lacks, by what the agents have seen. `doctor` and `report` print them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice

import yaml

from dbsched_api.classes import WorkClass
from dbsched_api.database import OTHER_PODS, Database, team_of
from dbsched_api.kube.client import Json
from dbsched_api.labels import APP_NAME
from dbsched_api.other_pods import is_exempt
from dbsched_api.periods import Period, Symptom
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_api.selector import Selector
from dbsched_cli.errors import listed
from dbsched_cli.starter.products import is_pooler, recognise
from dbsched_cli.starter.survey import FLEETING, as_name
from dbsched_cli.teams import MOST_NAMED, as_policy
from dbsched_cli.units import duration

BUSY_NEIGHBOUR_CORES = 0.25
FULL_NODE = 0.8
ENOUGH_OPERATIONS = 1000
ENOUGH_S = 300.0
SLO_MARGIN = 2.0
LEAST_SLO_S = 0.005
"""A statement turns slow at its SLO, and one this brief is not worth an event."""

_NAMES = (APP_NAME, "app.kubernetes.io/instance", "app")
_JOB = "batch.kubernetes.io/job-name"


@dataclass(frozen=True, slots=True)
class Suggestion:
    policy: str
    """Or a ScheduledDatabase, as NAMESPACE/NAME."""
    why: str
    lines: str
    """YAML, or nothing where no lines can be given."""

    @property
    def owner(self) -> str:
        return f"the {'ScheduledDatabase' if team_of(self.policy) else 'policy'} {self.policy}"


@dataclass(slots=True)
class Seen:
    """What is kept of any number of nodes' periods."""

    neighbours: dict[tuple[str, str], float] = field(default_factory=dict)
    """By an entry and an unmanaged pod: the most cores that the pod took while CPU was short."""
    calm: defaultdict[tuple[str, WorkClass], list[tuple[float, float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By an entry and a class without an SLO: each period's p99, operations and length."""

    def add(self, periods: Iterable[Period]) -> None:
        for period in periods:
            urgent = {kind: each for kind, each in period.classes.items() if kind.latency_bound}
            short = (
                period.symptom is Symptom.RUN_QUEUE or period.busy_cores > FULL_NODE * period.cores
            )
            for each in period.neighbours if short and urgent else ():
                if not each.database and each.usage_cores > max(
                    each.request_cores, BUSY_NEIGHBOUR_CORES
                ):
                    key = period.database, each.pod
                    self.neighbours[key] = max(self.neighbours.get(key, 0.0), each.usage_cores)
            for kind, work in urgent.items():
                if not (period.slow or work.slo_s) and work.p99_s and work.operations:
                    seen = work.p99_s, work.operations, period.duration_s
                    self.calm[period.database, kind].append(seen)


def suggest(
    policies: Sequence[SchedulingPolicy],
    seen: Seen,
    find_pod: Callable[[str], Json | None],
    home: str,
    databases: Sequence[ScheduledDatabase] = (),
) -> list[Suggestion]:
    """`find_pod` takes NAMESPACE/NAME, and gives None for a pod that has gone."""
    found: list[Suggestion] = []
    for policy in policies:
        admitted = [each.entry for each in databases if each.status.policy == policy.metadata.name]
        found += _neighbours(policy, admitted, seen, find_pod, home)
        found += (*_slos(policy, seen), *_rules(policy))
    of_teams = (
        it for each in map(as_policy, databases) for it in (*_slos(each, seen), *_rules(each))
    )
    return [*found, *islice(of_teams, MOST_NAMED)]


def _neighbours(
    policy: SchedulingPolicy,
    admitted: Sequence[Database],
    seen: Seen,
    find_pod: Callable[[str], Json | None],
    home: str,
) -> Iterator[Suggestion]:
    entries, own = [*policy.spec.databases, *admitted], policy.metadata.name
    names, selectors = {each.name for each in entries}, list[tuple[str, Selector]]()
    strangers: list[str] = []
    beside = (each for each in seen.neighbours.items() if each[0][0] in names)
    for (database, name), cores in sorted(beside, key=lambda each: -each[1])[:16]:
        namespace, _, short = name.partition("/")
        if namespace in ("kube-system", home) or (pod := find_pod(name)) is None:
            continue
        labels = pod["metadata"].get("labels", {})
        covered = [*selectors, *((each.namespace, each.pod_selector) for each in entries)]
        if is_pooler(pod) or any(at == namespace and it.matches(labels) for at, it in covered):
            continue
        why = f"{name} took {cores:.1f} CPUs beside {database} while CPU was short."
        own_namespace = any(each.namespace == namespace for each in policy.spec.databases)
        if not (recognise(pod) or is_exempt(pod) or (own_namespace and _selector(labels))):
            strangers.append(name)
        if recognise(pod):
            yield Suggestion(own, f"{why} It is a database: dbsched init writes its entry.", "")
        elif not (selector := _selector(labels)):
            yield Suggestion(own, f"{why} Give it a label, so that an entry can select it.", "")
        else:
            stem = as_name(next(iter(selector.get("matchLabels", {}).values()), short))
            free = (stem + f"-{n}" * (n > 1) for n in range(1, len(names) + 2))
            names.add(new := next(each for each in free if each not in names))
            selectors.append((namespace, Selector.model_validate(selector)))
            entry = {"name": new, "namespace": namespace, "podSelector": selector}
            lines = _yaml([entry | {"engine": "generic", "class": "background"}])
            yield Suggestion(own, f"{why} If it can wait, add to spec.databases:", lines)
    if strangers and not policy.spec.other_pods:
        why = (
            f"Or cover {listed(strangers)} and every pod to come, each of which keeps its CPU "
            "request. Add to spec:"
        )
        yield Suggestion(own, why, _yaml({OTHER_PODS: {"class": "background"}}))


def _selector(labels: dict[str, str]) -> Json:
    """One that its next pod will match too."""
    lasting = {key: value for key, value in labels.items() if not FLEETING.search(key)}
    if chosen := {key: lasting[key] for key in _NAMES if key in lasting} or lasting:
        return {"matchLabels": chosen}
    return {"matchExpressions": [{"key": _JOB, "operator": "Exists"}]} if _JOB in labels else {}


def _slos(policy: SchedulingPolicy, seen: Seen) -> Iterator[Suggestion]:
    for entry in policy.spec.databases:
        for kind in (each for each in WorkClass if each not in entry.slo.p99_s()):
            calm = sorted(seen.calm.get((entry.name, kind), ()))
            operations, length_s = (sum(each[i] for each in calm) for i in (1, 2))
            if operations < ENOUGH_OPERATIONS or length_s < ENOUGH_S:
                continue
            counts = accumulate(each[1] for each in calm)
            p99_s = next(
                p99_s for (p99_s, *_), n in zip(calm, counts, strict=True) if n >= operations / 2
            )
            goals = {**entry.slo.wire(), kind.value: {"p99": _round_up(SLO_MARGIN * p99_s)}}
            where = "its spec" if entry.team else "that entry"
            why = f"The usual {kind} p99 of {entry.name} is {duration(p99_s)}. Give {where}:"
            yield Suggestion(policy.metadata.full_name, why, _yaml({"slo": goals}))


def _round_up(seconds: float) -> str:
    wanted_ms = 1000 * max(seconds, LEAST_SLO_S)
    power = 10 ** math.floor(math.log10(wanted_ms))
    return f"{next(power * each for each in (1, 2, 5, 10) if power * each >= wanted_ms)}ms"


def _rules(policy: SchedulingPolicy) -> Iterator[Suggestion]:
    warnings = [each for each in policy.status.warnings if each.reason == "RuleUnmatched"]
    for entry in policy.spec.databases:
        own = [each.message for each in warnings if each.database == entry.name]
        unused = [
            r.wire()
            for i, r in enumerate(entry.rules)
            if any(m.startswith(f"rules[{i}]") for m in own)
        ]
        if unused:
            why = f"These rules of {entry.name} have matched nothing. Correct or remove them:"
            yield Suggestion(policy.metadata.full_name, why, _yaml(unused))


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=None, width=200).rstrip()
