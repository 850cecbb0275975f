"""The `dbsched` command, also installed as `kubectl-dbsched`."""

import importlib
import re
from itertools import groupby
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dbsched_cli.options import Context, Kubeconfig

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
    ("supervise", "Run"),
    ("restore", "Run"),
    ("evaluate", "Models"),
    ("train", "Models"),
    ("tune", "Models"),
    ("adapt", "Models"),
)


class _Commands(TyperGroup):
    """Lists the commands by purpose. Help is plain text, since Rich would double the start-up."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # kubectl's users write -o=json, which would give the value "=json".
        return super().parse_args(ctx, [re.sub("^(-[on])=", r"\1", word) for word in args])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, members in groupby(COMMANDS, key=lambda command: command[1]):
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{name:9}", self.commands[name].get_short_help_str(120))
                        for name, _ in members
                    ]
                )


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, _ in COMMANDS:
    app.command(name)(getattr(importlib.import_module(f"dbsched_cli.commands.{name}"), name))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"dbsched {version('dbsched')}")
        raise typer.Exit


@app.callback()
def _root(
    ctx: typer.Context,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Give database work on Kubernetes the right CPU at the right moment."""
    # As with kubectl, these may stand before the command or after it.
    ctx.default_map = {name: {"context": context, "kubeconfig": kubeconfig} for name, _ in COMMANDS}


def main() -> None:
    app()
