"""What a user could set up in an afternoon."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass

import asyncpg

from bench.suite.peers.peer import Peer, View
from dbsched_api.classes import WorkClass


@dataclass(frozen=True)
class Weights(Peer):
    """Each pod's request is multiplied by its class's factor, whether or not the node has room."""

    oltp: float
    vector: float
    olap: float

    async def steer(self, view: View) -> None:
        factors = (self.oltp, self.vector, self.olap, 1.0)
        view.request(
            {
                name: pod.size.request_cores * factors[pod.work_class.rank]
                for name, pod in view.pods.items()
            }
        )


@dataclass(frozen=True)
class Idle(Peer):
    """`cpu.idle` on the pods of this class and of less urgent ones."""

    start: WorkClass

    async def steer(self, view: View) -> None:
        for pod in view.pods.values():
            if pod.work_class.rank >= self.start.rank:
                (pod.cgroup.path / "cpu.idle").write_text("1")

    def undo(self, view: View) -> None:
        for pod in view.pods.values():
            (pod.cgroup.path / "cpu.idle").write_text("0")
        super().undo(view)


@dataclass(frozen=True)
class Renice(Weights):
    """Static weights, and a DBA's script that demotes reports and vacuum once a second."""

    nice: int | None
    """None is SCHED_IDLE."""

    async def steer(self, view: View) -> None:
        await super().steer(view)
        connection = await asyncpg.connect(view.pods["orders"].url, user="postgres", ssl=False)
        try:
            while True:
                for (pid,) in await connection.fetch(
                    "SELECT pid FROM pg_stat_activity "
                    "WHERE usename = 'analyst' OR query LIKE 'VACUUM%'"
                ):
                    with suppress(ProcessLookupError):
                        self._demote(pid)
                await asyncio.sleep(1)
        finally:
            connection.terminate()

    def _demote(self, pid: int) -> None:
        if self.nice is None:
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
        else:
            os.setpriority(os.PRIO_PROCESS, pid, self.nice)
