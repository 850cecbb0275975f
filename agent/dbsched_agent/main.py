"""The agent's start. It restores before it loads anything that could fail or take long."""

import os
import sys

from dbsched_agent import logs, restore
from dbsched_agent.actuate.journal import JournalError
from dbsched_agent.options import CannotStart, Options
from dbsched_agent.state import StateDir
from dbsched_agent.watchdog import Watchdog


def run(options: Options) -> None:
    """Returns once a stop signal has come and all is restored. Raises `CannotStart`."""
    logs.configure()
    state = StateDir(options.state_dir)
    try:
        state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = state.try_lock()
    except OSError as error:
        raise CannotStart(f"cannot use the state folder {state.path}: {error.strerror}") from None
    if lock is None:
        raise CannotStart(f"another agent is using the state folder {state.path}")

    with lock:
        rescue = [sys.executable, "-m", restore.__name__, str(state.path)]
        watchdog = Watchdog(options.hang_s, restart=sys.orig_argv, restore=rescue)
        watchdog.start()
        if not options.shadow_only:
            try:
                restore.from_journal(state)
            except JournalError as error:
                raise CannotStart(str(error)) from None

        # Left alone, numpy starts a thread for each of the node's CPUs.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from dbsched_agent import program

        program.run(options, state, watchdog)
