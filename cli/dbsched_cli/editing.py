"""Makes one edit to a policy's rollout, and waits until the operator has acted on it."""

from collections.abc import Callable

from dbsched_api.policy import SchedulingPolicy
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
        edited = cluster.patch(f"{installation.POLICIES}/{name}", changes)
        if not timeout_s:
            return say(f"Edited rollout.{edit.field} of {name}, and did not wait for the operator.")

        def seen() -> bool:
            nonlocal policy
            policy = installation.one_policy(cluster, name)
            return bool(
                (policy.status.observed_generation or 0) >= edited["metadata"]["generation"]
            )

        if not installation.wait_until(seen, timeout_s):
            raise Failure(
                f"rollout.{edit.field} is set, but the operator has not acted within {timeout}.\n"
                "dbsched doctor says why, and dbsched stop works without it."
            )
        status = policy.status
        if isinstance(edit.value, str):
            refused = status.handled.wire().get(edit.field) != edit.value
            if edit.field == "rollbackTo":
                refused |= (status.stable_revision or KERNEL) != parse_request(edit.value)[0]
            if refused:
                raise Failure(f"the operator did not follow rollout.{edit.field}: {status.message}")
        return say(f"{edit.summary}\n{status.phase}: {status.message}")
