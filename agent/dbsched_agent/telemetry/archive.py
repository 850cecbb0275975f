"""A folder of JSON lines that never outgrows its size: the oldest make way."""

import gzip
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

from dbsched_agent.state import write_whole

SEGMENTS = 64


class Archive:
    """Lines go to `open.jsonl`, which is sealed as `<end time>.jsonl.gz` when it is large or old.

    Gzip files that follow one another are one gzip file, so sample decompresses nothing.
    """

    def __init__(self, folder: Path, most_bytes: int, most_age_s: float) -> None:
        self._folder, self._open = folder, folder / "open.jsonl"
        self._most_bytes, self._most_age_s = most_bytes, most_age_s
        self._began_s: float | None = None

    def append(self, line: bytes, now_s: float) -> None:
        # The open segment may end in half a line after a crash or a full disk. Sealing drops that.
        began_s, self._began_s = self._began_s, None
        if (
            began_s is None
            or now_s - began_s > self._most_age_s / SEGMENTS
            or self._open.stat().st_size > self._most_bytes / SEGMENTS
        ):
            self._seal(now_s)
            began_s = now_s
        with self._open.open("ab") as segment:
            segment.write(line)
        self._began_s = began_s

    def read(self, since_s: float, unfiled: bytes, until_s: float = inf) -> Iterator[bytes]:
        """The parts of one gzip file with every line of that time, and some from either side."""
        sealed = [path for path in self._sealed() if _end_s(path) >= since_s]
        del sealed[sum(_end_s(path) <= until_s for path in sealed) + 1 :]
        latest = self._whole_lines() + unfiled
        for path in sealed:
            # A slow reader can be overtaken by the oldest making way.
            with suppress(FileNotFoundError):
                yield path.read_bytes()
        yield gzip.compress(latest, compresslevel=1)

    def _seal(self, now_s: float) -> None:
        self._folder.mkdir(exist_ok=True)
        sealed = self._sealed()
        if lines := self._whole_lines():
            # Names keep their order, and stay apart, even if the clock is set back.
            end_s = max([int(now_s) + 1, *(_end_s(path) + 1 for path in sealed[-1:])])
            sealed.append(self._folder / f"{end_s:012d}.jsonl.gz")
            write_whole(sealed[-1], gzip.compress(lines, compresslevel=4))
        self._open.unlink(missing_ok=True)
        room = self._most_bytes * (1 - 2 / SEGMENTS)
        for path in reversed(sealed):
            room -= path.stat().st_size
            if room < 0 or _end_s(path) < now_s - self._most_age_s:
                path.unlink()

    def _sealed(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.jsonl.gz"))

    def _whole_lines(self) -> bytes:
        content = self._open.read_bytes() if self._open.exists() else b""
        return content[: content.rfind(b"\n") + 1]


def _end_s(segment: Path) -> int:
    return int(segment.name.partition(".")[0])
