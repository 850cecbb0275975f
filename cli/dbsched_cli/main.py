"""The `dbsched` command, also installed as `kubectl-dbsched`."""

import gc
import re
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dbsched_cli.commands import rollout
from dbsched_cli.memory import collect_seldom
from dbsched_cli.options import Context, Kubeconfig

SECTIONS = {
    "Set up": ("init", "validate", "doctor"),
    "Look": ("status", "top", "explain", "report"),
    "Steer": ("stop", "promote", "pause", "resume", "rollback", "retry"),
    "Run": ("operator", "agent", "supervise", "restore"),
    "Models": ("evaluate", "train", "tune", "adapt"),
}
COMMANDS = [name for names in SECTIONS.values() for name in names]
"""Each is the function of that name under `commands`, in `rollout` or in a module of its own."""


class _Commands(TyperGroup):
    """Lists the commands by purpose. Help is plain text, since Rich would double the start-up."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # kubectl's users write -o=json, which would give the value "=json".
        return super().parse_args(ctx, [re.sub("^(-[on])=", r"\1", word) for word in args])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                rows = [
                    (f"{name:9}", self.commands[name].get_short_help_str(120)) for name in names
                ]
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name in COMMANDS:
    module = rollout if hasattr(rollout, name) else import_module(f"dbsched_cli.commands.{name}")
    app.command(name)(getattr(module, name))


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
    ctx.default_map = {name: {"context": context, "kubeconfig": kubeconfig} for name in COMMANDS}
    if ctx.invoked_subcommand not in (*SECTIONS["Run"], *SECTIONS["Models"]):
        collect_seldom()


def main() -> None:
    try:
        app()
    finally:
        gc.freeze()  # Or the interpreter would walk every object again as it exits.
