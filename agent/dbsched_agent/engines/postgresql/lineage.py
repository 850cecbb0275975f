"""Whom a process in a PostgreSQL pod works for, by where it came from rather than by its name."""

import re
from collections.abc import Iterator, Mapping

from dbsched_agent.engines.postgresql import titles
from dbsched_agent.engines.postgresql.titles import parse_title
from dbsched_agent.engines.programs import FAILOVER_AGENTS, program_of
from dbsched_agent.linux import procfs
from dbsched_agent.linux.threads import Thread

PROGRAMS = ("postgres", "postmaster")
MAX_GENERATIONS = 32

# pgBackRest, WAL-G and Barman also move WAL from a daemon or a sidecar of their own.
_WAL_COMMAND = re.compile(
    r"\b(archive-(push|get)|wal-(push|fetch|prefetch|receive|archive|restore)|pg_receivewal)\b"
)

Processes = Mapping[int, Thread]


def is_server(thread: Thread, processes: Processes) -> bool:
    """Any program can take a backend's title, but a backend also has its parent's name."""
    parent = processes.get(thread.parent_pid)
    forked = parent is not None and parent.name == thread.name
    return thread.name in PROGRAMS or (forked and thread.title.startswith(titles.PROGRAM))


def find_postmaster(processes: Processes, container: str | None) -> Thread | None:
    """A server process that has children of its kind, and no parent of it."""
    for child in processes.values():
        parent = processes.get(child.parent_pid)
        if parent and child.name in PROGRAMS and container in (None, child.container):
            above = processes.get(parent.parent_pid)
            if parent.name in PROGRAMS and not (above and above.name in PROGRAMS):
                return parent
    return None


def client_behind(thread: Thread, processes: Processes) -> Thread | None:
    """The client's backend that started a program, as COPY does."""
    backend = _backend_behind(thread, processes)
    title = backend and parse_title(backend.title)
    return backend if title and title.kind in ("client", "worker") else None


def does_wal_work(thread: Thread, processes: Processes) -> bool:
    """Whether a program archives or restores WAL, or does anything else for the server itself."""
    if _backend_behind(thread, processes):
        return not client_behind(thread, processes)
    ancestry = list(_ancestry(thread, processes))
    if any(_WAL_COMMAND.search(each.title) for each in ancestry):
        return True
    # A daemon has shed its parent and its session, but may still be in the data directory.
    oldest = ancestry[-1]
    directory = None if oldest.is_main else procfs.working_directory(oldest.pid)
    servers = (each for each in processes.values() if each.name in PROGRAMS)
    server = next(servers, None) if directory else None
    return server is not None and procfs.working_directory(server.pid) == directory


def is_failover_agent(process: Thread) -> bool:
    return program_of(process) in FAILOVER_AGENTS


def does_failover_work(thread: Thread, processes: Processes) -> bool:
    """A failover agent waits for the programs that it starts, such as pg_isready and pg_ctl."""
    return any(map(is_failover_agent, _ancestry(thread, processes)))


def _backend_behind(thread: Thread, processes: Processes) -> Thread | None:
    # Each child of the postmaster leads a session, which outlasts the shell in between.
    for process in _ancestry(thread, processes):
        for ancestor in filter(None, map(processes.get, (process.parent_pid, process.session))):
            parent = processes.get(ancestor.parent_pid)
            under_postmaster = parent is not None and parent.name in PROGRAMS
            titled = ancestor.title.startswith(titles.PROGRAM)
            if is_server(ancestor, processes) and (titled or under_postmaster):
                return ancestor
    return None


def _ancestry(thread: Thread, processes: Processes) -> Iterator[Thread]:
    """Its process and those above, short of the server and of pid 1, which adopts any orphan."""
    process = processes.get(thread.pid, thread)
    for _ in range(MAX_GENERATIONS):
        yield process
        parent = processes.get(process.parent_pid)
        if parent is None or parent.ns_tid == 1 or is_server(parent, processes):
            return
        process = parent
