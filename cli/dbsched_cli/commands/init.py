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
    output: Annotated[
        Spelling, typer.Option("--output", "-o", help="json is the policy without the comments.")
    ] = Spelling.YAML,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a Shadow policy for the databases in a cluster, and what each of them needs.

    It knows the usual operators, charts and images of PostgreSQL, MySQL, MariaDB, ClickHouse and
    Milvus. It names each database-like pod that it leaves out, changes nothing, and exits with 1
    if it finds none.
    """
    from dbsched_api.policy import MAX_DATABASES
    from dbsched_cli import installation, workloads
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
        places = dict.fromkeys(namespaces) if namespaces else [None]
        pods = (pod for place in places for pod in workloads.pods(cluster, place))
        surveyed = survey.survey(pods)
        found = surveyed.databases
        for warning in surveyed.warnings:
            say(f"warning: {warning}", err=True)
        if not found:
            raise Failure(
                f"found no database in {', '.join(namespaces or ['any namespace'])}; "
                "for other pods, start from examples/generic.yaml"
            )
        if len(found) > MAX_DATABASES:
            raise Failure(
                f"found {len(found)} databases, and a policy holds {MAX_DATABASES}; "
                "choose namespaces with -n, and make one policy for each pool of nodes"
            )
        try:
            home = home or installation.find_home(cluster, None)
        except Failure as failure:
            home = "dbsched"
            say(f"warning: {failure}. The comments assume the namespace {home}.", err=True)
    if output is Spelling.JSON:
        show_json(draft.policy_for(name, found))
    else:
        typer.echo(draft.commented(name, surveyed, home), nl=False)
    say(
        f"Found {count(len(found), 'database')}: {', '.join(each.name for each in found)}.",
        err=True,
    )
