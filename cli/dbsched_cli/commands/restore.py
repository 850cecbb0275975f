"""`dbsched restore`."""

import shlex
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from dbsched_cli.commands.agent import STATE_DIR


def restore(
    state_dir: Annotated[Path, typer.Option(help="The agent's state folder.")] = STATE_DIR,
    clear: Annotated[
        bool, typer.Option("--clear", help="Clear the off switch, so that the agent resumes.")
    ] = False,
) -> None:
    """Undo every change on this node, from the journal alone, and keep the agent from making more.

    Run it on the node, as root. The agent may be running, stuck or dead. It stays stopped, across
    restarts too, until you run this again with --clear.
    """
    from dbsched_agent import logs
    from dbsched_agent.actuators.journal import JournalError
    from dbsched_agent.restore import from_journal
    from dbsched_agent.state import StateDir

    state = StateDir(state_dir)
    if not state_dir.is_dir():
        _fail(f"{state_dir} is not a folder; give the agent's own --state-dir")
    logs.configure()
    try:
        if clear:
            state.stopped.unlink(missing_ok=True)
            typer.echo("The off switch is cleared: the agent may act on this node again.")
            return
        try:
            state.stopped.touch()
        finally:
            report = from_journal(state) if state.holds_journal() else None
    except OSError as error:
        _fail(f"cannot change the off switch {state.stopped}: {error.strerror}")
    except JournalError as error:
        _fail(str(error))
    if report is None:
        typer.echo(
            f"{state_dir} holds no journal. If an agent has run here, check its --state-dir."
        )
    elif report.refusals:
        _fail(f"{len(report.refusals)} settings could not be restored; the lines above say why")
    elif report.journal_fault:
        typer.echo(f"Restored {len(report.changes)} settings, but {report.journal_fault}.")
    else:
        typer.echo("Nothing that dbsched changed is left on this node.")
    typer.echo(
        "The agent is stopped. To resume: "
        f"dbsched restore --state-dir {shlex.quote(str(state_dir))} --clear"
    )


def _fail(cause: str) -> NoReturn:
    typer.echo(cause, err=True)
    raise typer.Exit(1)
