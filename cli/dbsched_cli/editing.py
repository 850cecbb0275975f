"""Makes one edit to a policy's rollout, and waits until the operator has acted on it."""

import time
from collections.abc import Callable

from dbsched_api.kube.client import POLICIES
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import KERNEL
from dbsched_api.rollout import parse_request
from dbsched_cli import installation
from dbsched_cli.cluster import connect
from dbsched_cli.errors import Failure
from dbsched_cli.steering import Edit
from dbsched_cli.terminal import say
from dbsched_cli.units import parse_duration_s


def steer(
    decide: Callable[[SchedulingPolicy], Edit],
    name: str | None,
    timeout: str,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    timeout_s = parse_duration_s(timeout, "--timeout")
    with connect(context, kubeconfig) as cluster:
        policy = installation.one_policy(cluster, name)
        edit, name = decide(policy), policy.metadata.name
        changes = {"spec": {"rollout": {edit.field: edit.value}}}
        edited = cluster.patch(f"{POLICIES}/{name}", changes)
        if not timeout_s:
            return say(f"Edited rollout.{edit.field} of {name}, and did not wait for the operator.")

        def seen() -> bool:
            nonlocal policy
            policy = installation.one_policy(cluster, name)
            return bool(
                (policy.status.observed_generation or 0) >= edited["metadata"]["generation"]
            )

        def on_every_node() -> bool:
            return seen() and policy.status.nodes.ready == policy.status.nodes.governed

        deadline_s = time.monotonic() + timeout_s
        if not installation.wait_until(seen, timeout_s):
            raise Failure(
                f"rollout.{edit.field} is set, but the operator has not acted within {timeout}.\n"
                "dbsched doctor says why, and dbsched stop works without it."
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
