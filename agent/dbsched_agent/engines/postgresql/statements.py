"""PostgreSQL's statements: the sensor has their text, and parallel workers share them."""

import time

from dbsched_agent.engines.postgresql import dialect
from dbsched_agent.engines.postgresql.titles import parse_title
from dbsched_agent.engines.statements.tracker import Running, Statements
from dbsched_agent.linux.bpf.requests import WORKER, Event
from dbsched_agent.linux.threads import PodThreads, process_cpu_s

POSTGRES_EPOCH_S = 946_684_800


class PostgresStatements(Statements):
    def __init__(self, threads: PodThreads, container: str) -> None:
        super().__init__(threads, container)
        self._attached_s = time.monotonic()

    def _begin(self, session: int, event: Event) -> Running:
        query_id, application, head, tail = event.statement
        said, at = dialect.read(head, tail, query_id), event.started_at
        shape = self._shapes[said.shape]
        attached_at = 1e6 * (time.time() - (time.monotonic() - self._attached_s) - POSTGRES_EPOCH_S)
        partial = 0 < at < attached_at
        return Running(
            session, said, shape, application, at, event.began_s, said.may_write, partial=partial
        )

    def _session_of(self, event: Event) -> int | None:
        if not event.flags & WORKER:
            return event.tid
        thread = self._threads.reread(event.tid)
        title = parse_title(thread.title) if thread else None
        leader = self._threads.by_ns_tid(self._container, title.leader) if title else None
        return leader.tid if leader else None

    def _cpu_s(self, tid: int) -> float | None:
        return process_cpu_s(tid)
