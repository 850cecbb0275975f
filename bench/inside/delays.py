"""Two delays under load: until a lock holder inherits priority, and until a smart shutdown ends."""

import asyncio
import os
import random
import time
from collections.abc import Sequence

import asyncpg

from bench.inside.cases import CASES, SCHEMA
from bench.inside.trial import KERNEL, WARM_UP_S, enforcing, in_turns
from bench.shop import Shop
from bench.trials import Figures

LOADS = CASES["reports"].loads
WAITS = 20
PATIENCE_S = 5.0


def try_lending(arms: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms if arm != KERNEL}
    with Shop() as shop:
        shop.db.sql(SCHEMA)
        # The stopwatch must not wait for CPU itself.
        shop.client.cgroup.add(os.getpid())
        try:
            for arm in in_turns(list(figures), rounds):
                with enforcing(shop, arm):
                    figures[arm].append(_time_inheritance(shop, duration_s))
        finally:
            shop.node.own.add(os.getpid())
    return figures


def _time_inheritance(shop: Shop, duration_s: int) -> Figures:
    delays_s: list[float] = []

    def window(_: float) -> None:
        delays_s.extend(sorted(asyncio.run(_block_in_turn(shop))))

    shop.play(LOADS, WARM_UP_S, max(duration_s, 15), window=window)
    return {"median_ms": 1000 * delays_s[WAITS // 2], "longest_ms": 1000 * delays_s[-1]}


async def _block_in_turn(shop: Shop) -> list[float]:
    """Each holder is a session of its own, since one that has inherited a priority keeps it."""
    waiter = await asyncpg.connect(shop.db.url("app"))
    holders = [await asyncpg.connect(shop.db.url("analyst")) for _ in range(WAITS)]
    delays_s = []
    for key, holder in enumerate(holders):
        await holder.execute("SELECT pg_advisory_lock($1)", key)
        await _until_demoted(holder.get_server_pid(), True)
        await asyncio.sleep(random.uniform(0, 0.2))
        started_s = time.monotonic()
        waiting = asyncio.create_task(waiter.execute("SELECT pg_advisory_lock($1)", key))
        await _until_demoted(holder.get_server_pid(), False)
        delays_s.append(time.monotonic() - started_s)
        await holder.close()
        await waiting
    await waiter.close()
    return delays_s


async def _until_demoted(pid: int, demoted: bool) -> None:
    async with asyncio.timeout(PATIENCE_S):
        while (os.sched_getscheduler(pid) in (os.SCHED_IDLE, os.SCHED_BATCH)) != demoted:
            await asyncio.sleep(0.002)


def try_shutdown(arms: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    """The shutdown begins under load, and the clients leave a second later."""
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms}
    with Shop() as shop:
        shop.db.sql(SCHEMA)
        for arm in in_turns(arms, rounds):
            with enforcing(shop, arm):
                figures[arm].append({"shutdown_s": _time_shutdown(shop)})
            shop.db.start()
    return figures


def _time_shutdown(shop: Shop) -> float:
    began_s = time.monotonic()

    def window(seconds: float) -> None:
        nonlocal began_s
        time.sleep(seconds)
        began_s = time.monotonic()
        shop.db.stop("smart", wait=False)

    shop.play(LOADS, WARM_UP_S, 1, window=window)
    shop.db.process.wait()
    return time.monotonic() - began_s
