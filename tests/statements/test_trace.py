"""What the trace says of real statements in a shared pool."""

import asyncio
import gzip

import pytest

from dbsched_api.trace import read_trace
from tests.waiting import until

pytestmark = pytest.mark.slow

SMALL = "SELECT count(*) FROM (SELECT generate_series(1, 3000000)) AS private"
LARGE = "SELECT max(n) FROM (SELECT generate_series(1, 12000000) AS n) AS private"
PARALLEL = "SELECT count(*) FROM pgbench_accounts a, generate_series(1, 100) n WHERE a.aid + n = 0"
EAGER = {"parallel_setup_cost": "0", "min_parallel_table_scan_size": "0"}


async def recorded(agent, runs):
    def figures():
        loads = (frame.pods[0].classes.get("olap") for frame in read_trace(agent.get("/trace")))
        found = [load.statements for load in loads if load and load.statements]
        return sum(each.runs for each in found) == runs and found

    return await until(figures, every_s=0.5)


def mean(figures, field, weight="runs"):
    weights = [getattr(each, weight) for each in figures]
    return sum(getattr(e, field) * w for e, w in zip(figures, weights, strict=True)) / sum(weights)


async def test_waves_of_two_shapes_are_recorded_without_their_text(pool):
    async with pool.running(mode="Shadow") as agent:
        sessions = [await pool.session() for _ in range(4)]
        for _ in range(2):
            await asyncio.gather(*map(lambda s, sql: s.execute(sql), sessions, [SMALL, LARGE] * 2))
        figures = await recorded(agent, 8)
        assert b"private" not in gzip.decompress(agent.get("/trace"))
    assert (figures[-1].shapes, sum(each.repeats for each in figures)) == (2, 6)
    assert mean(figures, "companions") == pytest.approx(3, abs=0.5)
    assert mean(figures, "repeat_spread", "repeats") < 0.4
    assert [mean(figures, each) for each in ("pooled_share", "workers")] == [1, 0]


async def test_parallel_workers_are_counted(pool):
    async with pool.running(mode="Shadow") as agent:
        await (await pool.session(server_settings=EAGER)).execute(PARALLEL)
        [figures] = await recorded(agent, 1)
    assert figures.workers == 2
