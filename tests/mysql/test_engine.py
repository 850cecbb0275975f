"""The engine against real servers: logins, TLS, replicas, and what it cannot do."""

import asyncio
import socket

import pytest

from dbsched_agent.engines.sensor import StatementSensor
from dbsched_control.snapshot import DemotionLimit, Visibility
from testbed.harness import Testbed
from testbed.mysql import SERVER_NAME
from testbed.observed import Observed, entry
from tests.mysql.shop import ENDLESS, SLO, Shop
from tests.waiting import until

pytestmark = pytest.mark.slow


def watching(pod, db, secret=None, sensed=False, **connection):
    connection = {"secretName": "monitor", "port": db.port, **connection}
    spec = entry("mysql", connection=connection, slo=SLO)
    sensor = StatementSensor() if sensed else None
    return Observed(pod, spec, secret or dict(db.secret), 0.2, sensor)


async def sees(seen):
    await until(lambda: seen.engine.visibility is Visibility.LOCKS and not seen.engine.problem)


async def problem(seen, reason):
    found = await until(lambda: (each := seen.engine.problem) and each.reason == reason and each)
    return found.message


async def test_a_missing_grant_is_cured_by_the_statements_that_the_problem_gives(shop):
    name = "o'dd wätcher"
    shop.db.add_user(name)
    secret = shop.db.secret | {"username": name.encode()}
    async with watching(shop.pod, shop.db, secret) as seen:
        shop.db.sql((await problem(seen, "GrantMissing")).partition("Run: ")[2])
        await sees(seen)
        assert seen.engine.instance.role == "primary"


async def test_a_locked_account_is_named_as_such(shop):
    shop.db.add_user("locked")
    shop.db.sql("ALTER USER locked ACCOUNT LOCK")
    async with watching(shop.pod, shop.db, shop.db.secret | {"username": b"locked"}) as seen:
        assert "ACCOUNT UNLOCK" in await problem(seen, "LoginRefused")


async def test_tls_checks_what_its_mode_says_and_shows_a_client_certificate(shop):
    db, full = shop.db, {"mode": "verify-full", "serverName": SERVER_NAME}
    async with watching(shop.pod, db, tls=full | {"serverName": "other.rig.test"}) as seen:
        assert "other.rig.test" in await problem(seen, "TlsFailed")
    async with watching(shop.pod, db, tls={"mode": "disable"}) as seen:
        await sees(seen)
    db.sql("ALTER USER monitor REQUIRE X509")
    try:
        async with watching(shop.pod, db, tls=full) as seen:
            await sees(seen)
        async with watching(shop.pod, db, tls={"mode": "disable"}) as seen:
            assert "requires TLS" in await problem(seen, "WrongPassword")
    finally:
        db.sql("ALTER USER monitor REQUIRE NONE")


async def test_another_pods_server_is_not_taken_for_this_ones(shop, monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.statements.engine.LOCATE_WITHIN_S", 1.0)
    async with watching(shop.agent_pod, shop.db) as seen:
        await problem(seen, "NotThisServer")


async def test_a_shape_that_was_brief_and_has_turned_slow_still_counts_as_a_transaction(shop):
    session, sql = await shop.session(), "SELECT BENCHMARK({}, SQRT(RAND())) AS checkout"

    async def checkouts():
        while True:
            await session.run(sql.format(10_000))

    async with watching(shop.pod, shop.db, sensed=True) as seen:
        brief = shop.spawn(checkouts())
        await until(lambda: seen.view.measured)

        async def cause_when_slow():
            slow = await shop.start(sql.format(10**11))
            listed = await until(lambda: seen.view.report(seen.engine.instance).slow)
            await shop.cancel(slow)
            return listed[0].cause

        async with asyncio.timeout(80):
            while "shape was fast" not in await cause_when_slow():
                await asyncio.sleep(3)
        assert not brief.done()


@pytest.mark.parametrize("flavor", ["mysql-9", "mariadb"])
async def test_a_replica_has_a_lag_and_neither_side_of_replication_can_be_demoted(flavor):
    with Shop(flavor, settings={"log-bin": "binlog"}) as shop:
        pod = shop.node.add_pod("replica")
        replica = shop.mysql(pod, flavor, own_pids=True)
        replica.follow(shop.db)
        async with (
            watching(shop.pod, shop.db, sensed=True) as source,
            watching(pod, replica, sensed=True) as seen,
        ):
            await until(lambda: source.view.measured and seen.view.measured)
            shop.db.sql("CREATE TABLE log (line longtext)")
            await until(lambda: replica.sql("SHOW TABLES"))
            for _ in range(12):  # Far more CPU time, on both sides, than makes a statement slow.
                shop.db.sql("INSERT INTO log VALUES (REPEAT('x', 8000000)); TRUNCATE log")
                await asyncio.sleep(0.1)
            await asyncio.sleep(0.5)
            for side in (source, seen):
                assert not side.view.report(side.engine.instance).statements.running
                assert set(side.view.labels().demotion_limit) <= {DemotionLimit.FIXED}

            reader = await replica.connect()
            await reader.cursor().execute("LOCK TABLES log READ")
            shop.db.sql("INSERT INTO log VALUES ('late')")
            await until(lambda: (seen.engine.instance.replication_lag_s or 0) >= 2)
            assert seen.engine.instance.role == "replica"
            assert seen.engine.instance.synchronous_replica
            assert (
                len(seen.view.labels().blocks)
                or seen.engine.chains.suspected is DemotionLimit.READER
            )
            reader.close()
            await until(lambda: seen.engine.instance.replication_lag_s == 0)


async def test_under_a_thread_pool_it_says_what_cannot_be_done_and_demotes_nothing():
    with Shop("mariadb", settings={"thread-handling": "pool-of-threads"}) as shop:
        async with watching(shop.pod, shop.db, sensed=True) as seen:
            session = await shop.db.connect()
            shop.spawn(session.cursor().execute(ENDLESS))
            assert "no statement yields" in await problem(seen, "ThreadPool")
            await asyncio.sleep(2)
            report = seen.view.report(seen.engine.instance)
            assert (report.sensed, report.statements, report.latency) == (False, None, {})
            assert seen.engine.problem.reason == "ThreadPool"
        await shop.end_sessions()


async def test_a_server_without_tls_is_used_only_if_the_mode_allows_it():
    with Testbed() as bed:
        pod = bed.node.add_pod("plain")
        db = bed.mysql(pod, "mariadb")
        async with watching(pod, db) as seen:
            await sees(seen)
        assert db.sql("SHOW STATUS LIKE 'Aborted_connects'")[0][1] == "0"
        async with watching(pod, db, tls={"mode": "require"}) as seen:
            assert "does not offer TLS" in await problem(seen, "TlsFailed")


@pytest.mark.parametrize(
    ("greeting", "reason"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "Unreachable"),
        (b"\xff\xff\xff" + bytes(9 << 20), "AnswerTooLarge"),
    ],
    ids=["http", "endless"],
)
async def test_something_else_on_the_port_is_refused_quickly(shop, greeting, reason):
    def greet(_, writer):
        writer.write(greeting)
        writer.close()

    listener = socket.create_server(("127.0.0.1", 0))
    async with (
        await asyncio.start_server(greet, sock=listener),
        watching(shop.pod, shop.db, port=listener.getsockname()[1]) as seen,
    ):
        assert "connection.port" in await problem(seen, reason)
