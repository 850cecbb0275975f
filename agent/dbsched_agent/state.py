"""The state folder on the host: its lock, and where everything in it lives."""

import fcntl
import os
import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

JOURNAL_COPIES = ("journal.a", "journal.b")
_FLOCK = struct.Struct("hhqqi0q")


@dataclass(frozen=True)
class StateDir:
    path: Path

    @property
    def stopped(self) -> Path:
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
    def periods(self) -> Path:
        return self.path / "periods-1.sqlite"

    @property
    def trace(self) -> Path:
        return self.path / "trace"

    @property
    def turns(self) -> Path:
        return self.path / "turns"

    def holds_journal(self) -> bool:
        return any((self.path / name).exists() for name in JOURNAL_COPIES)


class Party(IntEnum):
    AGENT = 0
    SUPERVISOR = 1
    RESPONDER = 2
    """An agent for which each millisecond counts, since statements are yielding."""


class Lock:
    """Shows that this process is alive, until it is closed or the process ends in any way.

    Each party holds a record lock on a byte of one file, and the kernel says whose that is. A
    process loses its record locks when it closes any descriptor of the file, so it has only this.
    """

    def __init__(self, state: StateDir, party: Party) -> None:
        """Raises `BlockingIOError` for a second agent."""
        self._path = state.path / "lock"
        # Not for writing: a disk that has turned read-only must not stand in the way of restoring.
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            if party is Party.AGENT:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, party)
        except OSError:
            self.close()
            raise

    def show(self, party: Party, member: bool) -> None:
        how = fcntl.LOCK_SH | fcntl.LOCK_NB if member else fcntl.LOCK_UN
        fcntl.lockf(self._descriptor, how, 1, party)

    def holder(self, party: Party) -> int | None:
        """The pid of another process of this party; 0 if it is in a namespace out of our sight."""
        asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, party, 1, 0)
        kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(self._descriptor, fcntl.F_GETLK, asked))
        return None if kind == fcntl.F_UNLCK else int(pid)

    def replaced(self) -> bool:
        """Whether the folder was emptied, and has a new lock file since."""
        return self._path.exists() and not os.path.samestat(
            self._path.stat(), os.fstat(self._descriptor)
        )

    def close(self) -> None:
        os.close(self._descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file so that a reader sees all of the old one or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
