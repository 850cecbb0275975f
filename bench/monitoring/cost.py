"""What watching costs PostgreSQL at 500 connections: `python -m bench.monitoring.cost`.

The reports count as demoted, so the engine polls at its fastest. First, one transaction after
another waits for a report's lock, and the delay until the engine tells the loop is timed. Then
every transaction piles up behind one report.
"""

import argparse
import asyncio
import random
import time
from collections.abc import Awaitable

import asyncpg
import numpy as np

from dbsched_control.snapshot import DemotionLimit, Visibility
from testbed.cgroups import Node
from testbed.harness import Testbed
from testbed.load import TRANSACTION, Load, Pgbench, report
from testbed.observed import Observed, entry
from testbed.postgres import Postgres

PAYMENTS = Load(((TRANSACTION, 1),), clients=486, rate_per_s=500)
REPORTS = Load(((report(300_000), 1),), clients=12, rate_per_s=4, user="analyst")
WARM_UP_S = 8
PILE_UP_S = 5

BACKEND = "SELECT pid FROM pg_stat_activity WHERE application_name = 'dbsched'"
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'shop'"


async def cores(observed: Observed, backend: int, work: Awaitable[object]) -> str:
    """The CPU of the engine's backend, and of this process, while some work lasts."""

    def clocks() -> tuple[float, float, float]:
        cpu_s = observed.threads.cpu_s(backend)
        if cpu_s is None or observed.engine.visibility is not Visibility.LOCKS:
            raise RuntimeError(f"the engine lost its connection: {observed.engine.problem}")
        return time.monotonic(), cpu_s, time.process_time()

    before = clocks()
    await work
    wall_s, server_s, agent_s = np.subtract(clocks(), before)
    return f"{server_s / wall_s:.2%} | {agent_s / wall_s:.1%}"


async def time_waits(
    observed: Observed, holder: asyncpg.Connection, waiter: asyncpg.Connection, duration_s: int
) -> list[float]:
    """How long each lock wait had lasted when the engine signalled it."""
    pair, delays_s = [waiter.get_server_pid(), holder.get_server_pid()], []
    end_s = time.monotonic() + duration_s
    while time.monotonic() < end_s:
        await holder.execute("SELECT pg_advisory_lock(1)")
        await asyncio.sleep(random.uniform(0.2, 0.4))
        began_s = time.monotonic()
        waiting = asyncio.create_task(waiter.execute("SELECT pg_advisory_xact_lock(1)"))
        await observed.change()
        while pair not in observed.view.labels().blocks.tolist():
            await observed.change()
        delays_s.append(time.monotonic() - began_s)
        await holder.execute("SELECT pg_advisory_unlock(1)")
        await waiting
    return delays_s


async def run(db: Postgres, node: Node, duration_s: int) -> str:
    pod, clients = node.pods
    spec = entry(
        "postgresql",
        connection={"secretName": "monitor", "port": db.port},
        rules=[{"class": "olap", "user": "analyst"}, {"class": "olap", "cpuTimeOver": "2s"}],
        slo={"oltp": {"p99": "50ms"}},
    )
    whole_s = WARM_UP_S + duration_s + PILE_UP_S + 5
    for load in (PAYMENTS, REPORTS):
        Pgbench(load, db, clients.main, whole_s)
    holder, waiter = [await asyncpg.connect(db.url(user)) for user in ("analyst", "app")]
    async with Observed(pod, spec, db.secret) as observed:
        await asyncio.sleep(WARM_UP_S)
        labels = observed.view.labels()
        observed.engine.watch(labels.tid[labels.demotion_limit == DemotionLimit.READER].tolist())
        backend, connections = (int(db.sql(each, "postgres")) for each in (BACKEND, CONNECTIONS))
        waits = asyncio.create_task(time_waits(observed, holder, waiter, duration_s))
        steady = await cores(observed, backend, waits)
        async with holder.transaction():
            await holder.execute("SELECT FROM pgbench_branches FOR UPDATE")
            await asyncio.sleep(3)
            piled_up = await cores(observed, backend, asyncio.sleep(PILE_UP_S))
    holder.terminate()
    waiter.terminate()
    delays_ms = np.array(waits.result()) * 1e3
    seen = f"{np.median(delays_ms):.0f} / {delays_ms.max():.0f} of {len(delays_ms)}"
    return f"| {db.major} | {connections} | {steady} | {seen} | {piled_up} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="measured, for each version")
    parser.add_argument("--majors", type=int, nargs="+", default=(15, 18))
    options = parser.parse_args()
    print(
        "| PostgreSQL | Connections | Our backend | Engine and sensor "
        "| Wait seen after, ms: median / most | Piled up: our backend | Engine and sensor |\n"
        + "|---" * 7
        + "|"
    )
    with Testbed() as bed:
        node = bed.node
        pod = node.add_pod("db")
        node.add_pod("clients")
        for major in options.majors:
            settings = {"max_connections": 600}
            with Postgres(major, container=pod.main, scale=4, settings=settings) as db:
                db.trust_clients()
                print(asyncio.run(run(db, node, options.seconds)), flush=True)


if __name__ == "__main__":
    main()
