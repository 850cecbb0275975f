"""The sessions that have lately been at work. None of it depends on rules, so views share it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dbsched_agent.engines.mysql.connection import text
from dbsched_agent.engines.mysql.queries import Row
from dbsched_agent.linux.threads import PodThreads, Thread

PROGRAMS = ("mysqld", "mariadbd", "mysqld-debug")
RECENT_S = 2
"""A session is forgotten when it has been idle for longer."""


def row_of(record: Sequence[Any]) -> Row:
    id_, tid, *names, age_s, idle_s, head, tail, digest, application = record
    user, database, command, state = map(text, names)
    ages = float(age_s or 0), idle_s or 0
    who = id_, tid or 0, user, database
    return Row(*who, command, state, *ages, head, tail, text(digest), text(application))


def is_server(thread: Thread, threads: PodThreads) -> bool:
    """MySQL names its threads after their jobs, so this goes by the process."""
    return threads.by_tid.get(thread.pid, thread).name in PROGRAMS


class Sessions:
    def __init__(self) -> None:
        self.by_tid: dict[int, Row] = {}
        """By the server's id for the thread. The thread cache hands threads on."""
        self.changed: set[int] = set()
        """The threads whose rows the last poll brought or ended."""
        self._former: dict[int, Row] = {}

    def update(self, rows: Iterable[Row], asked: Collection[int] | None) -> None:
        """Take in a poll that asked for these threads, or with None for all."""
        seen = {row.tid: row for row in rows}
        ended = (self.by_tid.keys() if asked is None else self.by_tid.keys() & asked) - seen.keys()
        former = {tid: self.by_tid.pop(tid) for tid in ended}
        self._former = former if asked is None else self._former | former
        self.by_tid |= seen
        self.changed = ended | seen.keys()

    def last_on(self, tid: int) -> Row | None:
        """The sensor counts a session's last operations after it has gone."""
        return self.by_tid.get(tid) or self._former.get(tid)
