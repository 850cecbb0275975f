"""A file that people edit while the agent runs."""

import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

TIMESTAMP_GRAIN_S = 2.0
"""Two writes this close may leave one timestamp, so a file this young is compared by content."""
SETTLE_S = 0.2
"""A file this young may be half written, and half a policy can be a valid one."""


class Reread(Generic[T]):
    """`value` is the last content that parsed, and `error` is why the present one does not."""

    def __init__(self, path: Path, parse: Callable[[bytes], T], most_bytes: int) -> None:
        self.path = path
        self.value: T | None = None
        self.error: str | None = None
        self.missing = False
        self._parse, self._most_bytes = parse, most_bytes
        self._signature: object = None
        self._digest: bytes | None = None
        self._is_pipe = False
        self._patience_s: float | None = None
        """Until when the file may go on being written before it is read regardless."""

    def refresh(self) -> bool:
        """Whether anything changed. That costs one `stat` when nothing has."""
        try:
            content = self._read_if_touched()
        except OSError as error:
            before = self.error
            self._signature = self._digest = None
            self.error = f"{self.path}: {error.strerror}"
            self.missing = isinstance(error, FileNotFoundError)
            return self.error != before
        if content is None or (digest := sha256(content).digest()) == self._digest:
            return False
        self._digest = digest
        try:
            if len(content) > self._most_bytes:
                raise ValueError(f"too large: the limit is {self._most_bytes >> 20} MiB")
            self.value, self.error = self._parse(content), None
        except ValueError as error:
            self.error = "\n".join(f"{self.path}: {line}" for line in str(error).splitlines())
        return True

    def _read_if_touched(self) -> bytes | None:
        if self._is_pipe:
            return None
        stat, self.missing = self.path.stat(), False
        signature = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        age_s = abs(time.time() - stat.st_ctime)
        if signature == self._signature or self._is_being_written(age_s):
            return None
        self._signature = None if age_s < TIMESTAMP_GRAIN_S else signature
        # What a shell's <(command) gives can be read only once.
        self._is_pipe = self.path.is_fifo()
        size = self._most_bytes if self._is_pipe else min(stat.st_size, self._most_bytes)
        with self.path.open("rb") as file:
            return file.read(size + 1)

    def _is_being_written(self, age_s: float) -> bool:
        now_s = time.monotonic()
        if self.value is not None and age_s < SETTLE_S:
            self._patience_s = self._patience_s or now_s + TIMESTAMP_GRAIN_S
            if now_s < self._patience_s:
                return True
        self._patience_s = None
        return False
