"""All that one pass decides about one ScheduledDatabase. No I/O, and no clock."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dbsched_api.database import Mode
from dbsched_api.policy import Metadata, PolicySpec, SchedulingPolicy
from dbsched_api.revision import KERNEL
from dbsched_api.schedule_status import Problem
from dbsched_api.scheduled_database import ScheduledDatabase, ScheduledDatabaseStatus
from dbsched_operator import status
from dbsched_operator.fleet import Fleet, Part, silence_s
from dbsched_operator.plan import Inputs, plan
from dbsched_operator.rollout.state import Event
from dbsched_operator.teams.admission import Terms
from dbsched_operator.teams.hosts import Host
from dbsched_operator.teams.parts import Parts, selecting


class TeamPlan(NamedTuple):
    status: ScheduledDatabaseStatus
    events: Sequence[Event]
    parts: Parts


def plan_database(
    database: ScheduledDatabase, admitting: Mapping[str, Terms], hosts: Sequence[Host], now: Fleet
) -> TeamPlan:
    """`hosts` are under the policies of `admitting`. `now` has the time and the off switches."""
    terms = _governing(database, admitting, hosts)
    bounding = [terms, *(admitting[name] for name in sorted({host.policy for host in hosts}))]
    entry, old, events = database.entry, database.status, []

    # Bounds that are tightened hold at once, and rollbackTo is no way around them.
    excesses = {
        record.name: next(
            filter(None, (each.excess(record.databases[0]) for each in bounding)), None
        )
        for record in old.records
    }
    stored = {record.name: record for record in old.records if not excesses[record.name]}
    if excess := excesses.get(old.stable_revision or KERNEL):
        events.append(Event("StableRefused", f"{old.stable_revision} is withdrawn: {excess}", True))
        old = old.model_copy(update={"stable_revision": None})
    refusal = None
    if excess := next(filter(None, (each.excess(entry) for each in bounding)), None):
        message = f"this spec is not rolled out: {excess}"
        refusal = Problem(reason="ClaimRefused", message=message)

    policy = SchedulingPolicy.model_construct(
        api_version=database.api_version,
        kind="SchedulingPolicy",
        metadata=database.metadata.model_copy(update={"uid": ""}),
        spec=PolicySpec.model_construct(
            mode=Mode.DISABLED if terms.mode is Mode.DISABLED else database.spec.mode,
            databases=(entry,),
            rollout=terms.rollout(database.spec.rollout),
        ),
        status=old,
    )
    fleet = replace(
        now,
        nodes=[host.view(_alike(admitting[host.policy], terms)) for host in hosts],
        silence_s=silence_s(terms.steps.analysis),
    )
    planned = plan(Inputs(policy, fleet, stored, None, refusal, terms.restriction))
    records = tuple(revision for _, revision in sorted(planned.revisions.items()))
    return TeamPlan(
        ScheduledDatabaseStatus(**dict(planned.status), policy=terms.policy, records=records),
        [*events, *(each for each in planned.events if not each.reason.startswith("Nodes"))],
        Parts(
            selecting(entry),
            {node: Part.of(o.spec, o.renew_before_s) for node, o in planned.orders.items()},
        ),
    )


def plan_refusal(
    metadata: Metadata, old: ScheduledDatabaseStatus, why: Problem, now_s: float
) -> TeamPlan:
    """Its revisions stay on record, so that it needs no rollout when it is taken again."""
    refused = status.describe_refused(old, metadata.generation, why, now_s)
    new = ScheduledDatabaseStatus(**dict(refused), records=old.records)
    events = [each for each in status.changes(old, new) if each.reason == why.reason]
    return TeamPlan(new, events[:1], Parts())


def _governing(
    database: ScheduledDatabase, admitting: Mapping[str, Terms], hosts: Sequence[Host]
) -> Terms:
    """Whose steps it takes, where its pods are on the nodes of several policies."""
    hosting = {host.policy for host in hosts}
    return max(
        admitting.values(),
        key=lambda terms: (
            terms.policy in hosting,
            terms.mode is Mode.ENFORCE,
            terms.policy == database.status.policy,
        ),
    )


def _alike(a: Terms, b: Terms) -> bool:
    """Whether a node under one counts as evidence under the other."""
    return a.mode is b.mode and a.steps.analysis.window_s == b.steps.analysis.window_s
