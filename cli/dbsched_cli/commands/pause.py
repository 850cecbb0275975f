"""`dbsched pause`."""

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Timeout


def pause(
    policy: PolicyName = None,
    timeout: Timeout = "15s",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Hold a rollout at its step.

    This sets rollout.paused. The analysis goes on, and may still roll the candidate back.
    """
    from dbsched_cli import editing, steering

    editing.steer(steering.pause, policy, timeout, context, kubeconfig)
