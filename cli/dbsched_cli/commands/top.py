"""`dbsched top`."""

import sys
from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, Home, Kubeconfig, Output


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
    home: Home = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show one node live: budgets, use, wait and latency, slow statements and lock chains.

    CPU and WAIT are in cores. WAIT is time spent runnable but not running.
    """
    from dbsched_api.live import NodeState
    from dbsched_cli.agents import Agents
    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.installation import find_home
    from dbsched_cli.views.node import render
    from dbsched_cli.watching import present

    if watch is None:
        watch = output is Format.TEXT and sys.stdout.isatty()
    with connect(context, kubeconfig) as cluster:
        namespace = find_home(cluster, home)
        agents = Agents(cluster, namespace)
        chosen = agents.choose(node)

        def gather() -> NodeState:
            nonlocal agents
            try:
                return agents.named_state(chosen)
            except Failure:
                agents = Agents(cluster, namespace)  # Its pod may have been replaced.
                raise

        present(
            gather,
            render,
            lambda state: state.model_dump(mode="json"),
            output,
            1.0 if watch else None,
        )
