"""`dbsched supervise`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dbsched_cli.commands.agent import STATE_DIR


def supervise(
    state_dir: Annotated[Path, typer.Option(help="The agent's state folder.")] = STATE_DIR,
) -> None:
    """Undo an agent's changes if it dies. In a cluster the operator runs this for you.

    An agent starts a supervisor of its own. Run this one apart from it, and give the agent
    --supervised, where the agent's whole container or cgroup may be killed.
    """
    from dbsched_agent import supervisor
    from dbsched_agent.state import StateDir

    # A new interpreter, without the memory that the command line takes.
    command = supervisor.command(StateDir(state_dir), stay=True)
    os.execv(command[0], command)
