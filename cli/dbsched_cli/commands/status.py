"""`dbsched status`."""

from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, HomeOnly, Kubeconfig, Output, TeamOrHome


def status(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="A policy, or a ScheduledDatabase as NAMESPACE/NAME. By default every policy, or "
            "for a team each of its ScheduledDatabases.",
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")
    ] = False,
    output: Output = Format.TEXT,
    namespace: TeamOrHome = None,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show each policy's or team's phase, rollout, analysis and problems, and any stop."""
    from dbsched_cli import installation, overview, teams
    from dbsched_cli.cluster import connect
    from dbsched_cli.views.status import render, render_team
    from dbsched_cli.watching import present

    every_s = 2.0 if watch else None
    with connect(context, kubeconfig) as cluster:
        namespace, home = installation.team_and_home(cluster, namespace, home)
        if team := teams.namespace_meant(cluster, name, namespace):
            own = overview.of_team(cluster, team, name)
            present(own, render_team, overview.TeamOverview.as_json, output, every_s)
        else:
            whole = overview.of_cluster(cluster, home, name)
            present(whole, render, overview.Overview.as_json, output, every_s)
