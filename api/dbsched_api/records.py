"""An agent's history or trace: gzipped JSON lines, of which only one is unpacked at a time."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeVar, overload

from pydantic import BaseModel, ValidationError

R = TypeVar("R", bound=BaseModel)

# An agent keeps 16 MiB of gzip and eight days, which is 70,000 frames of a trace. Those of a node
# full of idle pods shrink more than a hundredfold.
MAX_BYTES = 64 << 20
MAX_UNPACKED_BYTES = 4 << 30
MAX_LINES = 150_000
MAX_LINE_BYTES = 2 << 20


class Records(Sequence[R]):
    """Checked whole when it is made, which raises a ValueError that says what is wrong. With
    `lazily` only its size is, and each record when it is reached.

    Each iteration, index or slice unpacks it again from the start. A repeated line counts once: an
    agent that is killed while it seals a segment files those lines twice.
    """

    def __init__(self, body: bytes, model: type[R], lazily: bool = False) -> None:
        if len(body) > MAX_BYTES:
            raise ValueError(f"too large: the limit is {MAX_BYTES >> 20} MiB of gzip")
        self._body, self._model = body, model
        # Unpacking is far quicker than parsing, so every limit is checked before any line is read.
        first_seen: dict[int, int] = {}
        for number, line in self._lines():
            first_seen.setdefault(hash(line), number)
        self._numbers = frozenset(first_seen.values())
        for _ in () if lazily else self:
            pass

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[R]:
        return (self._parse(*each) for each in self._distinct())

    @overload
    def __getitem__(self, at: int) -> R: ...
    @overload
    def __getitem__(self, at: slice) -> list[R]: ...
    def __getitem__(self, at: int | slice) -> R | list[R]:
        wanted = range(len(self))[at]
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][0]
        lines = enumerate(islice(self._distinct(), max(wanted, default=-1) + 1))
        found = {index: self._parse(*each) for index, each in lines if index in wanted}
        return [found[index] for index in wanted]

    def _distinct(self) -> Iterator[tuple[int, bytes]]:
        return (each for each in self._lines() if each[0] in self._numbers)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        number = unpacked = 0
        try:
            with io.BufferedReader(gzip.GzipFile(fileobj=io.BytesIO(self._body)), 1 << 18) as file:
                while line := file.readline(MAX_LINE_BYTES + 1):
                    number, unpacked = number + 1, unpacked + len(line)
                    if len(line) > MAX_LINE_BYTES:
                        raise ValueError(
                            f"line {number}: over the limit of {MAX_LINE_BYTES >> 20} MiB"
                        )
                    if number > MAX_LINES or unpacked > MAX_UNPACKED_BYTES:
                        raise ValueError(
                            f"too large: the limits are {MAX_LINES:,} lines, "
                            f"and {MAX_UNPACKED_BYTES >> 30} GiB unpacked"
                        )
                    yield number, line
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"not a whole gzip file, as an agent serves: {error}") from None

    def _parse(self, number: int, line: bytes) -> R:
        try:
            return self._model.model_validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "record"
            raise ValueError(f"line {number}: {field:.200}: {first['msg']}") from None
