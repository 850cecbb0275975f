"""One pass over the cluster: the agents, each policy, the nodes' schedules, and then the teams."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbsched_api.kube.client import ApiError, Client
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.schedule_status import Problem
from dbsched_operator import schedules
from dbsched_operator.fleet import Fleet, share_out, silence_s
from dbsched_operator.kube import resources
from dbsched_operator.kube.agents import Agents
from dbsched_operator.kube.cluster import Cluster
from dbsched_operator.kube.informer import Informer
from dbsched_operator.kube.skew import find_skew
from dbsched_operator.policy_reconciler import PolicyReconciler
from dbsched_operator.settings import Settings
from dbsched_operator.teams.admission import Admission
from dbsched_operator.teams.reconciler import TeamsReconciler

log = logging.getLogger(__name__)

WRITERS = 8
BATCH = 200
"""Schedules written in one pass, so that a newer order never queues behind a whole fleet."""
SKEW_EVERY_S = 30

NO_POD = (
    "it has no agent pod. If that lasts, see the events of DaemonSet dbsched-agent: its namespace "
    "needs the label pod-security.kubernetes.io/enforce=privileged"
)
SHADOW_ONLY = Problem(
    reason="ShadowOnly", message="this installation is shadow-only, so Enforce acts as Shadow"
)


class Reconciler:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.cluster = Cluster(client, settings.namespace)
        self.policies, self.databases = resources.policies(client), resources.databases(client)
        self._client, self._shadow_only = client, settings.shadow_only
        self._policy = PolicyReconciler(client, settings, self.cluster, self.policies)
        self._agents = Agents(client, settings)
        self.informers: list[Informer[Any]] = [self.policies.informer, self._agents.informer]
        self.informers += self.cluster.informers
        self.synced_since_s: float | None = None
        """None while the API server is out of reach."""
        self._writers = ThreadPoolExecutor(WRITERS, "writer")
        self._teams = TeamsReconciler(self.databases, self._writers)
        self.team_informers: list[Informer[Any]] = [
            self.databases.informer,
            self.cluster.namespaces,
        ]
        """These span the cluster, and the policies carry on without them."""
        self._admission: Admission | None = None
        self._skew: Problem | None = None
        self._skew_checked: tuple[float, object] = (0.0, None)

    def run_once(self) -> bool:
        """Returns whether there is more to do at once."""
        since_s, self.synced_since_s = self.synced_since_s, None
        for informer in self.informers:
            informer.sync()
        stored, now_s = self.policies.all(), time.time()
        since_s = self.synced_since_s = since_s or now_s
        usable = _usable(stored)
        with _isolated("prune revisions and models"):
            self._policy.prune(stored, now_s)
        nodes = self.cluster.nodes(self._keep_agents(usable.values(), now_s))
        shares = share_out(usable.values(), nodes.values())
        restriction = self._restriction(usable.values(), now_s)

        orders: dict[str, schedules.Order] = {}
        for entry in stored:
            with _isolated(f"reconcile policy {entry.metadata.name}"):
                if policy := usable.get(entry.metadata.name):
                    governed, conflicts = shares[entry.metadata.name]
                    quiet_s = silence_s(policy.spec.rollout.analysis)
                    stops = self.cluster.stops()
                    fleet = Fleet(governed, now_s, quiet_s, since_s, stops, conflicts)
                    orders |= self._policy.reconcile(entry, policy, fleet, restriction)
                else:
                    self._policy.refuse(entry, now_s)

        by_policy = {name: governed for name, (governed, _) in shares.items()}
        readable, namespaces = self._read_teams(), self.cluster.namespaces.items
        policies = _usable(self.policies.all()).values()
        admission = self._admission = Admission(policies, namespaces, restriction, self._admission)
        teams = self._teams.orders(admission, by_policy)
        names = {node.name for governed in by_policy.values() for node in governed}
        if self._write(schedules.due(nodes, orders, teams), names):
            return True  # No team's plan comes before a policy's order to the fleet.
        if readable:
            now = Fleet((), now_s, 0.0, since_s, self.cluster.stops())
            with _isolated("reconcile the teams"):
                self._teams.reconcile(admission, by_policy, now)
        return False

    def _read_teams(self) -> bool:
        with _isolated("read the ScheduledDatabases"):
            for informer in self.team_informers:
                informer.sync()
            return True
        return False

    def _write(self, due: Iterable[schedules.Write], governed: set[str]) -> bool:
        strays = sorted(self.cluster.schedules.items.keys() - governed)
        writes = [partial(self.cluster.release, name) for name in strays]
        writes += (partial(self.cluster.give, write) for write in due)
        errors = [error for error in self._writers.map(_attempt, writes[:BATCH]) if error]
        if errors:
            log.warning("cannot write %d schedules", len(errors), extra={"cause": str(errors[0])})
        return len(writes) > BATCH > len(errors)

    def _keep_agents(self, policies: Collection[SchedulingPolicy], now_s: float) -> str:
        """Returns what to say of a node that has no agent pod."""
        selectors = [policy.spec.node_selector for policy in policies]
        any_crashed = any(pod.crashed for pod in self.cluster.pods.items.values())
        try:
            self._agents.reconcile(selectors, any_crashed, now_s)
        except ApiError as error:
            log.warning("cannot keep the DaemonSet", extra={"cause": str(error)})
            return f"it has no agent pod, because the DaemonSet cannot be written: {error}"
        return NO_POD

    def _restriction(self, policies: Collection[SchedulingPolicy], now_s: float) -> Problem | None:
        """The CRDs are checked after each edit, since that is when a field could be dropped."""
        edits = [(policy.metadata.uid, policy.metadata.generation) for policy in policies]
        checked_s, checked_edits = self._skew_checked
        if edits != checked_edits or now_s - checked_s >= SKEW_EVERY_S:
            with _isolated("check the CRDs"):
                self._skew, self._skew_checked = find_skew(self._client), (now_s, edits)
        return SHADOW_ONLY if self._shadow_only else self._skew


def _usable(stored: Iterable[resources.StoredPolicy]) -> dict[str, SchedulingPolicy]:
    return {
        each.metadata.name: each.resource
        for each in stored
        if isinstance(each.resource, SchedulingPolicy)
    }


@contextmanager
def _isolated(task: str) -> Iterator[None]:
    """One task's failure must not keep an off switch from reaching the nodes."""
    try:
        yield
    except ApiError as error:
        log.warning("cannot %s", task, extra={"cause": str(error)})
    except Exception:
        log.exception("cannot %s", task)


def _attempt(write: Callable[[], None]) -> ApiError | None:
    try:
        write()
    except ApiError as error:
        return error
    return None
