"""`dbsched doctor`."""

import typer

from dbsched_cli.options import Context, Format, Home, Kubeconfig, Output


def doctor(
    output: Output = Format.TEXT,
    home: Home = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say what each node and database supports, what is wrong, and how to cure it.

    It changes nothing. Exits with 1 if it finds an error, or may not read what it must check. It
    needs an administrator's rights: a team runs dbsched status.
    """
    from dataclasses import asdict

    from dbsched_cli.checkup import facts, install, nodes, policies
    from dbsched_cli.cluster import connect
    from dbsched_cli.terminal import show, show_json
    from dbsched_cli.views.checkup import render

    with connect(context, kubeconfig) as cluster:
        found = facts.gather(cluster, home)
    notes = [*install.examine(found), *policies.examine(found), *nodes.examine(found)]
    hosts, databases = nodes.node_support(found), nodes.database_support(found)
    if output is Format.JSON:
        show_json(
            {
                "checks": [note._asdict() for note in notes],
                "nodes": [row._asdict() for row in hosts],
                "databases": [row._asdict() for row in databases],
                "suggestions": list(map(asdict, found.suggestions)),
            }
        )
    else:
        show(render(notes, hosts, databases, found.suggestions))
    raise typer.Exit(int(any(note.level is facts.Level.ERROR for note in notes)))
