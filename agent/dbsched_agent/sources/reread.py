"""A file that people edit while the agent runs."""

import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

TIMESTAMP_GRAIN_S = 2.0
"""Two writes this close may leave one timestamp, so a file this young is compared by content."""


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
        self._digest, self.missing = digest, False
        try:
            if len(content) > self._most_bytes:
                raise ValueError(f"too large: the limit is {self._most_bytes >> 20} MiB")
            self.value, self.error = self._parse(content), None
        except ValueError as error:
            self.error = "\n".join(f"{self.path}: {line}" for line in str(error).splitlines())
        return True

    def _read_if_touched(self) -> bytes | None:
        stat = self.path.stat()
        signature = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if signature == self._signature:
            return None
        young = abs(time.time() - stat.st_ctime) < TIMESTAMP_GRAIN_S
        self._signature = None if young else signature
        with self.path.open("rb") as file:
            return file.read(min(stat.st_size, self._most_bytes) + 1)
