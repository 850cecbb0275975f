"""The policy and the ScheduledDatabase that may manage a pod, as far as the caller can see them."""

from collections.abc import Sequence
from contextlib import suppress

from dbsched_api.kube.client import Json
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_cli import installation, teams, workloads
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure
from dbsched_cli.explanation import why_not_other, why_not_running, why_unclaimed, why_unmanaged


class Owners:
    def __init__(self, cluster: Cluster, pod: Json) -> None:
        self._cluster, self._pod = cluster, pod
        self._policies = installation.policies(cluster) if teams.may_see_policies(cluster) else None
        namespace, labels = pod["metadata"]["namespace"], pod["metadata"].get("labels", {})
        self._claims: Sequence[ScheduledDatabase] | None = None
        with suppress(Failure):
            own = teams.read(cluster, namespace).databases
            selecting = (each for each in own if each.entry.selects(namespace, labels))
            self._claims = sorted(selecting, key=lambda each: each.status.phase is Phase.DISABLED)

    def why_unmanaged(self) -> str | None:
        """Only what is certain. A team cannot tell whether a policy's own entry selects its pod."""
        if self._policies is None:
            return why_not_running(self._pod)
        node = workloads.node_of(self._cluster, self._pod)
        return why_unmanaged(self._pod, node, self._policies, self._claims)

    def why_absent(self) -> str | None:
        """Once its agent is known not to have it."""
        if self._policies is None and self._claims is not None:
            return self.why_unmanaged() or why_unclaimed(self._claims)
        if (why := self.why_unmanaged()) or self._claims or not self._policies:
            return why
        node = workloads.node_of(self._cluster, self._pod)
        return why_not_other(self._pod, node, self._policies) if node else None

    def of(self, entry: str, policy: str | None) -> SchedulingPolicy | None:
        """Whose rollout the entry follows, on a node of this policy."""
        known = (*map(teams.as_policy, self._claims or ()), *(self._policies or ()))
        wanted = entry if "/" in entry else policy
        return next((each for each in known if each.metadata.full_name == wanted), None)
