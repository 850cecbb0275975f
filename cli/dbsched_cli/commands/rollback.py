"""`dbsched rollback`."""

from functools import partial
from typing import Annotated

import typer

from dbsched_cli.options import Context, Kubeconfig, PolicyName, Timeout


def rollback(
    policy: PolicyName = None,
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

    editing.steer(partial(steering.rollback, target=to), policy, timeout, context, kubeconfig)
