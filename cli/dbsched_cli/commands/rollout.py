"""`dbsched promote`, `pause`, `resume`, `retry` and `rollback`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Team, Timeout


def _command(name: str, description: str) -> Callable[..., None]:
    def command(
        policy: PolicyName = None,
        namespace: Team = None,
        timeout: Timeout = "15s",
        context: Context = None,
        kubeconfig: Kubeconfig = None,
    ) -> None:
        from dbsched_cli import editing, steering

        editing.steer(getattr(steering, name), policy, namespace, timeout, context, kubeconfig)

    command.__doc__ = description
    return command


promote = _command(
    "promote",
    """Take a rollout past the pause step that it is waiting at.

    This names the candidate in rollout.promote, so it passes one pause of that revision only.
    """,
)
pause = _command(
    "pause",
    """Hold a rollout at its step.

    This sets rollout.paused. The analysis goes on, and may still roll the candidate back.
    """,
)
resume = _command(
    "resume",
    """Let a rollout go on after dbsched pause.

    This removes rollout.paused. A pause step is passed by dbsched promote.
    """,
)
retry = _command(
    "retry",
    """Try a revision that was rolled back again, from its first step.

    This names it in rollout.retry, which acts once.
    """,
)


def rollback(
    policy: PolicyName = None,
    namespace: Team = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="REVISION", help="A promoted revision from dbsched status, or kernel for none."
        ),
    ] = None,
    timeout: Timeout = "15s",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """End the rollout under way or, if there is none, go back one revision on every node.

    This sets rollout.rollbackTo, and exits with 1 unless every node confirms in time. It needs the
    operator; dbsched stop does not.
    """
    from dbsched_cli import editing, steering

    decide = partial(steering.rollback, target=to)
    editing.steer(decide, policy, namespace, timeout, context, kubeconfig)
