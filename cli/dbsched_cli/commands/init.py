"""`dbsched init`."""

import re
from enum import StrEnum
from typing import Annotated

import typer

from dbsched_cli.options import Context, HomeOnly, Kubeconfig


class Spelling(StrEnum):
    YAML = "yaml"
    JSON = "json"


def init(
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="Look only here; may be repeated."),
    ] = None,
    name: Annotated[str, typer.Option(help="The policy's name.")] = "databases",
    team: Annotated[
        bool | None,
        typer.Option(
            "--team/--policy",
            help="Print a team's ScheduledDatabases, or a policy. By default what you may apply.",
        ),
    ] = None,
    output: Annotated[
        Spelling, typer.Option("--output", "-o", help="json is the same without the comments.")
    ] = Spelling.YAML,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a Shadow policy or ScheduledDatabases for the databases found, and what each needs.

    It knows the usual operators, charts and images of PostgreSQL, MySQL, MariaDB, ClickHouse and
    Milvus. It names each database-like pod that it leaves out, changes nothing, and exits with 1
    if it finds none.
    """
    from dbsched_api.policy import MAX_DATABASES
    from dbsched_cli import installation, teams, workloads
    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.starter import draft, survey
    from dbsched_cli.terminal import say, show_json
    from dbsched_cli.units import count

    for option, value in (("--name", name), ("--installed-in", home)):
        if value is not None and not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", value):
            message = "must be at most 63 lower-case letters, digits and '-'"
            raise typer.BadParameter(message, param_hint=option)
    with connect(context, kubeconfig) as cluster:
        places: list[str | None] = list(dict.fromkeys(namespaces or ()))
        places = places or [workloads.default_namespace(cluster)]
        if team is None:
            team = teams.may_only_claim(cluster, places)
        pods = (pod for place in places for pod in workloads.pods(cluster, place))
        surveyed = survey.survey(pods)
        found = surveyed.databases
        for warning in surveyed.warnings:
            say(f"warning: {warning}", err=True)
        if not found:
            raise Failure(
                f"found no database in {', '.join(filter(None, places)) or 'any namespace'}; "
                f"for other pods, start from examples/{'teams/team' if team else 'generic'}.yaml"
            )
        if not team and len(found) > MAX_DATABASES:
            raise Failure(
                f"found {len(found)} databases, and a policy holds {MAX_DATABASES}; "
                "choose namespaces with -n, and make one policy for each pool of nodes"
            )
        try:
            home = home or installation.find_home(cluster, None)
        except Failure as failure:
            home = "dbsched"
            say(f"warning: {failure}. The lines below assume the namespace {home}.", err=True)
    if team and output is Spelling.JSON:
        items = [item for each in found for item in draft.team_resources(each, home)]
        show_json({"apiVersion": "v1", "kind": "List", "items": items})
    elif team:
        typer.echo(draft.commented_for_team(surveyed, home), nl=False)
    elif output is Spelling.JSON:
        show_json(draft.policy_for(name, found))
    else:
        typer.echo(draft.commented(name, surveyed, home), nl=False)
    say(
        f"Found {count(len(found), 'database')}: {', '.join(each.name for each in found)}.",
        err=True,
    )
