"""Reads teams' ScheduledDatabases, and tells whether a command is about them or about policies."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dbsched_api import labels
from dbsched_api.kube.client import DATABASES, Json, databases_in
from dbsched_api.policy import PolicySpec, SchedulingPolicy
from dbsched_api.policy_status import Condition, Phase
from dbsched_api.rollout import Rollout
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_cli import installation
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure, listed, unknown
from dbsched_cli.units import count

MOST_NAMED = 20
"""Of those in trouble, to an administrator."""

_BAD_WHEN = {"Ready": "False", "Degraded": "True", "Conflict": "True", "Stopped": "True"}


class Trouble(NamedTuple):
    database: str
    reason: str
    message: str


class Listing(NamedTuple):
    databases: Sequence[ScheduledDatabase] = ()
    unreadable: Sequence[Trouble] = ()
    """One team's bad spec must not hide the others."""


class Summary(NamedTuple):
    """It does not grow with the number of teams."""

    databases: int
    namespaces: int
    phases: dict[str, int]
    troubled: int
    examples: list[Trouble]

    @property
    def sentence(self) -> str:
        phases = ", ".join(f"{number} {phase}" for phase, number in self.phases.items())
        whole = count(self.databases, "ScheduledDatabase")
        return f"{whole} in {count(self.namespaces, 'namespace')}{': ' * bool(phases)}{phases}"


def namespace_meant(cluster: Cluster, name: str | None, namespace: str | None) -> str | None:
    """None for policies. Someone who may not see those means the namespace of their context."""
    if named := (name or "").rpartition("/")[0] or namespace:
        return named
    return None if may_see_policies(cluster) else cluster.namespace


def may_see_policies(cluster: Cluster) -> bool:
    return cluster.may("list", labels.POLICIES, group=labels.GROUP)


def may_only_claim(cluster: Cluster, namespaces: Iterable[str | None]) -> bool:
    """Whether the caller may create ScheduledDatabases in each of these, and no policy."""
    return not cluster.may("create", labels.POLICIES, group=labels.GROUP) and all(
        each and cluster.may("create", labels.DATABASES, each, labels.GROUP) for each in namespaces
    )


def read(cluster: Cluster, namespace: str) -> Listing:
    return _listing(_records(cluster, namespace))


def _listing(records: Iterable[Json]) -> Listing:
    databases, unreadable = [], []
    for each in records:
        name = "{namespace}/{name}".format_map(each["metadata"])
        each.get("status", {}).pop("records", None)
        try:
            databases.append(installation.parse(ScheduledDatabase, each, name))
        except Failure as failure:
            unreadable.append(Trouble(name, "InvalidSpec", str(failure)))
    return Listing(databases, unreadable)


def _records(cluster: Cluster, namespace: str) -> Iterator[Json]:
    try:
        yield from installation.raw_resources(cluster, databases_in(segment(namespace)))
    except Refused as error:
        if error.status != 403:
            raise
        cure = f"A team needs the role view in its namespace, or edit to steer. If {namespace} is"
        raise Refused(403, f"{error}\n{cure} not yours, give yours with -n.") from None


def one(cluster: Cluster, namespace: str, name: str | None) -> ScheduledDatabase:
    """The one of this name, or the only one."""
    found, name = read(cluster, namespace), name and name.rpartition("/")[2]
    for each in found.unreadable:
        if each.database == f"{namespace}/{name}" or not (name or found.databases):
            raise Failure(f"{each.database}: {each.message}")
    known = {each.metadata.name: each for each in found.databases}
    if not known:
        raise Failure(none_in(namespace))
    if name is None and len(known) + len(found.unreadable) > 1:
        raise Failure(f"{namespace} has several ScheduledDatabases, so name one: {listed(known)}")
    if name is not None and name not in known:
        raise unknown("ScheduledDatabase", name, known)
    return known[name or next(iter(known))]


def none_in(namespace: str) -> str:
    return f"{namespace} has no ScheduledDatabase; dbsched init --team -n {namespace} writes one"


def admitted_by(cluster: Cluster, policies: Iterable[SchedulingPolicy]) -> Listing | None:
    """All of them, or None if no policy admits teams. They come from the API server's cache,
    which spares etcd a fleet's records but may lag it, so they are only for showing."""
    if not any(each.spec.teams for each in policies):
        return None
    return _listing(installation.raw_resources(cluster, DATABASES, resourceVersion="0"))


def as_policy(
    database: ScheduledDatabase, admitting: SchedulingPolicy | None = None
) -> SchedulingPolicy:
    """A policy of one entry, whose metadata has a namespace. Its steps and model are not known."""
    rollout = Rollout.model_construct(**dict(database.spec.rollout))
    own = {"mode": database.spec.mode, "databases": (database.entry,), "rollout": rollout}
    gain = admitting.spec.measure_gain if admitting else None
    spec = PolicySpec.model_construct(measure_gain=gain).model_copy(update=own)
    return SchedulingPolicy.model_construct(
        api_version=database.api_version,
        kind="SchedulingPolicy",
        metadata=database.metadata,
        spec=spec,
        status=database.status,
    )


def is_bad(condition: Condition) -> bool:
    return _BAD_WHEN.get(condition.type) == condition.status and condition.reason != "Updating"


def summarise(found: Listing) -> Summary:
    troubles = [*found.unreadable, *filter(None, map(_trouble, found.databases))]
    names = [each.metadata.full_name for each in found.databases]
    names += (each.database for each in found.unreadable)
    phases = Counter(str(each.status.phase or "Unknown") for each in found.databases)
    phases += {"Unreadable": len(found.unreadable)}
    # Namespaces take turns, so that one team's many faults leave room for the others'.
    so_far, turn = Counter[str](), {}
    for each in troubles:
        so_far[namespace := each.database.partition("/")[0]] += 1
        turn[each] = so_far[namespace]
    return Summary(
        databases=len(names),
        namespaces=len({name.partition("/")[0] for name in names}),
        phases=dict(phases.most_common()),
        troubled=len(troubles),
        examples=sorted(sorted(troubles, key=turn.__getitem__)[:MOST_NAMED]),
    )


def _trouble(database: ScheduledDatabase) -> Trouble | None:
    name, status = database.metadata.full_name, database.status
    if status.phase is Phase.ROLLED_BACK:
        return Trouble(name, "RolledBack", status.message)
    bad = sorted(filter(is_bad, status.conditions), key=lambda each: each.type == "Ready")
    return Trouble(name, bad[0].reason, bad[0].message) if bad else None
