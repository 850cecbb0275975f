"""sysbench's own transactions, and reports on its table, on PostgreSQL, MySQL and MariaDB.

The real program plays them: each of its threads is one session. See `sysbench.lua`.
"""

import asyncio
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from bench.suite.workloads.postgres import PostgresServer
from bench.suite.workloads.workload import Address, Operation, Request, Server, Session
from dbsched_api.classes import WorkClass
from testbed import tools
from testbed.cgroups import Pod
from testbed.harness import Testbed
from testbed.sysbench import ROWS

_WRAPPER = Path(__file__).with_suffix(".lua")
_REPORTS = {
    "SELECT k % 997 AS bucket, COUNT(*), AVG(k), STDDEV_POP(id), MAX(c) FROM sbtest1 "
    "WHERE id BETWEEN {first} AND {last} GROUP BY bucket ORDER BY 2 DESC LIMIT 10": 100_000,
    "SELECT COUNT(DISTINCT SUBSTRING(c, 1, 4)), COUNT(DISTINCT SUBSTRING(pad, 1, 3)) FROM sbtest1 "
    "WHERE id BETWEEN {first} AND {last}": 100_000,
    "SELECT COUNT(*), SUM(k) FROM sbtest1 WHERE id BETWEEN {first} AND {last} "
    "AND (c LIKE '%12%34%56%' OR REVERSE(pad) LIKE '%789%')": 120_000,
    "SELECT SUBSTRING(b.c, 1, 2) AS prefix, COUNT(*), SUM(a.k) FROM sbtest1 a "
    "JOIN sbtest1 b ON b.id = a.k WHERE a.id BETWEEN {first} AND {last} GROUP BY prefix": 60_000,
    "SELECT AVG(k) FROM (SELECT k, RANK() OVER (PARTITION BY id % 100 ORDER BY k DESC) AS place "
    "FROM sbtest1 WHERE id BETWEEN {first} AND {last}) ranked WHERE place <= 10": 80_000,
}
"""In SQL that all three servers speak, each with the mean number of rows that it reads."""
_EXPORT = (
    "SELECT COUNT(DISTINCT k % 997), AVG(k), MAX(REVERSE(c)) FROM sbtest1 "
    "WHERE id BETWEEN {first} AND {last}"
)
_EXPORTED_ROWS = 50_000


def _transaction(distribution: str, draw: Random) -> Request:
    return distribution, str(draw.getrandbits(48))


def _over(rows: int, query: str, draw: Random) -> str:
    first = draw.randint(1, ROWS - rows)
    return query.format(first=first, last=first + rows)


def _report(draw: Random) -> Request:
    query, rows = draw.choice(list(_REPORTS.items()))
    return "sql", _over(round(rows * draw.uniform(0.5, 1.5)), query, draw)


def _export(draw: Random) -> Request:
    lock = "UPDATE sbtest1 SET k = k + 1 WHERE id = 1"
    return "sql", "BEGIN", lock, _over(_EXPORTED_ROWS, _EXPORT, draw), "COMMIT"


READ_WRITE = Operation(WorkClass.OLTP, partial(_transaction, "uniform"))
HOT_READ_WRITE = Operation(WorkClass.OLTP, partial(_transaction, "pareto"))
"""As with `--rand-type=pareto`: about half of these write to the first row."""
REPORT = Operation(WorkClass.OLAP, _report)
EXPORT = Operation(WorkClass.OLAP, _export)
"""It holds the first row while it scans."""


class SysbenchAddress(Address):
    def prepare(self) -> None:
        tools.apt("sysbench")
        options = "--rand-type=uniform", "--rand-seed=1", "--verbosity=1"
        command = self._command("oltp_read_write", "app", *options, "prepare")
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    @asynccontextmanager
    async def sessions(self, user: str, count: int) -> AsyncIterator[list[Session]]:
        async with AsyncExitStack() as exits:
            ours, theirs = zip(*(socket.socketpair() for _ in range(count)), strict=True)
            for end in (*ours, *theirs):
                exits.enter_context(end).setblocking(end in theirs)
            numbers = [end.fileno() for end in theirs]
            options = f"--threads={count}", "--time=0", f"--events={2**31 - 1}", "--verbosity=1"
            process = await asyncio.create_subprocess_exec(
                *self._command(str(_WRAPPER), user, *options, "run"),
                env=os.environ | {"SOCKETS": "\t".join(map(str, numbers))},
                pass_fds=numbers,
                stdout=2,  # It prints its errors there, and the caller's output may be data.
            )
            exits.push_async_callback(_end, process)
            for end in theirs:
                end.close()
            for end in ours:
                await _answer(end)
            yield [partial(_ask, end) for end in ours]

    def _command(self, test: str, user: str, *arguments: str) -> list[str]:
        url = urlsplit(self.url)
        driver = "mysql" if url.scheme == "mysql" else "pgsql"
        login = {"host": url.hostname, "port": url.port, "db": url.path.lstrip("/")}
        login |= {"user": user, "password": url.password}
        options = (f"--{driver}-{name}={value}" for name, value in login.items())
        common = f"--db-driver={driver}", f"--table-size={ROWS}"
        return ["sysbench", test, *common, *options, *arguments]


async def _ask(end: socket.socket, *fields: str) -> None:
    await asyncio.get_running_loop().sock_sendall(end, "\t".join(fields).encode() + b"\n")
    await _answer(end)


async def _answer(end: socket.socket) -> None:
    line = await asyncio.get_running_loop().sock_recv(end, 4096)
    if line != b"\n":
        raise RuntimeError(f"sysbench: {line.decode().strip() or 'it has exited'}")


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


class SysbenchPostgres(PostgresServer):
    def __init__(self, bed: Testbed, pod: Pod) -> None:
        super().__init__(bed, pod)
        self.address = address = SysbenchAddress(self.address.url)
        address.prepare()
        self.database.sql("VACUUM (ANALYZE, FREEZE) sbtest1")

    def tidy(self) -> None:
        self.database.sql("VACUUM (ANALYZE) sbtest1")
        super().tidy()


class SysbenchMysql(Server):
    work_class = WorkClass.OLTP
    dialect, flavor = "mysql", "mysql-9"

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        settings = {"innodb-buffer-pool-size": "512M", "skip-log-bin": "ON"}
        self.database = database = bed.mysql(pod, self.flavor, settings=settings)
        database.add_user("dba", "ALL ON *.*")
        url = f"mysql://dba:{database.password}@127.0.0.1:{database.port}/shop"
        self.address = address = SysbenchAddress(url)
        address.prepare()
        database.sql("ANALYZE TABLE sbtest1")


class SysbenchMariadb(SysbenchMysql):
    dialect = flavor = "mariadb"
