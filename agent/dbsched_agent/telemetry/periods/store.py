"""Periods on disk, in SQLite: each a gzipped JSON line, so an answer is their concatenation."""

import gzip
import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dbsched_api.periods import LONGEST_PERIOD_S, MOST_CALM, MOST_SLOW, Period

log = logging.getLogger(__name__)

MOST_BYTES = 96 << 20
MOST_AGE_S = 8 * 24 * 3600.0

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -512;
CREATE TABLE IF NOT EXISTS periods (pod TEXT, start REAL, end REAL, slow INTEGER, line BLOB);
CREATE UNIQUE INDEX IF NOT EXISTS by_pod ON periods (pod, start);
CREATE INDEX IF NOT EXISTS by_time ON periods (start, end, slow, pod);
"""
_FILED = "INSERT OR REPLACE INTO periods VALUES (?, ?, ?, ?, ?)"
_OLDEST = "DELETE FROM periods WHERE rowid IN (SELECT rowid FROM periods ORDER BY start LIMIT 500)"
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_BETWEEN = """
SELECT rowid, slow FROM periods INDEXED BY by_time
WHERE start BETWEEN :since - 3 * :longest AND :until AND (:pod IS NULL OR pod = :pod)
  AND end > CASE WHEN slow THEN :since ELSE :since - :longest END
ORDER BY start
"""


class Store:
    """It waits for the disk, so call it from one thread of its own. No failure there is raised."""

    def __init__(self, path: Path, most_bytes: int = MOST_BYTES) -> None:
        self._path, self._most_bytes = path, most_bytes
        self._database: sqlite3.Connection | None = None
        self._failing = False

    def write(self, periods: Sequence[Period]) -> None:
        """One that is still open may be written again when it has grown."""
        try:
            with self._open() as database:
                database.executemany(_FILED, map(_row, periods))
                if periods:
                    too_old_s = periods[-1].start_s - MOST_AGE_S
                    database.execute("DELETE FROM periods WHERE start < ?", [too_old_s])
                while database.execute(_USED_BYTES).fetchone()[0] > self._most_bytes:
                    database.execute(_OLDEST)
            self._failing = False
        except (OSError, sqlite3.Error) as error:
            self._failed(error)

    def read(self, since_s: float, until_s: float, pod: str | None) -> bytes | None:
        """One gzip file. None if the store cannot be read."""
        asked = {"since": since_s, "until": until_s, "pod": pod, "longest": LONGEST_PERIOD_S}
        try:
            database = self._open()
            found = database.execute(_BETWEEN, asked).fetchall()
            slow, calm = ([id_ for id_, slow in found if slow == each] for each in (True, False))
            chosen = {*slow[-MOST_SLOW:], *_spread(calm)}
            line = "SELECT line FROM periods WHERE rowid = ?"
            lines = (
                database.execute(line, [id_]).fetchone()[0] for id_, _ in found if id_ in chosen
            )
            return b"".join(lines)
        except (OSError, sqlite3.Error) as error:
            self._failed(error)
            return None

    def close(self) -> None:
        if self._database:
            with closing(self._database):
                self._database = None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._path.touch(0o600)
            self._database = sqlite3.connect(self._path)
            self._database.executescript(_SCHEMA)
        return self._database

    def _failed(self, error: Exception) -> None:
        if not self._failing:
            log.warning("the record of periods will have gaps: %s", error)
        self._failing = True
        self.close()
        if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self._path.replace(self._path.with_suffix(".damaged"))


def _row(period: Period) -> tuple[str, float, float, bool, bytes]:
    line = gzip.compress(period.model_dump_json().encode() + b"\n", compresslevel=4, mtime=0)
    return period.pod, period.start_s, period.end_s, period.slow is not None, line


def _spread(ids: list[int]) -> list[int]:
    """Pods' periods end together, so a plain stride could fall on the same few pods each time."""
    share = MOST_CALM / max(len(ids), MOST_CALM)
    return [id_ for place, id_ in enumerate(ids) if place * 0.6180339887 % 1 < share]
