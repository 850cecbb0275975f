"""The state folder on the host: its lock, its latch and where everything in it lives."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dbsched_agent.actuate.journal import COPIES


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

    def holds_journal(self) -> bool:
        return any((self.path / name).exists() for name in COPIES)

    def try_lock(self) -> IO[bytes] | None:
        """Become the folder's one owner until the returned file is closed or the process ends."""
        # Not for writing: a disk that has turned read-only must not stand in the way of restoring.
        lock = os.fdopen(os.open(self.path / "lock", os.O_RDONLY | os.O_CREAT, 0o600), "rb")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file so that a reader sees all of the old one or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
