"""The record of every change in force, written before the change is made.

It is two files with the same records, overwritten in place one after the other, so one is always
whole. They are never synced: what they describe does not outlive a boot, and neither need they.
That, and space reserved in advance, keeps a slow or full disk from delaying a lift.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from dbsched_agent.actuators.records import (
    ContainerRecord,
    FileRecord,
    Mark,
    ThreadRecord,
    remounted,
)
from dbsched_agent.actuators.report import Knob
from dbsched_agent.state import JOURNAL_COPIES

VERSION = 2
"""Version 1 is the same without slices."""
RESERVE_BYTES = 64 << 10
MAX_BYTES = 8 << 20

K = TypeVar("K")
R = TypeVar("R", FileRecord, ThreadRecord, ContainerRecord)


class JournalError(Exception):
    """The journal cannot be read or written."""


class JournalBusy(JournalError):
    """Another process has it."""


class Section(Generic[K, R]):
    """The records of one kind, each kept with its line so that a save encodes nothing twice."""

    def __init__(self, kind: str, seed: int) -> None:
        self.records: dict[K, R] = {}
        """To read. Change it through `put` and `drop`."""
        self.lines: dict[K, bytes] = {}
        self.dirty = False
        self._kind, self._seed = kind, seed
        self._stored: dict[K, R] = {}

    def put(self, record: R, stored: R | None = None) -> None:
        """`stored` goes to disk in its place, and must be enough to undo it."""
        key: Any = record.key
        self.records[key], stored = record, stored or record
        if self._stored.get(key) != stored:
            self._stored[key], self.dirty = stored, True
            self.lines[key] = _line({self._kind: stored._asdict()}, self._seed)

    def revise(self, record: R) -> None:
        """In memory alone: what is stored is enough to undo this too."""
        key: Any = record.key
        self.records[key] = record

    def drop(self, key: K) -> None:
        if self.records.pop(key, None):
            del self.lines[key], self._stored[key]
            self.dirty = True


class Journal:
    """Loads what is there. Raises `JournalBusy` while another is open, unless told not to lock."""

    def __init__(self, folder: Path, boot_id: str, lock: bool = True) -> None:
        # Checksums start from the boot's id, so no line of an earlier boot is ever believed.
        self._boot_id, self._seed = boot_id, zlib.crc32(boot_id.encode())
        self.files = Section[str, FileRecord]("file", self._seed)
        self.threads = Section[tuple[int, Knob], ThreadRecord]("thread", self._seed)
        self.containers = Section[str, ContainerRecord]("container", self._seed)
        self.damage: str | None = None
        """Set if neither copy was whole, so that some change may be beyond undoing."""
        self._sections: tuple[Section[Any, Any], ...] = (self.files, self.containers, self.threads)
        self._copies = [folder / name for name in JOURNAL_COPIES]
        self._used = dict.fromkeys(self._copies, MAX_BYTES)
        self._lock: int | None = None
        self._remounted = False
        try:
            if lock:
                # The folder itself, since on a full disk a lock file could not be made.
                self._lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._load()
        except (OSError, JournalError) as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise JournalBusy(f"another process is using the journal in {folder}") from None
            raise JournalError(f"cannot read the journal in {folder}: {error}") from error
        self.files.dirty = True

    def __len__(self) -> int:
        return sum(len(section.records) for section in self._sections)

    def save(self) -> None:
        """Raises `JournalError`, and then no change may be made but an undoing."""
        if self._lock is None or not any(section.dirty for section in self._sections):
            return
        if self._remounted and len(self):
            return
        lines = [line for section in self._sections for line in section.lines.values()]
        for copy in list(self._copies):
            # Opposite orders, so that two copies cut short have lost different records.
            body = b"".join(lines if copy.name == JOURNAL_COPIES[0] else reversed(lines))
            header = {"version": VERSION, "boot": self._boot_id, "checksum": zlib.crc32(body)}
            try:
                self._write(copy, _line(header, 0) + body)
            except OSError as error:
                self._repair_first(copy)
                raise JournalError(f"cannot write {copy}: {error.strerror}") from error
        for section in self._sections:
            section.dirty = False

    def remount(self, old: str, new: str) -> None:
        """Rewrite its paths for another mount. It is then good only for undoing.

        It is not saved again until it is empty, so what is left is still there for its author.
        """
        self._remounted = True
        for section in self._sections:
            for key, record in list(section.records.items()):
                section.drop(key)
                section.put(remounted(record, old, new))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _write(self, copy: Path, content: bytes) -> None:
        if len(content) > MAX_BYTES:
            raise JournalError(f"the journal would be larger than its limit of {MAX_BYTES} bytes")
        size = (len(content) // RESERVE_BYTES + 1) * RESERVE_BYTES
        descriptor = os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            size_before = os.fstat(descriptor).st_size
            if size > size_before:
                os.posix_fallocate(descriptor, 0, size)
            rest, offset = content.ljust(min(self._used[copy], size), b"\0"), 0
            self._used[copy] = max(self._used[copy], len(content))
            while offset < len(rest):
                offset += os.pwrite(descriptor, rest[offset:], offset)
            if size < size_before:
                os.ftruncate(descriptor, size)
            self._used[copy] = len(content)
        finally:
            os.close(descriptor)

    def _repair_first(self, copy: Path) -> None:
        """While one copy is torn, the other must not be touched."""
        self._copies.sort(key=lambda each: each != copy)

    def _load(self) -> None:
        whole, salvage = [], []
        for copy in list(self._copies):
            content = copy.read_bytes().rstrip(b"\0") if copy.exists() else b""
            first, _, body = content.partition(b"\n")
            header = next(_checked_entries(first, 0), None)
            if header and header["boot"] != self._boot_id:
                continue
            if header and header["version"] not in (1, VERSION):
                raise JournalError(
                    f"it has version {header['version']}, and this dbsched reads up to {VERSION}; "
                    "run `dbsched restore` with the release that wrote it"
                )
            if header and header["checksum"] == zlib.crc32(body):
                whole.append(body)
            elif copy.exists():
                salvage.append(content)
                self._repair_first(copy)
        if salvage and not whole:
            self.damage = "the journal was damaged; only its intact records could be undone"
        for content in whole[:1] or salvage:
            for entry in _checked_entries(content, self._seed):
                self._decode(entry)

    def _decode(self, entry: dict[str, Any]) -> None:
        ((kind, fields),) = entry.items()
        fields = {name: _frozen(value) for name, value in fields.items()}
        if kind == "container":
            marks = tuple(Mark(Knob(knob), *rest) for knob, *rest in fields.pop("marks"))
            self.containers.put(ContainerRecord(**fields, marks=marks))
        elif kind == "file":
            self.files.put(FileRecord(knob=Knob(fields.pop("knob")), **fields))
        else:
            self.threads.put(ThreadRecord(knob=Knob(fields.pop("knob")), **fields))


def _line(entry: dict[str, Any], seed: int) -> bytes:
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text, seed), text)


def _checked_entries(content: bytes, seed: int) -> Iterator[dict[str, Any]]:
    for line in content.split(b"\n"):
        checksum, _, text = line.partition(b" ")
        if text and checksum == b"%08x" % zlib.crc32(text, seed):
            yield json.loads(text)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
