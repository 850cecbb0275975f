"""The agent's start. It restores before it loads anything that could fail or take long."""

import gc
import os
import sys
import time
from contextlib import closing

from dbsched_agent import logs, restore
from dbsched_agent.actuators.journal import JournalError
from dbsched_agent.options import CannotStart, Options
from dbsched_agent.state import Lock, Party, StateDir
from dbsched_agent.supervisor import Supervision
from dbsched_agent.watchdog import Watchdog

HANDOVER_S = 2.0
"""An agent that has just been killed holds its lock until the kernel has freed its memory."""


def run(options: Options) -> None:
    """Returns once a stop signal has come and all is restored. Raises `CannotStart`."""
    logs.configure()
    state = StateDir(options.state_dir)
    lock = _lock(state)
    supervision = Supervision(state, lock, external=options.supervised)
    with closing(supervision), closing(lock):
        rescue = [sys.executable, "-m", restore.__name__, str(state.path)]
        watchdog = Watchdog(options.hang_s, restart=sys.orig_argv, restore=rescue)
        watchdog.start()
        if not options.shadow_only:
            try:
                restore.from_journal(state)
            except JournalError as error:
                raise CannotStart(str(error)) from None
            supervision.ensure()

        # Left alone, numpy starts a thread for each of the node's CPUs.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        gc.disable()  # Until the program has loaded.
        from dbsched_agent import program

        program.run(options, state, watchdog, supervision)


def _lock(state: StateDir) -> Lock:
    deadline_s = time.monotonic() + HANDOVER_S
    while True:
        try:
            state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            return Lock(state, Party.AGENT)
        except BlockingIOError:
            if time.monotonic() > deadline_s:
                raise CannotStart(f"another agent is using the state folder {state.path}") from None
            time.sleep(0.05)
        except OSError as error:
            message = f"cannot use the state folder {state.path}: {error.strerror}"
            raise CannotStart(message) from None
