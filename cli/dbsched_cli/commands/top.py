"""`dbsched top`."""

import sys
from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, HomeOnly, Kubeconfig, Output, TeamOrHome


def top(
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", help="Needed only if several have agents.")
    ] = None,
    watch: Annotated[
        bool | None,
        typer.Option(
            "--watch/--once", "-w", help="By default it watches if it prints text to a terminal."
        ),
    ] = None,
    output: Output = Format.TEXT,
    namespace: TeamOrHome = None,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show one node live: budgets, use, wait and latency, slow statements and lock chains.

    CPU and WAIT are in cores. WAIT is time spent runnable but not running. A team sees only
    its own pods.
    """
    from dbsched_cli import installation, viewpoint
    from dbsched_cli.cluster import connect
    from dbsched_cli.views.node import render
    from dbsched_cli.watching import present

    if watch is None:
        watch = output is Format.TEXT and sys.stdout.isatty()
    with connect(context, kubeconfig) as cluster:
        team, home = installation.team_and_home(cluster, namespace, home)
        present(
            viewpoint.of_node(cluster, installation.find_home(cluster, home), team, node),
            render,
            lambda state: state.model_dump(mode="json"),
            output,
            1.0 if watch else None,
        )
