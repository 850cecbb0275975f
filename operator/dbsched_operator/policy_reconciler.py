"""Carries out the plan for one policy: what it needs is stored first, and then its status."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus

from dbsched_api.kube.client import ApiError, Client
from dbsched_api.policy import Metadata, SchedulingPolicy
from dbsched_api.revision import KERNEL
from dbsched_api.schedule import Role
from dbsched_api.schedule_status import Problem
from dbsched_operator import status
from dbsched_operator.analysis import QueryResult
from dbsched_operator.fleet import Fleet
from dbsched_operator.kube.cluster import Cluster
from dbsched_operator.kube.models import Models
from dbsched_operator.kube.resources import Policies, StoredPolicy
from dbsched_operator.kube.revisions import Revisions
from dbsched_operator.plan import Inputs, plan, retreat
from dbsched_operator.prometheus import Poller
from dbsched_operator.schedules import Order
from dbsched_operator.settings import Settings

log = logging.getLogger(__name__)


class PolicyReconciler:
    def __init__(
        self, client: Client, settings: Settings, cluster: Cluster, policies: Policies
    ) -> None:
        self._policies = policies
        self._revisions = Revisions(client, settings.namespace)
        self._models = Models(client, settings.namespace, cluster.config_maps)
        self._poller = Poller(settings.prometheus_url)

    def reconcile(
        self,
        stored: StoredPolicy,
        policy: SchedulingPolicy,
        fleet: Fleet,
        restriction: Problem | None,
    ) -> Mapping[str, Order]:
        """Returns the orders for its nodes, which follow from a status that is on record."""
        revisions = self._revisions.of(policy.metadata, fleet.now_s)
        try:
            stable = revisions.get(policy.status.stable_revision or KERNEL)
            model = self._models.find(policy.spec.model, stable.model_digest if stable else None)
            promql = self._read_checks(policy, fleet)
            planned = plan(
                Inputs(
                    policy,
                    fleet,
                    revisions,
                    model.digest,
                    model.problem,
                    restriction,
                    promql,
                )
            )
            self._models.keep(model, policy.metadata)
            self._revisions.record(policy.metadata, planned.revisions)
            self._policies.publish(stored, planned.status, planned.events, fleet.now_s)
        except Exception as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                return {}  # It was edited meanwhile, which has woken the next pass.
            about = {"policy": policy.metadata.name, "cause": str(error)}
            log.error("cannot record a plan", extra=about, exc_info=not isinstance(error, ApiError))
            return retreat(Inputs(policy, fleet, revisions, restriction=restriction))
        return planned.orders

    def refuse(self, stored: StoredPolicy, now_s: float) -> None:
        cause = str(stored.resource)[:1000]
        message = f"this release cannot use the policy, so it governs no node: {cause}"
        why = Problem(reason="InvalidSpec", message=message)
        new = status.describe_refused(stored.status, stored.metadata.generation, why, now_s)
        self._policies.publish(stored, new, status.changes(stored.status, new), now_s)

    def prune(self, policies: Iterable[StoredPolicy], now_s: float) -> None:
        """Drop the revisions and models that nothing names. It goes by statuses as they were read,
        so it comes before `reconcile` adds any."""
        users: dict[str, list[Metadata]] = {}
        uids = []
        for stored in policies:
            uids.append(stored.metadata.uid)
            revisions = self._revisions.of(stored.metadata, now_s)
            self._revisions.prune(stored.metadata, stored.status.revisions)
            digests = {revision.model_digest for revision in revisions.values()}
            if isinstance(stored.resource, SchedulingPolicy):
                digests.add(self._models.find(stored.resource.spec.model).digest)
            for digest in filter(None, digests):
                users.setdefault(digest, []).append(stored.metadata)
        self._models.prune(users)
        self._revisions.forget_all_but(uids)

    def _read_checks(self, policy: SchedulingPolicy, fleet: Fleet) -> Mapping[str, QueryResult]:
        progress, analysis = policy.status.progress, policy.spec.rollout.analysis
        if not (progress and analysis.prometheus):
            return {}
        canaries = [n.name for n in fleet.nodes if n.given and n.given.role is Role.CANARY]
        return self._poller.latest(progress.trial, analysis, canaries, fleet.now_s)
