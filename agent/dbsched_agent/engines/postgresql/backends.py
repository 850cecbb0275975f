"""An instance's processes, as the host sees them."""

import asyncio
import os
import stat
from concurrent.futures import Future, ThreadPoolExecutor

from dbsched_agent.engines.postgresql.lineage import PROGRAMS, is_failover_agent
from dbsched_agent.engines.postgresql.sessions import BRIEF_S, Sessions
from dbsched_agent.engines.postgresql.titles import parse_title
from dbsched_agent.engines.session_engine import SessionThreads
from dbsched_agent.linux.threads import Matching, PodThreads, Thread

_LOGGING_IN = ("initializing", "authentication", "startup")


class Backends(SessionThreads):
    def __init__(self, threads: PodThreads) -> None:
        super().__init__(threads)
        self._postmaster: int | None = None
        self.followers = Matching(threads, _is_follower)
        self.failover_agents = Matching(threads, is_failover_agent)
        self._reader = ThreadPoolExecutor(1, "postmaster")
        self._status: Future[str | None] | None = None

    def locate(self, own_pid: int, user: str) -> bool:
        """Find our own backend, which proves that the server we reached is this pod's."""
        servers = {t.container for t in self._threads.by_tid.values() if t.name in PROGRAMS}
        for container in servers:
            self._threads.request_missing(container, [own_pid])
            known = self._threads.by_ns_tid(container, own_pid)
            thread = self._threads.reread(known.tid) if known else None
            if thread and thread.name in PROGRAMS and f" {user} " in thread.title:
                self.container, self._postmaster = container, thread.parent_pid
                self.ask_status()
                return True
        return False

    def login_pending(self, user: str, database: str) -> bool:
        """Whether a backend is still logging in as we would, whoever started it."""

        def pending(thread: Thread | None) -> bool:
            if thread is None or f" {user} {database} " not in thread.title:
                return False
            return thread.title.rpartition(") ")[2].startswith(_LOGGING_IN)

        suspects = [each.tid for each in self._threads.by_tid.values() if pending(each)]
        return any(pending(self._threads.reread(tid)) for tid in suspects)

    def any_client(self, sessions: Sessions) -> bool:
        rows = (session.row for session in reversed(sessions.by_pid.values()))
        clients = (row.pid for row in rows if row.backend_type == "client backend")
        return any(self.cpu_s(pid) is not None for pid in clients)

    def meter(self, sessions: Sessions) -> None:
        """Charge each running statement with the CPU time that it has had since the last poll."""
        for pid, session in sessions.busy.items():
            row = session.row
            age_s = sessions.now - (row.statement_at or sessions.now)
            if session.active and not row.leader and age_s >= BRIEF_S:
                for member in (pid, *sessions.workers.get(pid, ())):
                    if (cpu_s := self.cpu_s(member)) is not None:
                        session.cpu_s += cpu_s - session.cpu_marks.get(member, cpu_s)
                        session.cpu_marks[member] = cpu_s

    def ask_status(self) -> None:
        """Nothing tells a session that a smart shutdown has begun. The file is read on a thread,
        and not again until that returns, since the volume that it is on may hang."""
        if self._postmaster is not None and (self._status is None or self._status.done()):
            self._status = self._reader.submit(_read_status, self._postmaster)

    async def status(self) -> str | None:
        """The postmaster's word when last asked, such as `stopping`; None if it cannot be had."""
        if self._status is None:
            return None
        if not self._status.done():
            await asyncio.wait([asyncio.wrap_future(self._status)], timeout=0.05)
        return self._status.result() if self._status.done() else "unanswered"


def _is_follower(thread: Thread) -> bool:
    title = parse_title(thread.title)
    return title is not None and title.kind == "follower"


def _read_status(postmaster: int) -> str | None:
    # The pod decides what is at this path, so it is opened only once known to be a plain file.
    try:
        handle = os.open(f"/proc/{postmaster}/cwd/postmaster.pid", os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                return None
            with open(f"/proc/self/fd/{handle}", "rb") as file:
                return file.read(8192).split(b"\n")[7].decode().strip()
        finally:
            os.close(handle)
    except (OSError, IndexError, UnicodeDecodeError):
        return None
