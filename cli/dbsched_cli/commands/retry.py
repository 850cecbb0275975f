"""`dbsched retry`."""

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Timeout


def retry(
    policy: PolicyName = None,
    timeout: Timeout = "15s",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Try a revision that was rolled back again, from its first step.

    This names it in rollout.retry, which acts once.
    """
    from dbsched_cli import editing, steering

    editing.steer(steering.retry, policy, timeout, context, kubeconfig)
