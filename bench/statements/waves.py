"""Waves of unlike reports beside payments, through one role and one pool, with no rules.

Loads and the SLO were set from the kernel's figures alone: in `waves` the node is about 85% busy,
and 15% to 30% of the reports are late.
"""

import asyncio
import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import asyncpg
import psutil

from bench.inside.cases import PAYMENTS
from bench.inside.trial import KERNEL, in_turns
from bench.shop import SLO_S, Shop
from bench.statements.driver import ACCOUNTS
from bench.statements.trial import await_sensor, policy, pooled_shop, reserve_wal
from bench.trials import Figures, real_time
from dbsched_control.shapes import ENOUGH_RUNS
from testbed.agent import Agent
from testbed.harness import CPUS
from testbed.load import Pgbench

REPORT_SLO_S = 1.2
POOL_SIZE = 40 * CPUS
"""More than there are reports at once, or payments would wait for a connection in every arm."""
DRAIN_S = 2
"""A report that is unfinished this long after the window is late, with its age as its latency."""
MEDIAN_S, BETWEEN_SHAPES, BETWEEN_RUNS = 0.09, 0.9, 0.25
"""A report's CPU time is log-normal. The last two are deviations of its logarithm."""
PROBE_ROWS = 50_000
WAL_MIB_PER_S = 10

_TOUCH_EVERY_PAGE = """
SET LOCAL enable_seqscan = off; SELECT pg_sleep(1);
SELECT sum(abalance) FROM pgbench_accounts WHERE aid % 50 = 0 AND aid > 0
"""
"""A backend's first use of a shared buffer is a page fault, which would slow the first arms."""
_SHAPES = [
    f"SELECT {total}({term}) FROM pgbench_accounts "
    "WHERE aid BETWEEN {} AND {} AND md5(md5(aid || filler)) > '1'"
    for total, term in product(
        ("sum", "avg", "min", "max", "count"),
        ("abalance", "bid", "abalance + bid", "abalance - bid", "abs(abalance)", "aid % bid"),
    )
]
_SIZES_S = [
    MEDIAN_S * math.exp(NormalDist(0, BETWEEN_SHAPES).inv_cdf((index + 0.5) / len(_SHAPES)))
    for index in range(len(_SHAPES))
]


class Waves(NamedTuple):
    about: str
    phases: Sequence[tuple[float, float]]
    """They repeat. Each has its seconds, and the share of the node that its reports ask for."""


WAVES = {
    "waves": Waves("400 tps beside waves of unlike reports", ((1, 1.8), (3, 0.3))),
    "waves-overload": Waves("the same, with reports that exceed the node", ((4, 1.2), (6, 0.2))),
}


class Report(NamedTuple):
    due_s: float
    sql: str


def try_waves(
    waves: Waves, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    figures = {arm: list[Figures]() for arm in arms}
    with waves_shop() as (shop, port):
        reserve_wal(shop, WAL_MIB_PER_S * (duration_s + DRAIN_S))
        rows_per_s: dict[int, float] = {}
        for arm in in_turns(list(figures), rounds):
            shop.db.sql("VACUUM pgbench_branches, pgbench_tellers; CHECKPOINT;")
            if (seed := len(figures[arm])) not in rows_per_s:
                rows_per_s[seed] = probe(shop, port)
            with nullcontext() if arm == KERNEL else shop.agent(_policy(shop, arm)) as agent:
                if agent:
                    await_sensor(agent.start())
                    warm_up(shop, port, rows_per_s[seed])
                reports = list(arrivals(waves, duration_s, rows_per_s[seed], seed))
                figures[arm].append(measure(shop, port, agent, reports, duration_s, seed))
    return figures


@contextmanager
def waves_shop() -> Iterator[tuple[Shop, int]]:
    """With the port of its pool, whose connections are all open."""
    with pooled_shop() as shop:
        # Both would make a report's CPU time a step function of its rows.
        shop.db.sql("ALTER ROLE app SET max_parallel_workers_per_gather = 0")
        shop.db.sql("ALTER ROLE app SET jit = off")
        port = shop.db.pgbouncer(POOL_SIZE, shop.client)
        _run(shop, port, [Report(0, _TOUCH_EVERY_PAGE)] * POOL_SIZE, POOL_SIZE)
        yield shop, port


def probe(shop: Shop, port: int) -> float:
    """The rows that a report reads in a second of CPU, which drifts on a shared machine."""
    draw, before_s = random.Random(0), shop.pod.cgroup.usage_s()
    _run(shop, port, [Report(0, _sql(each, PROBE_ROWS, draw)) for each in _SHAPES * CPUS], 2 * CPUS)
    return PROBE_ROWS * len(_SHAPES) * CPUS / (shop.pod.cgroup.usage_s() - before_s)


def warm_up(shop: Shop, port: int, rows_per_s: float) -> None:
    """Until the agent knows each shape, and has seen reports come near their SLO."""
    draw = random.Random(-1)
    deck = [*zip(_SHAPES, _SIZES_S, strict=True)] * ENOUGH_RUNS
    reports = [Report(0, _sized(*each, rows_per_s, draw)) for each in draw.sample(deck, len(deck))]
    _run(shop, port, reports, 5 * CPUS)


def arrivals(waves: Waves, duration_s: float, rows_per_s: float, seed: int) -> Iterator[Report]:
    """Shapes are dealt from shuffled decks, so that every round has about the same work."""
    draw, deck, began_s = random.Random(seed), list[tuple[str, float]](), 0.0
    while began_s < duration_s:
        for span_s, load in waves.phases:
            count = round(span_s * load * CPUS / fmean(_SIZES_S))
            for due_s in sorted(began_s + draw.uniform(0, span_s) for _ in range(count)):
                deck = deck or draw.sample([*zip(_SHAPES, _SIZES_S, strict=True)], len(_SHAPES))
                if due_s < duration_s:
                    yield Report(due_s, _sized(*deck.pop(), rows_per_s, draw))
            began_s += span_s


def measure(
    shop: Shop, port: int, agent: Agent | None, reports: list[Report], duration_s: int, seed: int
) -> Figures:
    lead_in_s = 2
    total_s = lead_in_s + duration_s + DRAIN_S
    payments = Pgbench(replace(PAYMENTS, seed=seed), shop.db, shop.client, total_s, port)
    start, readings = time.time() + lead_in_s, list[tuple[float, float]]()
    ticks_before = _ticks(agent)

    async def read_meters() -> None:
        for at in (start, start + duration_s):
            await asyncio.sleep(at - time.time())
            readings.append((shop.agent_pod.cgroup.usage_s(), psutil.cpu_percent()))

    async def play() -> list[float]:
        give_up_at = start + duration_s + DRAIN_S
        sending = _send(shop.db.url(port=port), reports, POOL_SIZE, start, give_up_at)
        return (await asyncio.gather(sending, read_meters()))[0]

    with real_time():
        latencies_s = asyncio.run(play())
    model, rules = (after - then for after, then in zip(_ticks(agent), ticks_before, strict=True))
    oltp = payments.operations(start, start + duration_s)
    (before_s, _), (after_s, busy_percent) = readings
    figures = {
        "late_reports": fmean(each > REPORT_SLO_S for each in latencies_s),
        "report_mean_s": fmean(latencies_s),
        "p50_ms": 1000 * oltp.percentile_s(50),
        "p99_ms": 1000 * oltp.percentile_s(99),
        "over_slo": oltp.share_over(SLO_S),
        "busy": busy_percent / 100,
    }
    if agent:
        figures["agent_cores"] = (after_s - before_s) / duration_s
        figures["model_decided"] = model / max(model + rules, 1)
    return figures


def _policy(shop: Shop, model: str) -> dict[str, Any]:
    spec = policy(shop, model=model)
    spec["databases"][0]["slo"]["olap"] = {"p99": f"{REPORT_SLO_S * 1000:g}ms"}
    return spec


def _ticks(agent: Agent | None) -> list[float]:
    name = "dbsched_contended_ticks_total"
    return [(agent and agent.metric(name, decided_by=each)) or 0.0 for each in ("model", "rules")]


def _sized(shape: str, size_s: float, rows_per_s: float, draw: random.Random) -> str:
    factor = draw.lognormvariate(-(BETWEEN_RUNS**2) / 2, BETWEEN_RUNS)
    return _sql(shape, min(round(size_s * factor * rows_per_s), ACCOUNTS - 1), draw)


def _sql(shape: str, rows: int, draw: random.Random) -> str:
    first = 1 + int(draw.random() * (ACCOUNTS - rows))
    return shape.format(first, first + rows)


def _run(shop: Shop, port: int, reports: list[Report], at_once: int) -> None:
    asyncio.run(_send(shop.db.url(port=port), reports, at_once, time.time(), time.time() + 120))


async def _send(
    url: str, reports: list[Report], at_once: int, start: float, give_up_at: float
) -> list[float]:
    """Each report's latency from when it was due."""

    async def keep(_: Any) -> None:
        """asyncpg would otherwise spend a round trip on resetting each session that returns."""

    async def send(report: Report) -> float:
        await asyncio.sleep(start + report.due_s - time.time())
        try:
            await asyncio.wait_for(pool.execute(report.sql), give_up_at - time.time())
        except TimeoutError:
            return give_up_at - start - report.due_s
        return time.time() - start - report.due_s

    async with asyncpg.create_pool(url, min_size=at_once, max_size=at_once, reset=keep) as pool:
        return await asyncio.gather(*map(send, reports))
