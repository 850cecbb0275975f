"""`dbsched report`."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dbsched_cli.options import Context, Home, Kubeconfig


class Form(StrEnum):
    HTML = "html"
    JSON = "json"


def report(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="So long ago, such as 90m, or a time in UTC.")
    ] = "7d",
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Likewise. By default now.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="By default standard output, or dbsched-report.html if that is a terminal.",
        ),
    ] = None,
    prometheus: Annotated[
        str | None,
        typer.Option(metavar="URL", help="By default the one given at install, if there is one."),
    ] = None,
    predict_for: Annotated[
        str, typer.Option(metavar="DURATION", help="The twin's time for the headroom; 0s for none.")
    ] = "8s",
    output: Annotated[Form, typer.Option("--output", "-o", help="The format.")] = Form.HTML,
    home: Home = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Write one HTML page: incidents and their causes, what Enforce gains, and the headroom.

    It reads Prometheus where there is one, and otherwise the week that the agents hold.
    """
    import json
    import sys
    from dataclasses import asdict

    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.installation import find_home
    from dbsched_cli.report import evidence, page
    from dbsched_cli.report.sections import sections
    from dbsched_cli.terminal import say
    from dbsched_cli.units import parse_duration_s, parse_span_s

    since_s, until_s = parse_span_s(since, until, time.time())
    if round(until_s - since_s) < 60:
        raise typer.BadParameter("must be at least 1m before the end", param_hint="--since")
    predict_s = parse_duration_s(predict_for, "--predict-for")
    with connect(context, kubeconfig) as cluster:
        found = evidence.gather(
            cluster, find_home(cluster, home), prometheus, since_s, until_s, predict_s
        )
        databases = sections(found)
        if output is Form.JSON:
            data = {"source": found.history.source, "gaps": found.gaps}
            parts = {"incidents": found.incidents, "databases": databases, "nodes": found.nodes}
            parts |= {"suggestions": found.suggestions, "headroom": found.headroom}
            content = json.dumps({**data, **parts}, indent=2, default=asdict)
        else:
            content = page.render(found, databases)
            out = out or (Path("dbsched-report.html") if sys.stdout.isatty() else None)
        if out is None:
            typer.echo(content.encode())
            return
        try:
            out.write_text(content, encoding="utf-8")
        except OSError as error:
            raise Failure(f"cannot write {out}: {error.strerror}") from None
    for section in databases:
        say(f"{section.database}: {section.advice.outlook}. {section.advice.why}")
        say(f"  {section.gain}")
    say(f"Wrote {out}.")
