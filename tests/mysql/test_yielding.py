"""One user and no rules, under the real agent on the real kernel."""

import asyncio

import pytest
from asyncmy.cursors import SSCursor

from tests.mysql.shop import ENDLESS, IDLE, NICE_10, NORMAL, priority
from tests.waiting import until

pytestmark = pytest.mark.slow


def pod_of(agent):
    return agent.live().pods[0]


async def told(agent, session, words):
    def statement():
        return next((s for s in pod_of(agent).statements if s.pid == session.id), None)

    return await until(lambda: (each := statement()) and words in each.why and each, every_s=0.2)


async def test_only_a_slow_statement_yields_and_no_cached_thread_keeps_that(shop):
    old = await shop.start()
    own = {tid for tid in shop.threads() if priority(tid) != NORMAL}  # As the server set them.
    by_name = [{"class": "background", "threadName": name} for name in ("ib_*", "*log*", "tp*")]
    async with shop.running(rules=by_name) as agent:
        await old.yields()  # It began before the agent did.
        session = await shop.start()
        await session.yields()
        assert (await told(agent, session, "too much CPU")).work_class == "olap"
        changed = {tid for tid in shop.threads() if priority(tid) != NORMAL} - own
        assert changed == {old.tid, session.tid}

        await shop.cancel(session)
        await session.recovers()
        await shop.start(session=session)
        await session.yields()
        shop.db.sql(f"KILL CONNECTION {session.id}")
        await session.recovers()
        heirs = [await shop.session() for _ in range(4)]
        assert session.tid in {each.tid for each in heirs}
        assert {each.priority for each in heirs} == {NORMAL}
        assert (
            b"BENCHMARK" not in agent.get("/live") + agent.get("/metrics") + agent.output().encode()
        )
    assert old.priority == NORMAL


async def test_a_result_that_streams_yields_to_its_end(shop):
    digits = "(" + " UNION ALL ".join(f"SELECT {n}" for n in range(40)) + ")"
    rows = "SELECT SHA2(RAND(), 512) FROM " + ", ".join(f"{digits} AS t{n}" for n in range(6))
    async with shop.running():
        session = await shop.session()

        async def export():
            cursor = session.connection.cursor(SSCursor)
            await cursor.execute(rows)
            while await cursor.fetchmany(1000):
                await asyncio.sleep(0)

        shop.spawn(export())
        await session.yields()
        for _ in range(20):
            await asyncio.sleep(0.03)
            assert session.priority == NICE_10


async def test_rules_go_by_user_tags_and_digest_and_win_over_cpu_time(shop):
    by_shape = f"{ENDLESS} FROM stock"
    rules = [
        {"class": "oltp", "tags": {"route": "/pay*"}},
        {"class": "background", "user": "analyst"},
    ]
    if not shop.db.is_mariadb:
        [(digest,)] = shop.db.sql(f"SELECT STATEMENT_DIGEST('{by_shape}')")
        rules += [{"class": "background", "queryId": digest}]
        rules += [{"class": "background", "application": "Exporter"}]
    async with shop.running(rules=rules) as agent:
        long = ", ".join(f"{n} AS column_{n}" for n in range(400))
        urgent = await shop.start(f"{ENDLESS}, {long} /*route='%2Fpay%2F7'*/")
        others = [(ENDLESS, await shop.session("analyst"))]
        if not shop.db.is_mariadb:
            others += [(by_shape, await shop.session())]
            others += [(ENDLESS, await shop.session(program_name="exporter"))]
        # One at a time: together they could be a backlog, in which readers go lower.
        for number, (sql, each) in enumerate(others, 2):
            await shop.start(sql, each)
            assert (await told(agent, each, f"rule {number}")).work_class == "background"
            await each.yields()
            await told(agent, urgent, "rule 1")
            assert urgent.priority == NORMAL
            await shop.cancel(each)
            await each.recovers()  # Not even a session that a rule classes is demoted as a whole.


@pytest.mark.parametrize(
    ("holds", "wants"),
    [
        ("UPDATE stock SET amount = 1 WHERE id = 1", ["UPDATE stock SET amount = 2 WHERE id = 1"]),
        ("INSERT INTO orders VALUES (7)", ["SELECT * FROM orders WHERE id = 7 FOR UPDATE"]),
        ("SELECT * FROM stock", ["ALTER TABLE stock COMMENT 'new'", "SELECT * FROM stock"]),
    ],
    ids=["updated row", "inserted row", "metadata"],
)
async def test_a_report_that_holds_a_lock_inherits_its_waiters_priority(shop, holds, wants):
    async with shop.running() as agent:
        holder, other = await shop.session(), await shop.start()
        await holder.run("BEGIN")
        await holder.run(holds)
        await shop.start(session=holder)
        await holder.yields()
        waiters = []
        for statement in wants:
            waiters.append(await shop.start(statement))
            await asyncio.sleep(0.1)
        await holder.recovers()
        if shop.db.is_mariadb and len(wants) > 1:
            await other.recovers()  # It does not show who holds a metadata lock.
        else:
            await until(lambda: (waiters[-1].tid, holder.tid) in chains(agent), every_s=0.2)
            assert other.priority == NICE_10
        await shop.cancel(holder)
        await holder.run("ROLLBACK")
        await asyncio.gather(*(each.task for each in waiters))
        await other.yields()


async def test_in_a_backlog_readers_go_lowest_but_not_a_shape_that_has_held_a_row(shop):
    export, pay = f"{ENDLESS} FROM stock", "UPDATE stock SET amount = 2 WHERE id = 1"
    async with shop.running():
        readers = [await shop.start() for _ in range(10)]
        for each in readers:
            await each.yields(IDLE)
        holder = await shop.session()
        await holder.run("BEGIN")
        await holder.run(pay)
        await shop.start(export, session=holder)
        await holder.yields(IDLE)
        waiter = await shop.start(pay)
        await holder.recovers()
        await shop.cancel(holder)
        await holder.run("ROLLBACK")
        await waiter.task
        again = await shop.start(export)
        await again.yields(NICE_10)
        await readers[0].yields(IDLE)
        assert again.priority == NICE_10


def chains(agent):
    return {(each.source, each.target) for each in agent.live().edges if each.kind == "lock"}


async def test_latency_is_the_servers_own_and_a_report_is_not_a_late_transaction(shop):
    async with shop.running(mode="Shadow") as agent:
        session = await shop.session()

        def counted(work_class, metric="dbsched_slo_violations_total"):
            return agent.metric(metric, **{"class": work_class}) or 0

        # Closing a prepared statement has no answer, and the client then thinks.
        for _ in range(12):
            statement = await session.connection.prepare("SELECT ?")
            await statement.execute((1,))
            await statement.close()
            await asyncio.sleep(0.2)
        await session.run("SELECT SLEEP(1.2)")
        await shop.start(session=session)
        await told(agent, session, "too much CPU")
        assert session.priority == NORMAL
        await shop.cancel(session)
        await until(lambda: (olap := pod_of(agent).classes.get("olap")) and olap.latency, 10, 0.2)
        before = counted("oltp")
        assert before < 6

        await session.run("BEGIN")
        await session.run("UPDATE stock SET amount = 1 WHERE id = 2")
        waiters = [await shop.start("UPDATE stock SET amount = 3 WHERE id = 2") for _ in range(8)]
        await asyncio.sleep(0.3)
        await session.run("ROLLBACK")
        await asyncio.gather(*(each.task for each in waiters))
        await until(lambda: counted("oltp") >= before + 8, every_s=0.2)
