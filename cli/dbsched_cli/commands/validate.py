"""`dbsched validate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def validate(
    files: Annotated[list[Path], typer.Argument(help="YAML files; - is standard input.")],
) -> None:
    """Check policies and ScheduledDatabases as the API server would, with no cluster.

    Exits with 1, naming each field and cause, if any would be refused. The bounds that a
    policy sets for teams are not checked.
    """
    from dbsched_api.policy_file import MAX_BYTES, PolicyError, read_resources

    failed = False
    for file in files:
        try:
            with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
                found = read_resources(stream.read(MAX_BYTES + 1))
        except (OSError, PolicyError) as error:
            failed = True
            cause = error.strerror if isinstance(error, OSError) else error
            for line in str(cause).splitlines():
                typer.echo(f"{file}: {line}", err=True)
        else:
            for each in found:
                typer.echo(f"{file}: {each.metadata.full_name} is valid")
    raise typer.Exit(int(failed))
