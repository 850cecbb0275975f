"""How soon a slow statement that holds a row gets the priority of a transaction that wants it."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import asyncpg
import numpy as np

from bench.inside.cases import PAYMENTS
from bench.inside.trial import KERNEL, WARM_UP_S
from bench.shop import Shop
from bench.statements.cases import DASHBOARDS
from bench.statements.trial import ALONE, await_sensor, policy, pooled_shop
from bench.trials import Figures
from dbsched_agent.linux import procfs
from testbed.load import LOOKUP, Load, report

WAITS = 15
CROWD_WARM_UP_S = 15
PATIENCE_S = 5.0
_SHARED = {"oltp": PAYMENTS, "reports": DASHBOARDS}
_LOOKUPS = replace(PAYMENTS, scripts=((LOOKUP, 1),))
"""In a crowd, payments wait for each other's rows so long that no writer would be demoted."""
CROWDS = {
    "transactions": Load(((f"BEGIN;\n{LOOKUP}\\sleep 200 ms\n{LOOKUP}COMMIT;", 1),), clients=500),
    "reports": replace(DASHBOARDS, clients=500),
}
_HOLD = """
UPDATE staging SET version = version + 1 WHERE id = {};
SELECT count(*) FROM (SELECT generate_series(1, 10000000000)) AS endless
"""


def try_inheritance(
    crowd: str | None, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    loads = _SHARED | ({"crowd": CROWDS[crowd], "oltp": _LOOKUPS} if crowd else {})
    figures = {arm: list[Figures]() for arm in arms if arm not in (ALONE, KERNEL)}
    with pooled_shop() as shop:
        for arm in list(figures) * rounds:
            with shop.agent(policy(shop, model=arm)) as agent:
                await_sensor(agent.start())
                figures[arm].append(_time_waits(shop, loads, duration_s))
    return figures


def _time_waits(shop: Shop, loads: dict[str, Load], duration_s: int) -> Figures:
    delays_s: list[float] = []

    def window(_: float) -> None:
        # The stopwatch must not wait for a CPU itself.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
        try:
            delays_s.extend(asyncio.run(_block(shop, row)) for row in range(1, WAITS + 1))
        finally:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))

    shop.play(loads, CROWD_WARM_UP_S if "crowd" in loads else WARM_UP_S, duration_s, window=window)
    return {"median_ms": 1000 * float(np.median(delays_s)), "longest_ms": 1000 * max(delays_s)}


async def _block(shop: Shop, row: int) -> float:
    """From when the waiter's title says that it waits. Each time both sessions are new."""
    holder, waiter, third = [await asyncpg.connect(shop.db.url()) for _ in range(3)]
    pid, waiter_pid = holder.get_server_pid(), waiter.get_server_pid()
    holding = asyncio.create_task(holder.execute(_HOLD.format(row)))
    await _until(lambda: os.sched_getscheduler(pid) != os.SCHED_OTHER)
    await asyncio.sleep(random.uniform(0, 0.2))
    waiting = asyncio.create_task(
        waiter.execute(f"UPDATE staging SET version = 0 WHERE id = {row}")
    )
    await _until(lambda: procfs.title(waiter_pid).endswith("waiting"))
    began_s = time.monotonic()
    await _until(lambda: os.sched_getscheduler(pid) == os.SCHED_OTHER)
    delay_s = time.monotonic() - began_s
    await third.execute("SELECT pg_cancel_backend($1)", pid)
    with suppress(asyncpg.QueryCanceledError):
        await holding
    await waiting
    for session in (holder, waiter, third):
        await session.close()
    return delay_s


async def _until(happened: Callable[[], bool]) -> None:
    async with asyncio.timeout(PATIENCE_S):
        await asyncio.sleep(0)
        while not happened():
            time.sleep(0.0002)  # The event loop's own sleep lasts a whole millisecond.
            await asyncio.sleep(0)


def try_sight(arms: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    """The share of the time in which the agent sees lock chains, on a server far past its means."""
    loads = {"oltp": replace(CROWDS["reports"], scripts=((report(3_000), 1),))}
    figures = {arm: list[Figures]() for arm in arms if arm not in (ALONE, KERNEL)}
    with pooled_shop() as shop:
        for arm in list(figures) * rounds:
            with shop.agent(policy(shop, model=arm)) as agent:
                await_sensor(agent.start())
                seen: list[bool] = []

                def window(seconds: float, seen: list[bool] = seen) -> None:
                    for _ in range(round(seconds)):
                        time.sleep(1)
                        seen.append(agent.live().pods[0].sight == "locks")

                shop.play(loads, WARM_UP_S, duration_s, window=window)
                figures[arm].append({"sees_locks": float(np.mean(seen))})
    return figures
