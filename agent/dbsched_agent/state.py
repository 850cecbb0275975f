"""The state folder on the host: its lock, its latch and where everything in it lives."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class StateDir:
    path: Path

    @property
    def latch(self) -> Path:
        """While this file exists the agent changes nothing. Empty, so that a full disk takes it."""
        return self.path / "stopped"

    @property
    def last_stable(self) -> Path:
        return self.path / "last-stable.json"

    @property
    def abandoned(self) -> Path:
        return self.path / "abandoned.json"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def history(self) -> Path:
        return self.path / "history"

    @property
    def trace(self) -> Path:
        return self.path / "trace"

    def try_lock(self) -> IO[bytes] | None:
        """Become the folder's one owner until the returned file is closed or the process ends."""
        lock = (self.path / "lock").open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file so that a reader sees all of the old one or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    os.replace(partial, path)
