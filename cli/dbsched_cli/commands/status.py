"""`dbsched status`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, Home, Kubeconfig, Output


def status(
    policy: Annotated[
        str | None, typer.Argument(metavar="POLICY", help="By default every policy.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")
    ] = False,
    output: Output = Format.TEXT,
    home: Home = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show each policy's phase, rollout, analysis and problems, and any stop."""
    from dbsched_api.kube.client import POLICIES
    from dbsched_api.policy import SchedulingPolicy
    from dbsched_cli import installation
    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.terminal import say
    from dbsched_cli.views.status import render
    from dbsched_cli.watching import present

    with connect(context, kubeconfig) as cluster:
        installation.raw_resources(cluster, POLICIES)
        installed = True
        try:
            home = installation.find_home(cluster, home)
            installation.stops(cluster, home)
        except installation.NotInstalled:
            home, installed = None, False
        except Failure as failure:
            home = None
            say(f"warning: cannot tell whether a stop is set: {failure}", err=True)

        def gather() -> tuple[list[SchedulingPolicy], dict[str, str]]:
            stops = installation.stops(cluster, home) if home else {}
            one = [installation.one_policy(cluster, policy)] if policy else None
            found = one or installation.policies(cluster)
            return found if installed else list(map(installation.left_behind, found)), stops

        present(
            gather,
            lambda found: render(*found, datetime.now(UTC)),
            lambda found: {
                "policies": [
                    each.model_dump(
                        mode="json",
                        by_alias=True,
                        exclude_none=True,
                        exclude={"status": {"analysis": {"ledger"}}},
                    )
                    for each in found[0]
                ],
                "stops": found[1],
            },
            output,
            2.0 if watch else None,
        )
