"""Waves of unlike queries on one ClickHouse, with an SLO and no rules."""

import asyncio
import math
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext
from statistics import NormalDist, fmean
from typing import Any

import aiohttp

from bench.inside.trial import KERNEL, in_turns
from bench.trials import Figures, real_time
from testbed.agent import Agent
from testbed.clickhouse import APP, ClickHouse
from testbed.harness import CPUS, Testbed, policy_entry

SLO_S = 3.0
PERIOD_S, WAVE_S, LOAD = 6.0, 1.0, 0.7
"""All of a period's queries come in its first second, and ask for this share of the node."""
SHAPES, BETWEEN_SHAPES, BETWEEN_RUNS = 12, 0.9, 0.25
"""A wave has one query of each shape. Their CPU times are log-normal, with these deviations."""
LOG_FLUSH_MS = 1000
PROBE_ROWS = 50_000_000

_SPREAD = [
    math.exp(NormalDist(0, BETWEEN_SHAPES).inv_cdf((index + 0.5) / SHAPES))
    for index in range(SHAPES)
]
_SIZES_S = [LOAD * CPUS * PERIOD_S * each / sum(_SPREAD) for each in _SPREAD]


def try_waves(arms: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    figures = {arm: list[Figures]() for arm in arms}
    with Testbed() as bed:
        bed.add_agent_pod()
        db = bed.enter_context(ClickHouse(bed.node.add_pod("events").main, LOG_FLUSH_MS))
        rows_per_s: dict[int, float] = {}
        for arm in in_turns(arms, rounds):
            if (seed := len(figures[arm])) not in rows_per_s:
                rows_per_s[seed] = _probe(db)
            with nullcontext() if arm == KERNEL else bed.agent(_policy(db, arm)) as agent:
                if agent:
                    _warm_up(db, agent, rows_per_s[seed])
                used_s = bed.agent_pod.cgroup.usage_s()
                latencies_s = _play(db, round(duration_s / PERIOD_S), rows_per_s[seed], seed)
                used_s = bed.agent_pod.cgroup.usage_s() - used_s
            late = fmean(each > SLO_S for each in latencies_s)
            figures[arm].append({"late_queries": late, "mean_s": fmean(latencies_s)})
            figures[arm][-1] |= {"agent_cores": used_s / duration_s} if agent else {}
    return figures


def _policy(db: ClickHouse, model: str) -> dict[str, Any]:
    connection, slo = {"secretName": "events", "port": db.port}, {"olap": {"p99": f"{SLO_S:g}s"}}
    entry = policy_entry("events", "clickhouse", "olap", connection=connection, slo=slo)
    return {"mode": "Enforce", "databases": [entry], "model": {"builtin": model}}


def _sql(shape: int, rows: int) -> str:
    """The hash ignores constants and aliases with digits, but not the name of this one."""
    return f"SELECT sum(sipHash64(number)) AS {chr(97 + shape)} FROM numbers_mt({rows})"


def _probe(db: ClickHouse) -> float:
    """The rows that a query reads in a second of CPU, which drifts on a shared machine."""
    before_s = db.container.cgroup.usage_s()
    db.sql(_sql(SHAPES, PROBE_ROWS), max_threads=CPUS)
    return PROBE_ROWS / (db.container.cgroup.usage_s() - before_s)


def _warm_up(db: ClickHouse, agent: Agent, rows_per_s: float) -> None:
    """One wave, after which the agent has seen each shape once."""
    agent.set_secret("events", db.secret)
    agent.start().wait_ticks(2)
    _play(db, 1, rows_per_s, -1)
    agent.wait_ticks(4)


def _play(db: ClickHouse, waves: int, rows_per_s: float, seed: int) -> list[float]:
    """Each query's latency from when it was due."""
    draw, began_s = random.Random(seed), time.monotonic()

    async def send(due_s: float, sql: str) -> float:
        await asyncio.sleep(due_s - time.monotonic())
        asked = {"query": sql, "max_threads": str(CPUS)}
        url = f"http://127.0.0.1:{db.port}/"
        async with aiohttp.request("GET", url, params=asked, headers=APP) as response:
            response.raise_for_status()
        return time.monotonic() - due_s

    async def play() -> list[float]:
        sending = []
        for wave in range(waves):
            for shape, size_s in enumerate(_SIZES_S):
                factor = draw.lognormvariate(-(BETWEEN_RUNS**2) / 2, BETWEEN_RUNS)
                due_s = began_s + wave * PERIOD_S + draw.uniform(0, WAVE_S)
                sending.append(send(due_s, _sql(shape, round(size_s * factor * rows_per_s))))
        return await asyncio.gather(*sending)

    with real_time():
        return asyncio.run(play())
