"""The `dbsched` command, also installed as `kubectl-dbsched`."""

import importlib
from importlib.metadata import version
from typing import Annotated

import typer

# Each is the function of that name in the module of that name under `commands`.
COMMANDS = (
    ("init", "Set up"),
    ("validate", "Set up"),
    ("doctor", "Set up"),
    ("status", "Look"),
    ("top", "Look"),
    ("explain", "Look"),
    ("report", "Look"),
    ("stop", "Steer"),
    ("promote", "Steer"),
    ("pause", "Steer"),
    ("resume", "Steer"),
    ("rollback", "Steer"),
    ("retry", "Steer"),
    ("operator", "Run"),
    ("agent", "Run"),
    ("restore", "Run"),
    ("evaluate", "Models"),
    ("train", "Models"),
    ("tune", "Models"),
    ("adapt", "Models"),
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for name, panel in COMMANDS:
    module = importlib.import_module(f"dbsched_cli.commands.{name}")
    app.command(name, rich_help_panel=panel)(getattr(module, name))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"dbsched {version('dbsched')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Give database work on Kubernetes the right CPU at the right moment."""


def main() -> None:
    app()
