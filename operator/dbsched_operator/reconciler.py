"""One pass over the cluster: the agents, each policy, and then the nodes' schedules."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbsched_api.kube.client import ApiError, Client
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.schedule_status import Problem
from dbsched_operator import schedules
from dbsched_operator.fleet import Fleet, Node, share_out, silence_s
from dbsched_operator.kube.agents import Agents
from dbsched_operator.kube.cluster import Cluster
from dbsched_operator.kube.informer import Informer
from dbsched_operator.kube.policies import Policies
from dbsched_operator.kube.skew import find_skew
from dbsched_operator.policy_reconciler import PolicyReconciler
from dbsched_operator.settings import Settings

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
        self.policies = Policies(client)
        self._client, self._shadow_only = client, settings.shadow_only
        self._policy = PolicyReconciler(client, settings, self.cluster, self.policies)
        self._agents = Agents(client, settings)
        self.informers: list[Informer[Any]] = [self.policies.informer, self._agents.informer]
        self.informers += self.cluster.informers
        self.synced_since_s: float | None = None
        """None while the API server is out of reach."""
        self._writers = ThreadPoolExecutor(WRITERS, "writer")
        self._skew: Problem | None = None
        self._skew_checked: tuple[float, object] = (0.0, None)

    def run_once(self) -> bool:
        """Returns whether there is more to do at once."""
        since_s, self.synced_since_s = self.synced_since_s, None
        for informer in self.informers:
            informer.sync()
        stored, now_s = self.policies.all(), time.time()
        since_s = self.synced_since_s = since_s or now_s
        usable = {
            entry.metadata.name: entry.policy
            for entry in stored
            if isinstance(entry.policy, SchedulingPolicy)
        }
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
        names = {node.name for governed, _ in shares.values() for node in governed}
        return self._write(nodes, orders, names)

    def _write(
        self, nodes: Mapping[str, Node], orders: Mapping[str, schedules.Order], governed: set[str]
    ) -> bool:
        strays = sorted(self.cluster.schedules.items.keys() - governed)
        writes = [partial(self.cluster.release, name) for name in strays]
        writes += (partial(self.cluster.give, *due) for due in schedules.due(nodes, orders))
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
