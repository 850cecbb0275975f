"""The options that several commands share. This is imported for `--help`, so it stays light."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Context = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The kubeconfig's context; by default its current one."),
]
Kubeconfig = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config."),
]


def _home(*aliases: str) -> object:
    return typer.Option(
        "--installed-in",
        *aliases,
        envvar="DBSCHED_NAMESPACE",
        metavar="NAMESPACE",
        help="Where dbsched is installed; by default it is looked for.",
    )


Home = Annotated[str | None, _home("--namespace", "-n")]
HomeOnly = Annotated[str | None, _home()]
"""For commands whose `-n` is the namespace of a database."""
TeamOrHome = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAMESPACE",
        help="A team's, to see only what is its own; or the one that dbsched is installed in.",
    ),
]
Team = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAMESPACE", help="A ScheduledDatabase's."),
]

Output = Annotated[Format, typer.Option("--output", "-o", help="The format of the output.")]
PolicyName = Annotated[
    str | None,
    typer.Argument(
        metavar="NAME",
        help="A policy, or a ScheduledDatabase as NAMESPACE/NAME. By default the only one.",
    ),
]
Timeout = Annotated[
    str,
    typer.Option(
        metavar="DURATION", help="How long to wait for it to take effect; 0s is not at all."
    ),
]
