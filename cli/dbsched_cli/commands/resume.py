"""`dbsched resume`."""

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Timeout


def resume(
    policy: PolicyName = None,
    timeout: Timeout = "15s",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Let a rollout go on after dbsched pause.

    This removes rollout.paused. A pause step is passed by dbsched promote.
    """
    from dbsched_cli import editing, steering

    editing.steer(steering.resume, policy, timeout, context, kubeconfig)
