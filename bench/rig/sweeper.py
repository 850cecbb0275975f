"""Ends the processes in a rig's cgroups and removes them, however the rig's owner ends.

It runs as a process of its own, and waits for a byte or for the end of its standard input. The
kernel closes that pipe when the owner dies, so even SIGKILL leaves nothing behind.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

PATIENCE_S = 60


def remove(tree: Path) -> None:
    """Kill whatever runs in a cgroup or below it, and remove them all."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        for folder, _, files in os.walk(tree, topdown=False):
            with suppress(OSError):
                _kill_all(Path(folder, "tasks" if "tasks" in files else "cgroup.threads"))
                os.rmdir(folder)
        if not tree.exists():
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"{tree} still has processes {PATIENCE_S} s after SIGKILL")
        time.sleep(0.005)


def _kill_all(thread_list: Path) -> None:
    for tid in map(int, thread_list.read_text().split()):
        # A thread of another PID namespace is listed as 0, which to kill(2) means our own group.
        if tid:
            with suppress(ProcessLookupError):
                os.kill(tid, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.buffer.read(1)
    for argument in sys.argv[1:]:
        remove(Path(argument))
