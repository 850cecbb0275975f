"""An application with asyncpg's own pool. It writes pgbench's log, and is read in the same way."""

import asyncio
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

import asyncpg

from testbed.cgroups import Container
from testbed.load import Load, Operations, read_log
from testbed.postgres import Postgres

ACCOUNTS, REPORT_ROWS = 1_000_000, 200_000
_REPORT = """
SELECT count(DISTINCT aid % 997), avg(abalance), stddev(abalance) FROM pgbench_accounts
WHERE aid BETWEEN $1 AND $2
"""


class Driver:
    """Runs payments and endless reports, at the rate and in the number of these loads."""

    def __init__(
        self,
        oltp: Load,
        reports: Load | None,
        db: Postgres,
        client: Container,
        size: int,
        run_s: int,
    ) -> None:
        self._folder, self._ends_at, self._rate = db.folder, time.time() + run_s, oltp.rate_per_s
        numbers = size, run_s, round(oltp.rate_per_s or 0), reports.clients if reports else 0
        command = [sys.executable, "-m", __name__, db.url(), str(db.folder), *map(str, numbers)]
        self._process = client.spawn(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})

    def operations(self, name: str, start: float, end: float) -> Operations:
        if self._process.wait():
            raise RuntimeError("the driver failed")
        rate = self._rate if name == "oltp" else None
        return read_log(self._folder / f"{name}.log", start, end, rate, self._ends_at)


async def _pay(pool: Any) -> None:
    aid, tid, bid = random.randint(1, ACCOUNTS), random.randint(1, 100), random.randint(1, 10)
    async with pool.acquire() as session, session.transaction():
        await session.execute(
            "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = $1", aid
        )
        await session.execute(
            "UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = $1", tid
        )
        await session.execute(
            "UPDATE pgbench_branches SET bbalance = bbalance + 1 WHERE bid = $1", bid
        )
        await session.execute(
            "INSERT INTO pgbench_history VALUES ($1, $2, $3, 1, now())", tid, bid, aid
        )


async def _play(url: str, folder: Path, size: int, run_s: int, rate: int, reporters: int) -> None:
    async def keep(_: Any) -> None:
        """asyncpg would otherwise spend a round trip on resetting each session that returns."""

    pool = await asyncpg.create_pool(url, min_size=size, max_size=size, reset=keep)
    ends_at, lines = time.time() + run_s, {"oltp": list[str](), "reports": list[str]()}

    def log(name: str, began: float) -> None:
        now = time.time()
        lines[name].append(f"0 0 {1e6 * (now - began):.0f} 0 {int(now)} {now % 1 * 1e6:.0f}\n")

    async def pay(began: float) -> None:
        await _pay(pool)
        log("oltp", began)

    async def keep_reporting() -> None:
        while (began := time.time()) < ends_at:
            first = random.randint(1, ACCOUNTS - REPORT_ROWS)
            await pool.fetch(_REPORT, first, first + REPORT_ROWS)
            log("reports", began)

    async with asyncio.TaskGroup() as group:
        for _ in range(reporters):
            group.create_task(keep_reporting())
        due = time.time()
        while (due := due + random.expovariate(rate)) < ends_at:
            await asyncio.sleep(due - time.time())
            group.create_task(pay(due))
    for name, logged in lines.items():
        (folder / f"{name}.log").write_text("".join(logged))


if __name__ == "__main__":
    asyncio.run(_play(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])))
