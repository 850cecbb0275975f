"""A process that cleans up after its parent, however the parent ends.

The parent names each thing as it makes it. The janitor sits in a session of its own, out of reach
of Ctrl-C, and takes them away in reverse order once the pipe between the two closes. The kernel
closes that pipe even after SIGKILL.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

_PATIENCE_S = 60


class Janitor:
    """Use as a context manager; leaving it waits until everything is gone."""

    def __enter__(self) -> Self:
        self._children: list[subprocess.Popen[bytes]] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, start_new_session=True
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.communicate()
        for child in self._children:
            child.wait()
        if self._janitor.returncode:
            raise RuntimeError("the janitor left something behind; see its output")

    def folder(self, prefix: str, parent: str | None = None) -> Path:
        """A new temporary folder."""
        folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self._tell("folder", folder)
        return Path(folder)

    def cgroup(self, path: Path) -> Path:
        """A new cgroup. It will go with every cgroup and process in it."""
        path.mkdir()
        self.claim_cgroup(path)
        return path

    def claim_cgroup(self, path: Path) -> None:
        """Likewise for one that the caller makes."""
        self._tell("cgroup", str(path))

    def spawn(
        self, command: Sequence[str | Path], log: Path, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a program, with `Popen`'s options. Its whole process group will be killed."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self._children.append(child)
        self._tell("process", child.pid)
        return child

    def _tell(self, kind: str, name: str | int) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(json.dumps([kind, name]).encode() + b"\n")
        self._janitor.stdin.flush()


def _kill(process: psutil.Process) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        if process.is_running():  # psutil knows a process by its start time too.
            os.killpg(process.pid, signal.SIGKILL)
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)


def remove_cgroup(path: str | Path) -> None:
    """Kill every process in and below a cgroup, and remove them all."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        for cgroup, _, files in os.walk(path, topdown=False):
            # Not cgroup.procs, which a threaded cgroup does not offer.
            members = Path(cgroup, "tasks" if "tasks" in files else "cgroup.threads")
            # Busy until the last of its processes has exited.
            with contextlib.suppress(OSError):
                _kill_all(members)
                os.rmdir(cgroup)
        if not os.path.exists(path):
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} still has processes {_PATIENCE_S} s after SIGKILL")
        time.sleep(0.005)


def _kill_all(thread_list: Path) -> None:
    for tid in map(int, thread_list.read_text().split()):
        # A thread of another PID namespace is listed as 0, which to kill(2) means our own group.
        if tid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(tid, signal.SIGKILL)


def _remove_folder(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


def _main() -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    with contextlib.ExitStack() as chores:
        for kind, name in map(json.loads, sys.stdin):
            if kind == "process":
                with contextlib.suppress(psutil.NoSuchProcess):
                    chores.callback(_kill, psutil.Process(name))
            else:
                chores.callback(remove_cgroup if kind == "cgroup" else _remove_folder, name)


if __name__ == "__main__":
    _main()
