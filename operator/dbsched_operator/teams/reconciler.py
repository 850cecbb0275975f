"""Plans the ScheduledDatabases that have news, a few in each pass, and remembers their parts."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from heapq import nsmallest
from http import HTTPStatus
from math import inf
from typing import NamedTuple

from dbsched_api.kube.client import ApiError
from dbsched_api.schedule_status import Problem
from dbsched_api.scheduled_database import (
    MAX_PER_NAMESPACE,
    ScheduledDatabase,
    ScheduledDatabaseStatus,
)
from dbsched_operator.fleet import Fleet, Node, NodeTeams, silence_s
from dbsched_operator.kube.resources import Databases, Stored
from dbsched_operator.teams.admission import Admission, Terms
from dbsched_operator.teams.hosts import Host, HostFinder
from dbsched_operator.teams.parts import Composer, Parts
from dbsched_operator.teams.plan import TeamPlan, plan_database, plan_refusal

log = logging.getLogger(__name__)


class Cause(Enum):
    EDIT = auto()
    NEWS = auto()
    FIGURES = auto()
    """Only what its shadow has counted, which moves with every report."""


PLANS_A_PASS = {Cause.EDIT: 10, Cause.NEWS: 40, Cause.FIGURES: 5}
"""Each cause has its own queue, so that a rollback waits for no news of the whole cluster. Those
that have waited longest go first, so however often one changes, it takes one place."""
NOT_ADMITTED = Problem(
    reason="NotAdmitted",
    message="no SchedulingPolicy admits this namespace: ask a policy's owner to set "
    "teams.namespaceSelector, or to label the namespace",
)
TOO_MANY = Problem(
    reason="TooMany",
    message=f"the namespace has {MAX_PER_NAMESPACE} older ScheduledDatabases, which is the limit",
)

StoredDatabase = Stored[ScheduledDatabase, ScheduledDatabaseStatus]


@dataclass(slots=True)
class _Memo:
    parts: Parts | None = None
    version: str = ""
    news: object = None
    figures: object = None
    planned_s: float = -inf
    due_s: float = -inf
    """When time alone calls for another plan."""


class _Case(NamedTuple):
    stored: StoredDatabase
    memo: _Memo
    admitting: Mapping[str, Terms]
    hosts: Sequence[Host]
    surplus: bool
    news: object

    @property
    def figures(self) -> object:
        return [host.own.shadow for host in self.hosts]


class TeamsReconciler:
    def __init__(self, databases: Databases, writers: Executor) -> None:
        self._databases, self._writers = databases, writers
        self._memos: dict[str, dict[str, _Memo]] | None = None
        """By namespace, and then by entry. None until the ScheduledDatabases have been read."""
        self._hosts, self._composers = HostFinder(), dict[str, Composer]()

    def orders(
        self, admission: Admission, governed: Mapping[str, Sequence[Node]]
    ) -> dict[str, NodeTeams]:
        """By node, from the plans that are on record. The policy's mode waits for none of them."""
        self._composers = {
            name: self._composers.get(name) or Composer() for name in admission.terms
        }
        orders: dict[str, NodeTeams] = {}
        for policy, terms in admission.terms.items():
            nodes = governed[policy]
            if self._memos is None:
                orders |= {
                    n.name: NodeTeams(terms.mode, n.teams.parts if n.teams else {}) for n in nodes
                }
                continue
            offers = {
                namespace: {name: memo.parts for name, memo in memos.items()}
                for namespace, memos in self._memos.items()
                if policy in admission.admitting(namespace)
            }
            orders |= self._composers[policy].compose(nodes, terms.mode, offers)
        return orders

    def reconcile(
        self, admission: Admission, governed: Mapping[str, Sequence[Node]], now: Fleet
    ) -> None:
        waiting = defaultdict[Cause | None, list[_Case]](list)
        for case in self._cases(admission, self._hosts.find(governed), now):
            waiting[_cause(case, now.now_s)].append(case)
        due = [
            case
            for cause, places in PLANS_A_PASS.items()
            for case in nsmallest(places, waiting[cause], key=lambda case: case.memo.planned_s)
        ]
        list(self._writers.map(partial(self._carry_out, now), due))

    def _cases(
        self, admission: Admission, hosts: Mapping[str, list[Host]], now: Fleet
    ) -> Iterator[_Case]:
        by_namespace = defaultdict[str, list[StoredDatabase]](list)
        for stored in self._databases.all():
            by_namespace[stored.metadata.namespace].append(stored)
        before, self._memos = self._memos or {}, {}
        for namespace, members in by_namespace.items():
            admitting, memos = admission.admitting(namespace), before.get(namespace, {})
            quiet_s = {name: silence_s(terms.steps.analysis) for name, terms in admitting.items()}
            self._memos[namespace] = {}
            members.sort(key=lambda stored: stored.metadata.creation_timestamp)
            for place, stored in enumerate(members):
                name, surplus = stored.metadata.full_name, place >= MAX_PER_NAMESPACE
                memo = self._memos[namespace][name] = memos.get(name) or _Memo()
                own = [host for host in hosts.get(name, ()) if host.policy in admitting]
                heard = [
                    (host.news, now.now_s - host.heard_s > quiet_s[host.policy]) for host in own
                ]
                news = admitting, heard, surplus, now.off_switches and now.stopped([name])
                yield _Case(stored, memo, admitting, own, surplus, news)

    def _carry_out(self, now: Fleet, case: _Case) -> None:
        """Its parts change only once the status that they follow from is on record."""
        stored, memo = case.stored, case.memo
        memo.planned_s = now.now_s
        try:
            planned = _plan(case, now)
            memo.version = self._databases.publish(
                stored, planned.status, planned.events, now.now_s
            )
        except Exception as error:
            if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                about = {"database": stored.metadata.full_name, "cause": str(error)}
                log.error(
                    "cannot record a plan", extra=about, exc_info=not isinstance(error, ApiError)
                )
            return
        memo.parts, memo.news, memo.due_s = planned.parts, case.news, inf
        memo.figures = case.figures
        if planned.status.policy and planned.status.progress and case.hosts:
            window_s = case.admitting[planned.status.policy].steps.analysis.window_s
            memo.due_s = now.now_s + window_s / 2


def _cause(case: _Case, now_s: float) -> Cause | None:
    stored, memo = case.stored, case.memo
    if stored.status.observed_generation not in (None, stored.metadata.generation):
        return Cause.EDIT
    if (stored.version, case.news) != (memo.version, memo.news) or now_s >= memo.due_s:
        return Cause.NEWS
    return Cause.FIGURES if case.figures != memo.figures else None


def _plan(case: _Case, now: Fleet) -> TeamPlan:
    stored = case.stored
    if not isinstance(database := stored.resource, ScheduledDatabase):
        message = f"this release cannot use the spec, so it runs nowhere: {str(database)[:1000]}"
        why = Problem(reason="InvalidSpec", message=message)
    elif case.admitting and not case.surplus:
        return plan_database(database, case.admitting, case.hosts, now)
    else:
        why = TOO_MANY if case.admitting else NOT_ADMITTED
    return plan_refusal(stored.metadata, stored.status, why, now.now_s)
