"""The engine against real PostgreSQL, in a PID namespace of its own and under the real sensor."""

import asyncio
import os
import signal
from contextlib import suppress
from functools import partial

import asyncpg
import psutil
import pytest

from dbsched_agent.engines.postgresql import queries
from dbsched_agent.engines.postgresql.connection import Link
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Activity, Visibility
from testbed.cluster.kube import eventually
from testbed.observed import Observed, entry
from testbed.postgres import SERVER_NAME
from tests.engines.builders import is_running, problem, table, words
from tests.engines.watched import ANALYST, Watched
from tests.waiting import until

pytestmark = pytest.mark.slow

OURS = "FROM pg_stat_activity WHERE application_name = 'dbsched'"


async def test_two_revisions_class_the_same_sessions_over_one_read_only_connection(db):
    async with Watched(db) as pod:
        app, analyst = await pod.client(), await pod.client("analyst")
        pod.start(analyst, "SELECT pg_sleep(600)")
        await until(lambda: is_running(pod.label(analyst)))
        await pod.says(analyst, "olap reader")
        await pod.says(app, "oltp writer")
        assert pod.tid(app) != app.get_server_pid()
        assert table(pod.view).keys() == {pod.tid(app), pod.tid(analyst)}

        rule = {"class": "background", "database": "sh*", "application": "shop"}
        candidate = pod.engine.view(entry("postgresql", rules=[rule]))
        await until(lambda: set(map(words, table(candidate).values())) == {"background reader"})
        await until(lambda: db.sql(f"SELECT count(*) {OURS}") == "1")
        link = pod.engine._link
        await pod.engine.close()
        await until(lambda: db.sql(f"SELECT count(*) {OURS}") == "0")
    await link.open()
    ((read_only,),) = await link.fetch("SHOW transaction_read_only")
    link.close()
    assert read_only == "on"


async def test_without_credentials_titles_class_the_work_and_nothing_connects(db):
    async with Watched(db, secretName=None) as pod:
        app, analyst = await pod.client(), await pod.client("analyst")
        await analyst.execute("SELECT pg_advisory_lock(1)")
        pod.start(app, "SELECT pg_advisory_lock(1)")
        await pod.says(analyst, "olap writer")
        await pod.says(app, "oltp fixed")
        await until(lambda: pod.label(app).activity is Activity.LOCK_WAIT)
        assert (pod.engine.visibility, pod.engine.problem, pod.blocks()) == (
            Visibility.NAMES,
            None,
            set(),
        )
        assert db.sql(f"SELECT count(*) {OURS}") == "0"


async def test_five_waiters_on_a_row_lead_to_one_holder_and_signal_the_loop(db, monkeypatch):
    """CloudNativePG's exporter paired waiters with waiters, and so overcounted (PR 9843)."""
    async with Watched(db) as pod:
        holder, waiters = await pod.client("analyst"), [await pod.client() for _ in range(5)]
        await holder.execute("BEGIN; SELECT FROM pgbench_branches FOR UPDATE")
        await pod.says(holder, "olap writer")
        pod.engine.watch([pod.tid(holder)])
        before = await until(lambda: pod.changes)
        monkeypatch.setattr("dbsched_agent.engines.postgresql.engine.REFRESH_S", 3600)
        monkeypatch.setattr("dbsched_agent.engines.postgresql.engine.FEW", 100)
        for waiter in waiters:
            pod.start(waiter, "UPDATE pgbench_branches SET bbalance = 1")
        await until(lambda: len({waiter for waiter, _ in pod.blocks()}) == 5)
        blocked, blocking = map(set, zip(*pod.blocks(), strict=True))
        assert blocked == set(map(pod.tid, waiters))
        assert blocking - blocked == {pod.tid(holder)}
        assert pod.label(waiters[0]).activity is Activity.LOCK_WAIT
        await until(lambda: pod.changes > before)
        await holder.execute("COMMIT")
        await until(lambda: not pod.blocks())


async def test_a_deadlock_is_a_cycle_and_a_prepared_transaction_is_nobody(db):
    async with Watched(db) as pod:
        one, two, three = [await pod.client() for _ in range(3)]
        await three.execute("BEGIN; SELECT pg_advisory_xact_lock(3); PREPARE TRANSACTION 'held'")
        pod.start(three, "SELECT pg_advisory_lock(3)")
        await one.execute("SELECT pg_advisory_lock(1)")
        await two.execute("SELECT pg_advisory_lock(2)")
        pod.start(one, "SELECT pg_advisory_lock(2)")
        pod.start(two, "SELECT pg_advisory_lock(1)")
        await until(lambda: (label := pod.label(three)) and label.activity is Activity.LOCK_WAIT)
        await until(lambda: len(pod.blocks()) >= 2)
        assert pod.blocks() == {(pod.tid(one), pod.tid(two)), (pod.tid(two), pod.tid(one))}
    db.sql("ROLLBACK PREPARED 'held'")


async def test_parallel_workers_follow_a_leader_that_its_cpu_time_classed(db):
    async with Watched(db, rules=[{"class": "olap", "cpuTimeOver": "100ms"}]) as pod:
        sleeper, report = await pod.client(), await pod.client()
        pod.start(sleeper, "SELECT pg_sleep(600)")
        await report.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
        query = "SELECT count(*) FROM pgbench_accounts WHERE md5(repeat(filler || aid, 50000)) = ''"
        assert "Gather" in str(await report.fetch(f"EXPLAIN {query}"))
        pod.start(report, query)
        await pod.says(report, "olap writer")

        def workers():
            return [each for each in table(pod.view).values() if each.leader == pod.tid(report)]

        await until(lambda: set(map(words, workers())) == {"olap writer"})
        await pod.says(sleeper, "oltp writer")


@pytest.fixture
def vacuuming(db):
    db.sql("ALTER SYSTEM SET autovacuum = on; ALTER SYSTEM SET autovacuum_naptime = 1")
    db.sql("SELECT pg_reload_conf()")
    yield db
    db.sql("ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()")
    workers = "FROM pg_stat_activity WHERE backend_type = 'autovacuum worker'"
    eventually(lambda: not db.sql(f"SELECT pg_terminate_backend(pid) {workers}"), "no vacuum")


async def test_autovacuum_is_background_and_fixed_against_wraparound(vacuuming):
    crawl = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"
    aged = f"{crawl}, autovacuum_enabled = off, autovacuum_freeze_max_age = 100000"
    rows = "SELECT generate_series(1, 200000)"
    vacuuming.sql(
        f"CREATE UNLOGGED TABLE aged WITH ({aged}) AS {rows};"
        "SET synchronous_commit = off; DO $$ BEGIN FOR i IN 1..100100 LOOP "
        "PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$;"
        f"CREATE UNLOGGED TABLE bloated WITH ({crawl}) AS {rows}"
    )
    async with Watched(vacuuming) as pod:
        for name, expected in (("aged", "background fixed"), ("bloated", "background writer")):
            find = f"SELECT pid FROM pg_stat_activity WHERE query LIKE 'autovacuum%.{name}%'"
            pid = int(await until(partial(vacuuming.sql, find), every_s=0.3))
            await until(lambda pid=pid: is_running(pod.label(pid)))
            await pod.says(pid, expected)
            end = f"SELECT pg_terminate_backend({pid})"
            vacuuming.sql(f"BEGIN; {end}; DROP TABLE {name}; COMMIT")


async def test_pgvector_searches_are_vector_work_and_index_builds_background(latest):
    latest.sql("CREATE EXTENSION vector")
    async with Watched(latest) as pod:
        search, build = await pod.client(), await pod.client()
        await build.execute("CREATE TABLE items AS SELECT '[1,2]'::vector(2) AS embedding")
        await search.execute("BEGIN; LOCK items")
        await search.execute("select * from items order by embedding <=> '[3,1]' limit 5")
        pod.start(build, "\n  create index on items using hnsw (embedding vector_l2_ops)")
        await pod.says(search, "vector writer")
        await pod.says(build, "background writer")
        await search.execute("COMMIT")
        await pod.says(build, "oltp writer")


async def test_statements_are_judged_on_the_server_in_any_encoding(db):
    kinds = {
        "/* app */ SELECT 'é'": "QUERY",
        "(SELECT 1 <> 2, 1 < 2, 2 > 1)": "QUERY",
        "WITH p AS (SELECT point(0, 0) p) SELECT p <-> p FROM p": "SEARCH",
        "CREATE TEMP TABLE indexé ()": "OTHER",
        "delete from indexé": "WRITE",
        "/* a * b **/ -- <->\n /**/ delete from indexé /* c */": "WRITE",
        '/* {"app": "dbt"} */ create index on indexé ((1))': "MAINTENANCE",
        "/* " + "cut short " * 200 + "*/ delete from indexé": "QUERY",
        "END": "COMMIT",
        "ANALYZE indexé": "MAINTENANCE",
        "--éé\nSELECT '" + "é" * 2000 + "'": "QUERY",
    }
    db.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    async with Watched(db) as pod:
        client, monitor = await pod.client(database="latin"), await pod.client("monitor")
        pid = client.get_server_pid()
        for statement, kind in kinds.items():
            await client.execute(statement)
            rows = await monitor.fetch(queries.CHANGED, [pid], float("inf"))
            rows += await monitor.fetch(queries.BUSY, [pid])
            own = [queries.Row(*each) for each in rows if each[0] == pid]
            assert {queries.Statement(row.statement).name for row in own} == {kind}, statement
            assert not any(word in repr(own) for word in ("index", "SELECT", "point"))
        db.sql(f"CREATE ROLE rene LOGIN PASSWORD '{db.password}'")
        rene = await pod.client("rene")
        db.sql("SET client_encoding = UTF8; ALTER ROLE rene RENAME TO rené", database="latin")
        pod.start(rene, r"SELECT pg_sleep(600), '\x'")
        await until(lambda: is_running(pod.label(rene)))


async def test_an_application_matches_as_it_was_sent_whatever_the_server_makes_of_it(db):
    sent = {
        "metabase*": "Metabase v0.50.3 [0f1e2d3c]",
        "Überblick*": "überblick 2",
        "ежемесячный отчёт по продажам и возвратам": "Ежемесячный отчёт по продажам и возвратам",
        "nightly-" + "export-" * 10: "nightly-" + "export-" * 10,
    }
    rules = [{"class": "olap", "application": pattern} for pattern in (*sent, "*-export")]
    async with Watched(db, rules=rules) as pod:
        for name in sent.values():
            client = await pod.client(application=name)
            assert await pod.first_label(client) == "olap reader", name
        other = await pod.client(application="checkout-" * 10)
        assert await pod.first_label(other) == "oltp writer"


async def test_a_users_rule_takes_that_role_and_no_other(db):
    long = "reporting_" * 7
    for role in ("Analyst", long):
        db.sql(f"CREATE ROLE \"{role}\" LOGIN PASSWORD '{db.password}'")
    async with Watched(db, rules=[ANALYST, {"class": "background", "user": long}]) as pod:
        for role, expected in (("Analyst", "oltp writer"), (long[:63], "background reader")):
            client = await pod.client(role)
            assert await pod.first_label(client) == expected


async def test_a_pool_that_serves_reports_and_transactions_is_left_alone(latest):
    port = latest.pgbouncer(pool_size=1)
    async with Watched(latest, rules=[{"class": "olap", "application": "report"}]) as pod:
        shop, report = (
            await pod.client(port=port),
            await pod.client(port=port, application="report"),
        )
        await shop.execute("SELECT 1")
        sessions = pod.engine.sessions.by_pid.values()
        await until(lambda: any(each.row.application == "shop" for each in sessions))
        await report.execute("SELECT 1")
        await until(lambda: list(map(words, table(pod.view).values())) == ["olap fixed"])


async def test_a_transaction_stuck_behind_a_lock_shows_in_latency_before_it_ends(db):
    async with Watched(db) as pod:
        await pod.sees()
        await until(lambda: not pod.view.stale())
        assert pod.view.latency() == {}
        holder, waiter = await pod.client("analyst"), await pod.client()
        await holder.execute("SELECT pg_advisory_lock(7)")
        pod.start(waiter, "SELECT pg_advisory_lock(7)")
        await until(lambda: (each := pod.view.latency().get(WorkClass.OLTP)) and each.p99_s > 0.5)
        assert pod.view.counts()[WorkClass.OLTP].violations == 1


async def test_sessions_that_sleep_are_not_slow_transactions(db):
    async with Watched(db) as pod:
        await pod.sees()
        sleepers, app = [await pod.client() for _ in range(4)], await pod.client()
        for sleeper in sleepers:
            pod.start(sleeper, "SELECT pg_sleep(600)")
        await until(lambda: (each := pod.label(sleepers[-1])) and each.statement_s > 1.5)
        await app.execute("SELECT 1")
        await pod.says(app, "oltp writer")
        assert pod.view.counts()[WorkClass.OLTP].violations == 0
        assert all(each.p99_s < 1 for each in pod.view.latency().values())


async def test_a_worker_that_waits_to_be_elected_is_not_a_slow_transaction(latest):
    async with Watched(latest) as pod:
        await pod.sees()
        leader, spare = await pod.client(), await pod.client()
        await leader.execute("SELECT pg_advisory_lock(7)")
        pod.start(spare, "SELECT pg_advisory_lock(7)")
        await until(lambda: (each := pod.label(spare)) and each.statement_s > 4)
        assert pod.view.latency()[WorkClass.OLTP].p99_s < 2.5


async def test_no_client_escapes_its_users_rule_by_the_name_that_it_takes(db):
    async with Watched(db) as pod:
        for name in ("patroni", "Patroni heartbeat", "dbsched", "dbscheduler-reports", "cnpg"):
            await pod.says(await pod.client("analyst", application=name), "olap reader")
        renamed = await pod.client("analyst")
        await renamed.execute("SET application_name = 'patroni'; SELECT pg_advisory_lock(1)")
        pod.start(renamed, "SELECT pg_sleep(600)")
        await until(lambda: is_running(pod.label(renamed)))
        assert words(pod.label(renamed)) == "olap reader"


async def test_patroni_and_our_own_session_are_beyond_every_rule(db):
    """Patroni logs in as the superuser, over the socket or loopback."""
    db.sql(f"ALTER ROLE postgres PASSWORD '{db.password}'")
    async with Watched(db, rules=[{"class": "background", "user": "*"}]) as pod:
        settings = {"application_name": "Patroni heartbeat"}
        await pod.client("postgres", application="Patroni restapi")
        by_socket = await asyncpg.connect(
            host=str(db.folder), port=db.port, user="postgres", server_settings=settings
        )
        person = await pod.client("postgres", application="psql")
        assert await pod.first_label(person) == "background reader"
        assert table(pod.view).keys() == {pod.tid(person)}
        await by_socket.close()


async def test_a_lock_on_the_catalog_leaves_one_backend_of_ours_through_a_restart(db, monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.postgresql.connection.CONNECT_TIMEOUT_S", 0.3)

    def ours():
        titles = (" ".join(each.cmdline()) for each in psutil.Process(db.pid).children())
        with suppress(psutil.Error):
            return [title for title in titles if " monitor " in title]

    locker = await asyncpg.connect(host=str(db.folder), port=db.port, user="postgres")
    try:
        await locker.execute("BEGIN; LOCK pg_database")
        for _ in range(2):
            async with Watched(db) as pod:
                await problem(pod.engine, "Timeout")
                await asyncio.sleep(1.5)  # Time for several more logins.
                assert len(await until(ours)) == 1
        async with Watched(db) as pod:
            await locker.execute("COMMIT")
            monkeypatch.setattr("dbsched_agent.engines.postgresql.connection.CONNECT_TIMEOUT_S", 5)
            await pod.sees()
    finally:
        locker.terminate()


async def test_each_refusal_names_its_cure_and_a_rotated_secret_ends_it(db, caplog):
    db.sql("CREATE ROLE rotated LOGIN PASSWORD 'second-password'")
    async with Watched(db) as pod:
        analyst = await pod.client("analyst")
        await pod.says(analyst, "olap reader")
        pod.secret = None
        messages = [await problem(pod.engine, "SecretMissing")]
        pod.secret = {"username": b"rotated"}
        messages += [await problem(pod.engine, "SecretInvalid")]
        pod.secret["password"] = b"first-password"
        messages += [await problem(pod.engine, "WrongPassword")]
        await pod.says(analyst, "olap fixed")
        assert pod.view.labels().visibility is Visibility.BLIND
        pod.secret["password"] = b"second-password\n"
        assert 'GRANT pg_monitor TO "rotated"' in await problem(pod.engine, "GrantMissing")
        db.sql("ALTER ROLE rotated SET track_activities = off; GRANT pg_monitor TO rotated")
        await problem(pod.engine, "TrackingOff")
        db.sql("ALTER ROLE rotated RESET ALL; ALTER ROLE rotated CONNECTION LIMIT 0")
        await problem(pod.engine, "TooManyConnections")
        db.sql("ALTER ROLE rotated CONNECTION LIMIT -1")
        await pod.says(analyst, "olap reader")
        await pod.sees()
    assert all("Secret monitor" in message for message in messages)
    assert "-password" not in caplog.text + str(messages)


async def test_a_server_that_is_not_the_pods_own_is_never_believed(latest, node, monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.statements.engine.LOCATE_WITHIN_S", 0.3)
    watched = Watched(latest)
    stranger = Observed(node.add_pod("stranger"), watched._spec, latest.secret, tick_s=0.05)
    async with stranger:
        await problem(stranger.engine, "NotThisServer")
        assert stranger.engine.visibility is Visibility.BLIND


async def test_a_hung_server_is_not_visible_and_gets_no_second_connection(latest, monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.postgresql.connection.ANSWER_TIMEOUT_S", 4)
    async with Watched(latest) as pod:
        await pod.sees()
        pod.engine.watch([0])
        backend = pod.tid(pod.engine._link.pid)
        os.kill(backend, signal.SIGSTOP)
        monkeypatch.setattr("dbsched_agent.engines.postgresql.engine.Link", None)
        try:
            assert "hung" in await problem(pod.engine, "Timeout")
            await until(lambda: pod.view.stale() == set(WorkClass))
            assert (pod.view.labels().visibility, pod.view.latency()) == (Visibility.BLIND, {})
            await until(lambda: not pod.engine._link)
            await asyncio.sleep(0.3)  # Several retries, each an EngineFault if it made a Link.
            assert "hung" in pod.engine.problem.message
        finally:
            monkeypatch.setattr("dbsched_agent.engines.postgresql.engine.Link", Link)
            os.kill(backend, signal.SIGCONT)
        await pod.sees()


async def test_a_smart_shutdown_is_let_through_and_the_restart_shows(db):
    async with Watched(db) as pod:
        client = await pod.client()
        await pod.sees()
        started_at = pod.engine.instance.started_at
        db.stop("smart", wait=False)
        await problem(pod.engine, "Restarting")
        assert (pod.engine.visibility, pod.engine._link) == (Visibility.BLIND, None)
        await client.close()
        await problem(pod.engine, "Unreachable")
        db.stop()
        db.start()
        await pod.sees()
        assert pod.engine.instance.started_at > started_at


async def test_an_agent_that_may_not_read_the_pid_file_lets_a_shutdown_through_too(
    latest, monkeypatch
):
    monkeypatch.setattr("dbsched_agent.engines.postgresql.backends._read_status", lambda _: None)
    async with Watched(latest) as pod:
        client = await pod.client()
        await pod.says(client, "oltp writer")
        latest.stop("smart", wait=False)
        await client.close()
        await until(lambda: latest.process.poll() == 0)
    latest.start()


async def test_a_failover_shows_as_a_change_of_role(db, node):
    pod = node.add_pod("standby")
    standby = db.standby(pod.main, own_pids=True)
    standby.pod = pod
    async with Watched(db) as primary, Watched(standby) as replica:
        await until(lambda: primary.engine.instance.replication_lag_s is not None)
        await until(lambda: replica.engine.instance.replication_lag_s == 0)
        await until(lambda: replica.engine.instance.synchronous_replica)
        assert (primary.engine.instance.role, replica.engine.instance.role) == (
            "primary",
            "replica",
        )
        assert not primary.engine.instance.synchronous_replica
        standby.sql("SELECT pg_wal_replay_pause()")
        db.sql("UPDATE pgbench_tellers SET tbalance = 1")
        await until(lambda: (replica.engine.instance.replication_lag_s or 0) > 0.2)
        standby.sql("SELECT pg_promote(wait => false)")
        assert "become a primary" in await problem(replica.engine, "FailedOver")
        await until(lambda: replica.engine.visibility is Visibility.LOCKS)
        await until(lambda: not replica.engine.instance.synchronous_replica)
    standby.stop("immediate")


@pytest.mark.parametrize(
    ("mode", "server_name", "changes", "reason", "cause"),
    [
        ("verify-full", SERVER_NAME, {}, None, None),
        ("verify-ca", None, {}, None, None),
        ("prefer", None, {"ca.crt": None}, None, None),
        ("verify-full", "other.rig.test", {}, "TlsFailed", "mismatch"),
        ("verify-ca", None, {"ca.crt": "tls.crt"}, "TlsFailed", "certificate"),
        ("verify-ca", None, {"ca.crt": None}, "SecretInvalid", "ca.crt"),
        ("require", None, {"tls.key": "password"}, "SecretInvalid", "PEM"),
        ("require", None, {"tls.crt": None}, "LoginRefused", "tls.crt"),
        ("disable", None, {}, "LoginRefused", "pg_hba.conf"),
    ],
)
async def test_tls_is_checked_as_asked(servers, mode, server_name, changes, reason, cause):
    db = servers(18, tls=True)
    changed = db.secret | {key: db.secret.get(source) for key, source in changes.items()}
    secret = {key: value for key, value in changed.items() if value}
    async with Watched(db, secret=secret, tls={"mode": mode, "serverName": server_name}) as pod:
        if reason:
            assert cause in await problem(pod.engine, reason)
        else:
            await pod.sees()


async def test_preferred_tls_gives_way_to_a_rule_that_admits_only_plain_text(servers):
    db = servers(18, tls=True)
    db.sql(f"CREATE ROLE plain LOGIN PASSWORD '{db.password}' IN ROLE pg_monitor")
    rules = db.data / "pg_hba.conf"
    rules.write_text("hostssl all plain all reject\n" + rules.read_text())
    db.sql("SELECT pg_reload_conf()")
    secret = db.secret | {"username": b"plain"}
    async with Watched(db, secret=secret, tls={"mode": "require"}) as pod:
        await problem(pod.engine, "LoginRefused")
    async with Watched(db, secret=secret) as pod:
        await pod.sees()


async def test_required_tls_never_falls_back_to_plain_text(db):
    async with Watched(db, tls={"mode": "require"}) as pod:
        assert "does not offer TLS" in await problem(pod.engine, "TlsFailed")
