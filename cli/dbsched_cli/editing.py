"""Makes one edit to the rollout of a policy or a ScheduledDatabase, and waits for the operator."""

import time
from collections.abc import Callable

from dbsched_api.kube.client import POLICIES, databases_in
from dbsched_api.labels import OFF
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import KERNEL
from dbsched_api.rollout import parse_request
from dbsched_cli import installation, teams
from dbsched_cli.cluster import connect, segment
from dbsched_cli.errors import Failure
from dbsched_cli.steering import Edit
from dbsched_cli.terminal import say
from dbsched_cli.units import parse_duration_s


def steer(
    decide: Callable[[SchedulingPolicy], Edit],
    name: str | None,
    namespace: str | None,
    timeout: str,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    timeout_s = parse_duration_s(timeout, "--timeout")
    with connect(context, kubeconfig) as cluster:
        team = teams.namespace_meant(cluster, name, namespace)

        def read() -> SchedulingPolicy:
            if team:
                return teams.as_policy(teams.one(cluster, team, name))
            return installation.one_policy(cluster, name)

        policy = read()
        edit, name = decide(policy), policy.metadata.full_name
        changes = {"spec": {"rollout": {edit.field: edit.value}}}
        path = databases_in(segment(team)) if team else POLICIES
        edited = cluster.patch(f"{path}/{policy.metadata.name}", changes)
        if not timeout_s:
            return say(f"Edited rollout.{edit.field} of {name}, and did not wait for the operator.")

        def seen() -> bool:
            nonlocal policy
            policy = read()
            return bool(
                (policy.status.observed_generation or 0) >= edited["metadata"]["generation"]
            )

        def on_every_node() -> bool:
            return seen() and policy.status.nodes.ready == policy.status.nodes.governed

        deadline_s = time.monotonic() + timeout_s
        if not installation.wait_until(seen, timeout_s):
            cure = "dbsched doctor says why, and dbsched stop works without it."
            if team:
                cure = f"To undo a pod's changes without it, annotate the pod {OFF}=true."
            raise Failure(
                f"rollout.{edit.field} is set, but the operator has not acted within {timeout}.\n"
                f"{cure}"
            )
        if not _was_followed(edit, policy.status):
            raise Failure(
                f"the operator did not follow rollout.{edit.field}: {policy.status.message}"
            )
        if edit.field == "rollbackTo" and not installation.wait_until(
            on_every_node, deadline_s - time.monotonic()
        ):
            ready = (each.message for each in policy.status.conditions if each.type == "Ready")
            raise Failure(
                f"the operator has rolled back, but not every node has confirmed it within "
                f"{timeout}: {next(ready, '')}"
            )
        return say(f"{edit.summary}\n{policy.status.phase}: {policy.status.message}")


def _was_followed(edit: Edit, status: PolicyStatus) -> bool:
    if not isinstance(edit.value, str):
        return True
    stable = status.stable_revision or KERNEL
    return status.handled.wire().get(edit.field) == edit.value and (
        edit.field != "rollbackTo" or stable == parse_request(edit.value)[0]
    )
