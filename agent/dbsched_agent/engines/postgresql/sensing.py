"""One PostgreSQL under the statement sensor."""

from collections.abc import Callable

from dbsched_agent.engines.postgresql.binary import binary_of
from dbsched_agent.engines.postgresql.lineage import find_postmaster
from dbsched_agent.engines.postgresql.lock_waits import LockWaits
from dbsched_agent.engines.postgresql.statements import PostgresStatements
from dbsched_agent.engines.sensor import Watch
from dbsched_agent.engines.statements.sensing import Owner, Sensing
from dbsched_agent.linux.bpf.requests import Binary
from dbsched_agent.linux.threads import Thread


class PostgresSensing(Sensing[PostgresStatements, LockWaits]):
    def __init__(self, engine: Owner, knows_holder: Callable[[int, float], bool]) -> None:
        super().__init__(engine)
        self.knows_holder, self.any_writer_demoted = knows_holder, self._any_writer_demoted

    def demoted(self) -> set[int]:
        return self._engine.demoted

    def after_look(self) -> None:
        assert self.lock_waits
        self._ask()
        self.suspect(self.lock_waits.suspects)
        if self.lock_waits.explained:
            # The holder may have turned slow since the poll that found it.
            self._engine.signal()

    def _find_server(self, container: str | None) -> Thread | None:
        return find_postmaster(self._threads.by_tid, container)

    def _binary_of(self, pid: int) -> Binary:
        return binary_of(pid)

    def _follow(self, watch: Watch, container: str) -> tuple[PostgresStatements, LockWaits]:
        return PostgresStatements(self._threads, container), LockWaits(watch, self)
