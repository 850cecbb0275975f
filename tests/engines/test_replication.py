"""Standbys, other readers of WAL, and archiving, on real PostgreSQL."""

import os
import subprocess

import pytest

from testbed.agent import Agent
from testbed.cluster.kube import eventually
from testbed.observed import entry
from testbed.postgres import Postgres
from tests.engines.builders import table, words
from tests.engines.watched import ANALYST, Watched
from tests.waiting import until

pytestmark = pytest.mark.slow

STARTUP = "FROM pg_stat_activity WHERE backend_type = 'startup'"
PUBLISHED = ("--option=proto_version=1", "--option=publication_names=cdc")
CONFLICTS = {
    "relation": ("SELECT FROM held", "BEGIN; LOCK held; COMMIT"),
    "RecoveryConflictSnapshot": ("SELECT 1", "DELETE FROM held; VACUUM (TRUNCATE off) held"),
    "BufferPin": ("DECLARE c CURSOR FOR TABLE held; FETCH c", "VACUUM (TRUNCATE off) held"),
}
"""By replay's wait event: what the report does on the standby, then what the primary does."""


@pytest.fixture
def standby(db, node):
    pod = node.add_pod("standby")
    standby = db.standby(pod.main, own_pids=True)
    standby.pod = pod
    standby.sql("ALTER SYSTEM SET max_standby_streaming_delay = -1; SELECT pg_reload_conf()")
    yield standby
    standby.stop("immediate")
    node.remove_pod(pod)


async def test_a_report_that_holds_up_replay_is_its_blocker(db, standby):
    async with Watched(standby) as pod:
        report, bystander = await pod.client("analyst"), await pod.client("analyst")
        await pod.says(report, "olap reader")
        pod.engine.watch([pod.tid(report)])
        startup = pod.tid(int(standby.sql(f"SELECT pid {STARTUP}")))
        for event, (on_standby, on_primary) in CONFLICTS.items():
            db.sql(
                "DROP TABLE IF EXISTS held; CREATE TABLE held AS SELECT 1 AS n;"
                "GRANT SELECT ON held TO app; BEGIN; INSERT INTO held VALUES (2); ROLLBACK;"
                "BEGIN; LOCK held; COMMIT"
            )
            position = db.sql("SELECT pg_current_wal_lsn()")
            caught_up = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{position}'"
            await until(lambda sql=caught_up: standby.sql(sql), every_s=0.1)
            await report.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {on_standby}")
            if event == "relation":
                await bystander.execute("BEGIN; SELECT FROM pgbench_tellers")
            before = pod.changes
            db.sql(f"{on_primary}; SELECT pg_switch_wal()")
            waiting = f"SELECT 1 {STARTUP} AND wait_event = '{event}'"
            await until(lambda sql=waiting: standby.sql(sql), every_s=0.1)
            assert await until(pod.blocks, 20) == {(startup, pod.tid(report))}, event
            await until(lambda before=before: pod.changes > before)
            await bystander.execute("COMMIT")
            await report.execute("COMMIT")
            await until(lambda: not pod.blocks())


@pytest.mark.parametrize("db", [18], indirect=True)
async def test_the_agent_lifts_a_report_while_replay_waits_for_it(db, standby, node):
    connection = {"secretName": "monitor", "port": standby.port}
    database = entry("postgresql", connection=connection, rules=[ANALYST]).wire()
    database["podSelector"] = {"matchLabels": {"app": "standby"}}
    with Agent(node, {"mode": "Enforce", "databases": [database]}) as agent:
        agent.set_secret("monitor", standby.secret)
        agent.start()
        async with Watched(standby) as pod:
            report, app = await pod.client("analyst"), await pod.client()
            pod.start(app, "DO $$ BEGIN LOOP END LOOP; END $$")
            pod.start(report, "DO $$ BEGIN PERFORM FROM pgbench_history; LOOP END LOOP; END $$")
            tid = await until(lambda: pod.tid(report))
            await until(lambda: os.sched_getscheduler(tid) == os.SCHED_IDLE)
            db.sql("TRUNCATE pgbench_history")
            await until(lambda: os.sched_getscheduler(tid) == os.SCHED_OTHER)


@pytest.mark.parametrize(
    "command",
    [
        ["pg_receivewal", "--directory=.", "--synchronous"],
        ["pg_recvlogical", "--dbname=shop", "--slot=cdc", "--start", "--file=-", "-s1", *PUBLISHED],
    ],
    ids=lambda command: command[0],
)
async def test_only_a_standby_has_a_lag(db, standby, command, tmp_path):
    db.sql("DROP PUBLICATION IF EXISTS cdc; CREATE PUBLICATION cdc FOR TABLE pgbench_tellers")
    db.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')")
    login = [f"--host={db.folder}", f"--port={db.port}", "--username=postgres", "--no-loop"]
    reader = subprocess.Popen(
        [db.bin / command[0], *command[1:], *login], cwd=tmp_path, stdout=subprocess.DEVNULL
    )

    def lags(name):
        db.sql("UPDATE pgbench_tellers SET tbalance = tbalance + 1")
        sender = f"FROM pg_stat_replication WHERE application_name = '{name}'"
        return db.sql(f"SELECT 1 {sender} AND replay_lag > '2s'")

    try:
        await until(lambda: lags(command[0]), every_s=0.3)
        async with Watched(db) as pod:
            await pod.sees()
            assert pod.engine.instance.replication_lag_s < 2
            standby.sql(
                "ALTER SYSTEM SET wal_receiver_status_interval = 1; SELECT pg_reload_conf()"
            )
            standby.sql("SELECT pg_wal_replay_pause()")
            await until(lambda: lags("rig"), every_s=0.3)
            await until(lambda: pod.engine.instance.replication_lag_s > 2)
    finally:
        reader.kill()
        reader.wait()
        free = "FROM pg_replication_slots WHERE NOT active"
        eventually(lambda: db.sql(f"SELECT 1, pg_drop_replication_slot(slot_name) {free}"), "slot")


async def test_no_rule_demotes_what_the_archiver_starts_however_it_detaches(node):
    work = "sleep 600 | gzip"
    command = f'(cd /; {work} &); (setsid sh -c "{work}" &); {work}'
    settings = {"archive_mode": "on", "archive_command": command}
    pod = node.add_pod("archiving")
    with Postgres(container=pod.main, own_pids=True, settings=settings) as db:
        db.pod = pod
        db.sql("SELECT pg_switch_wal()")
        pod.spawn(["sh", "-c", work])
        async with Watched(db, rules=[{"class": "background", "processName": "gzip"}]) as watched:
            threads = watched.threads.by_tid.values()
            await until(lambda: sum(each.name == "gzip" for each in threads) == 4)
            await watched.sees()
            assert list(map(words, table(watched.view).values())) == ["background reader"]
        db.stop("immediate")
    node.remove_pod(pod)
