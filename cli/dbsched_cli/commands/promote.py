"""`dbsched promote`."""

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Timeout


def promote(
    policy: PolicyName = None,
    timeout: Timeout = "15s",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Take a rollout past the pause step that it is waiting at.

    This names the candidate in rollout.promote, so it passes one pause of that revision only.
    """
    from dbsched_cli import editing, steering

    editing.steer(steering.promote, policy, timeout, context, kubeconfig)
