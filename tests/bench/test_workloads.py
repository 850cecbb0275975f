import asyncio
from contextlib import contextmanager
from random import Random

import pytest

from bench.suite.workloads import milvus, sysbench, tpc, tpcc, tpch
from testbed.harness import Testbed

pytestmark = pytest.mark.slow


@contextmanager
def started(kind):
    with Testbed() as bed:
        yield kind(bed, bed.node.add_pod("server"))


def requests(operation, count):
    return [operation.request(Random(seed)) for seed in range(count)]


async def play(server, requests, sessions=4):
    async def serve(session):
        for request in left:
            await session(*request)

    left = iter(requests)
    async with server.address.sessions("app", sessions) as pool:
        await asyncio.gather(*map(serve, pool))


@pytest.fixture(
    scope="module",
    params=[sysbench.SysbenchPostgres, sysbench.SysbenchMysql, sysbench.SysbenchMariadb],
)
def sbtest(request):
    with started(request.param) as server:
        yield server


def values(server, query):
    rows = server.database.sql(query)
    return rows.split() if isinstance(rows, str) else [str(row[0]) for row in rows]


async def test_one_pool_serves_all_of_sysbenchs_operations_through_its_deadlocks(sbtest):
    mix = requests(sysbench.HOT_READ_WRITE, 12) + requests(sysbench.EXPORT, 2)
    mix += requests(sysbench.READ_WRITE, 10)
    mix += {request[1][:30]: request for request in requests(sysbench.REPORT, 50)}.values()
    first = "SELECT c FROM sbtest1 WHERE id = 1"
    before = values(sbtest, first)
    await play(sbtest, mix)
    assert values(sbtest, first) != before
    assert values(sbtest, "SELECT COUNT(*) FROM sbtest1") == [str(sysbench.ROWS)]


async def test_a_seed_gives_the_same_transaction_on_any_session(sbtest):
    first = "SELECT c FROM sbtest1 WHERE id = 1"
    seen = []
    async with sbtest.address.sessions("app", 3) as pool:
        for session, seed in zip(pool, (1, 2, 1), strict=True):
            draw = Random(seed)
            for _ in range(20):
                await session(*sysbench.HOT_READ_WRITE.request(draw))
            seen.append(values(sbtest, first))
    assert seen[0] == seen[2] != seen[1]


async def test_a_failed_statement_raises_and_its_session_lives_on_through_tidy(sbtest):
    async with sbtest.address.sessions("app", 1) as (session,):
        with pytest.raises(RuntimeError, match="nowhere"):
            await session("sql", "BEGIN", "SELECT * FROM nowhere")
        sbtest.tidy()
        await session(*sysbench.READ_WRITE.request(Random(0)))


@pytest.fixture(scope="module")
def shop():
    with started(tpc.TpcServer) as server:
        yield server


def sizes(server):
    tables = "orders", "order_line", "new_order", "history"
    counts = values(server, "".join(f"SELECT count(*) FROM tpcc.{each};" for each in tables))
    return dict(zip(tables, map(int, counts), strict=True))


async def test_transactions_keep_the_books_and_tidy_takes_their_rows_away(shop):
    before, mix = sizes(shop), requests(tpc.TRANSACTION, 1000)
    orders = [each for each in mix if "new_order" in each[0]]
    valid = [each for each in orders if max(each[4]) <= tpcc.ITEMS]
    assert 400 < len(valid) < len(orders) < 500
    calls = {name: sum(name in each[0] for each in mix) for name in ("payment", "delivery")}
    for _ in range(2):
        await play(shop, mix, sessions=8)
        assert {table: size - before[table] for table, size in sizes(shop).items()} == {
            "orders": len(valid),
            "order_line": sum(len(each[4]) for each in valid),
            "new_order": len(valid) - tpcc.DISTRICTS * calls["delivery"],
            "history": calls["payment"],
        }
        shop.tidy()
        assert sizes(shop) == before
    balanced = "SELECT w_ytd = (SELECT sum(d_ytd) FROM tpcc.district d WHERE d.w_id = w.w_id)"
    assert values(shop, f"{balanced} FROM tpcc.warehouse w") == ["t"] * tpcc.WAREHOUSES


async def test_every_query_finds_rows(shop):
    drawn = {query[:50]: query for (query,) in requests(tpc.QUERY, 100)}
    assert len(drawn) == len(tpch.QUERIES)
    async with shop.address.sessions("app", 1) as (session,):
        for query in drawn.values():
            assert await session(query) != "SELECT 0", query


@pytest.mark.full
async def test_milvus_serves_searches_while_it_builds_indexes_again_and_again():
    with started(milvus.MilvusServer) as server:
        await play(server, requests(milvus.BUILD, 3) + requests(milvus.SEARCH, 20))
        assert server.database.built(milvus.SEARCHED)
        assert not any(map(server.database.built, milvus.BUILT))
