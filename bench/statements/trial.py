"""One case, played in turns with the transactions alone, under the kernel, and under the agent."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import psutil

from bench.inside.cases import SCHEMA
from bench.inside.trial import KERNEL, in_turns
from bench.shop import DRAIN_S, SLO_S, Shop
from bench.statements.cases import Case
from bench.statements.driver import Driver
from bench.trials import Figures
from testbed.agent import Agent

ALONE = "alone"
WARM_UP_S = 3
WAL_SEGMENT_MIB = 16


def policy(
    shop: Shop, mode: str = "Enforce", model: str = "hdrl", slo_s: float = SLO_S
) -> dict[str, Any]:
    """An SLO, and no rules."""
    orders = shop.entry("orders", "oltp", slo={"oltp": {"p99": f"{slo_s * 1000:g}ms"}})
    entries = [orders, shop.entry("batch", "background")]
    return {"mode": mode, "databases": entries, "model": {"builtin": model}}


def try_case(
    case: Case, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """The figures of each round, by arm: `ALONE`, `KERNEL`, or the name of a model."""
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms}
    with pooled_shop() as shop:
        port = None if case.in_driver else shop.db.pgbouncer(case.pool_size, shop.client)
        reserve_wal(shop, case.wal_mib_per_s * (WARM_UP_S + duration_s + DRAIN_S))
        for arm in in_turns(arms, rounds):
            shop.db.sql("VACUUM pgbench_branches, pgbench_tellers, staging; CHECKPOINT;")
            count = 0 if arm == ALONE else case.neighbours
            neighbours = [shop.add_neighbour(f"batch-{number}") for number in range(count)]
            with _agent(shop, arm) as agent:
                if agent:
                    await_sensor(agent.start())
                # Each round has arrivals of its own, and every arm gets the same.
                seeded = {
                    name: replace(each, seed=len(figures[arm])) for name, each in case.loads.items()
                }
                figures[arm].append(
                    _measure(shop, replace(case, loads=seeded), arm, agent, port, duration_s)
                )
            for pod in neighbours:
                shop.node.remove_pod(pod)
    return figures


@contextmanager
def pooled_shop() -> Iterator[Shop]:
    with Shop(real_time=True, tls=True, in_memory=True) as shop:
        shop.db.sql(SCHEMA)
        shop.db.trust_clients()
        yield shop


def await_sensor(agent: Agent) -> None:
    agent.wait_until(lambda: any(pod.sensed for pod in agent.live().pods), "the sensor")


def reserve_wal(shop: Shop, mib: int) -> None:
    """Make the segments that a server in its steady state recycles, and leave no checkpoint due.

    Creating one stalls every commit for tens of milliseconds, which would set any arm's p99.
    """
    sizes = (f"ALTER SYSTEM SET {end}_wal_size = '{4 * mib}MB';" for end in ("min", "max"))
    shop.db.sql("".join(sizes) + "SELECT pg_reload_conf();")
    switch = "SELECT pg_logical_emit_message(true, '', ''); SELECT pg_switch_wal();"
    shop.db.sql(switch * (mib // WAL_SEGMENT_MIB))


def _agent(shop: Shop, arm: str) -> AbstractContextManager[Agent | None]:
    return nullcontext() if arm in (ALONE, KERNEL) else shop.agent(policy(shop, model=arm))


def _measure(
    shop: Shop, case: Case, arm: str, agent: Agent | None, port: int | None, duration_s: int
) -> Figures:
    loads = {"oltp": case.loads["oltp"]} if arm == ALONE else case.loads
    figures: Figures = {}

    def window(seconds: float) -> None:
        used_s = shop.agent_pod.cgroup.usage_s()
        time.sleep(seconds)
        if agent:
            figures["agent_cores"] = (shop.agent_pod.cgroup.usage_s() - used_s) / seconds
            figures["agent_mib"] = psutil.Process(agent.process.pid).memory_info().rss / 2**20

    if case.in_driver:
        run_s = WARM_UP_S + duration_s + DRAIN_S
        driver = Driver(
            loads["oltp"], loads.get("reports"), shop.db, shop.client, case.pool_size, run_s
        )
        time.sleep(WARM_UP_S)
        start = time.time()
        window(duration_s)
        seen = {name: driver.operations(name, start, start + duration_s) for name in loads}
    else:
        seen = dict(shop.play(loads, WARM_UP_S, duration_s, port=port, window=window).operations)
    return figures | {
        "p50_ms": 1000 * seen["oltp"].percentile_s(50),
        "p99_ms": 1000 * seen["oltp"].percentile_s(99),
        "over_slo": seen["oltp"].share_over(SLO_S),
        **{f"{name}_per_s": each.completed / duration_s for name, each in seen.items()},
    }
