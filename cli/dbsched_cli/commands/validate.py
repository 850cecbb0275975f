"""`dbsched validate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def validate(
    files: Annotated[list[Path], typer.Argument(help="Policy files; - is standard input.")],
) -> None:
    """Check policy files as the API server would, with no cluster.

    Exits with 1, naming each field and cause, if any policy would be refused.
    """
    from dbsched_api.policy_file import MAX_BYTES, PolicyError, read_policies

    failed = False
    for file in files:
        try:
            with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
                policies = read_policies(stream.read(MAX_BYTES + 1))
        except (OSError, PolicyError) as error:
            failed = True
            cause = error.strerror if isinstance(error, OSError) else error
            for line in str(cause).splitlines():
                typer.echo(f"{file}: {line}", err=True)
        else:
            for policy in policies:
                typer.echo(f"{file}: {policy.metadata.name} is valid")
    raise typer.Exit(int(failed))
