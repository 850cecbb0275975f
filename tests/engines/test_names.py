"""Classing by names alone: the generic engine, and ClickHouse and PostgreSQL unconnected."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbsched_agent.engines import Target, open_engine
from dbsched_agent.engines.clickhouse.queries import Running
from dbsched_agent.engines.clickhouse.tracker import Query
from dbsched_agent.engines.rules import fits
from dbsched_agent.linux import procfs
from dbsched_agent.linux.threads import REMEMBERED_CHANGES, describe
from dbsched_control.shapes import Shape
from dbsched_control.snapshot import Activity, Visibility
from testbed.observed import entry
from tests.engines.builders import HOST, classes, engine_of, pod_of, table, thread
from tests.waiting import until

EVERY_PROCESS = {"class": "background", "processName": "*"}
COMPACTION = [{"class": "background", "threadName": "compact*"}]


@given(st.text("ab*?[", max_size=6), st.text("ab?[", max_size=8))
def test_only_a_star_is_special_in_a_pattern(pattern, name):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert fits(pattern, name) == bool(re.fullmatch(expression, name))


def test_the_first_matching_rule_classes_a_thread_and_the_rest_are_left_out():
    rules = [{"class": "oltp", "threadName": "compact-l0"}, *COMPACTION]
    rules.append({"class": "olap", "processName": "export"})
    pod = pod_of(
        thread(1, "db"),
        thread(2, "compact-l0", process=1),
        thread(3, "compact-l5", process=1),
        thread(4, "export"),
        thread(5, "gzip", process=4),
    )
    spec = entry("generic", rules=rules)
    view = engine_of(spec, pod).view(spec)
    expected = {2: "oltp reader", 3: "background reader", 4: "olap reader", 5: "olap reader"}
    assert classes(view) == expected
    assert view.labels().visibility is Visibility.NAMES
    assert (view.latency(), view.counts(), view.stale()) == ({}, {}, set())


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("mongodump-nightly", "mongodump-nightly", True),
        ("mongodump-nightly*", "mongodump-nightly-2", True),
        ("резервная-копия", "резервная-копия", True),
        ("mongodump-nightly", "mongodump-nigh", False),
        ("*-nightly", "mongorestore-on-demand", False),
    ],
)
@pytest.mark.parametrize("field", ["processName", "threadName"])
def test_a_long_name_matches_what_the_kernel_keeps_of_it(field, pattern, name, matches):
    spec = entry("generic", rules=[{"class": "background", field: pattern}])
    pod = pod_of(thread(2, name.encode()[:15].decode(errors="replace")))
    assert bool(classes(engine_of(spec, pod).view(spec))) == matches


def test_a_view_remembers_which_rules_have_matched():
    rules = [{"class": "olap", "processName": "exprot"}, *COMPACTION, *COMPACTION]
    spec, pod = entry("generic", rules=rules), pod_of(thread(2, "export"), thread(3, "compact"))
    view = engine_of(spec, pod).view(spec)
    view.labels()
    pod.drop(HOST + 3)
    assert (classes(view), view.matched_rules) == ({}, {1})


def test_no_rule_demotes_the_main_process_a_pooler_or_a_failover_agent():
    spec = entry("generic", rules=[{"class": "background", "processName": "*"}])
    pod = pod_of(thread(1, "db"), thread(2, "pgbouncer"), thread(3, "patroni"))
    assert set(classes(engine_of(spec, pod).view(spec)).values()) == {"background fixed"}


def test_only_threads_that_changed_are_classed_again(monkeypatch):
    spec = entry("generic", rules=COMPACTION)
    pod = pod_of(*(thread(number, "compact") for number in range(2, 100)))
    view = engine_of(spec, pod).view(spec)
    first, classed, label = view.labels(), [], view._label
    monkeypatch.setattr(view, "_label", lambda each: classed.append(each.ns_tid) or label(each))
    assert view.labels() is first
    pod.put(thread(2, "serve"))
    pod.drop(HOST + 3)
    assert classes(view).keys() == set(range(4, 100))
    assert classed == [2]


def test_a_view_that_fell_behind_starts_afresh_and_keeps_nothing_of_the_dead():
    spec, pod = entry("generic", rules=COMPACTION), pod_of(thread(2, "compact"))
    view = engine_of(spec, pod).view(spec)
    view.labels()
    for number in range(3, REMEMBERED_CHANGES + 3):
        pod.put(thread(number, "compact"))
        pod.drop(HOST + number - 1)
    assert classes(view) == {REMEMBERED_CHANGES + 2: "background reader"}


@pytest.mark.slow
def test_an_engine_imports_no_other_engines_driver():
    script = "import sys, dbsched_agent.engines; sys.exit('asyncpg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("cluster", ["", "orders: ", "15/main: "])
def test_postgresql_without_credentials_is_classed_by_its_titles(cluster):
    titles = {
        3: "analyst shop 10.0.0.7(5100) SELECT",
        4: "app shop 10.0.0.7(5101) UPDATE waiting",
        5: "parallel worker for PID 3",
        6: "autovacuum worker shop",
        7: "app shop [local] CREATE INDEX",
        8: "walsender analyst 10.0.0.9(40) streaming 0/5000060",
        9: "walsender analyst shop 10.0.0.9(41) START_REPLICATION",
        10: "checkpointer",
        11: "analyst shop ::1(5102) idle in transaction",
        12: "the analyst shop 10.0.0.7(5103) SELECT",
    }
    pod = pod_of(
        thread(1, "manager"),
        thread(2, title="postgres -D /data"),
        thread(13, "pgbackrest", "pgbackrest backup"),
        *(thread(pid, title=f"postgres: {cluster}{title}") for pid, title in titles.items()),
    )
    rules = [{"class": "olap", "user": "*analyst"}, {"class": "olap", "user": "walsender"}]
    spec = entry("postgresql", rules=[*rules, {"class": "background", "processName": "pgback*"}])
    view = engine_of(spec, pod).view(spec)
    assert classes(view) == {
        3: "olap writer",
        4: "oltp fixed",
        5: "olap writer",
        6: "background fixed",
        7: "background writer",
        11: "olap writer",
        13: "background reader",
    }
    labels = table(view)
    activities = [labels[HOST + pid].activity for pid in (3, 4, 11)]
    assert activities == [Activity.ACTIVE, Activity.LOCK_WAIT, Activity.IDLE]
    assert labels[HOST + 5].leader == HOST + 3
    assert view.labels().visibility is Visibility.NAMES


def test_a_rule_that_titles_cannot_decide_still_protects_from_the_rules_after_it():
    rules = [{"class": "oltp", "application": "checkout"}, {"class": "olap", "user": "app"}]
    spec = entry("postgresql", rules=rules)
    pod = pod_of(thread(3, title="postgres: app shop [local] SELECT"))
    assert classes(engine_of(spec, pod).view(spec)) == {3: "oltp fixed"}


def test_a_program_is_wal_work_by_its_ancestors_and_no_title_makes_it_the_servers():
    def child(number, name, title, parent):
        return thread(number, name, title)._replace(parent_pid=HOST + parent)

    pod = pod_of(
        thread(1, title="postgres -D /data"),
        thread(2, title="postgres: startup waiting for 000000010000000000000003"),
        child(3, "sh", "sh -c gzip -d", parent=2),
        child(4, "gzip", "gzip -d", parent=3),
        thread(5, "pgbackrest", "pgbackrest --stanza=db archive-push:async /data/pg_wal"),
        thread(6, "pgbackrest", "pgbackrest --stanza=db backup"),
        thread(7, "gzip", "postgres: archiver"),
        thread(8, title="postgres: app shop [local] COPY"),
        child(9, "patroni", "patroni archive-push", parent=8),
    )
    spec = entry("postgresql", rules=[{"class": "oltp", "processName": "postgres"}, EVERY_PROCESS])
    view = engine_of(spec, pod).view(spec)
    assert classes(view) == {8: "oltp writer"} | dict.fromkeys((6, 7, 9), "background reader")
    assert table(view)[HOST + 9].leader == HOST + 8


def test_without_credentials_a_title_shows_that_replay_is_held_up():
    title = "postgres: orders: startup recovering 000000010000000000000003"
    spec, pod = entry("postgresql"), pod_of(thread(2, title=title))
    view = engine_of(spec, pod).view(spec)
    assert table(view) == {}
    pod.put(thread(2, title=f"{title} waiting"))
    assert [each.activity for each in table(view).values()] == [Activity.LWLOCK_WAIT]


def test_a_standby_is_taken_as_synchronous_for_as_long_as_it_receives():
    pod = pod_of(thread(3, title="postgres: orders: walreceiver streaming 0/3000148"))
    engine = engine_of(entry("postgresql"), pod)
    assert engine.instance.synchronous_replica
    pod.drop(HOST + 3)
    assert not engine.instance.synchronous_replica


@pytest.mark.parametrize(
    ("name", "title", "spared"),
    [
        ("patroni", "/usr/bin/python3 /usr/local/bin/patroni /etc/patroni", True),
        ("python3", "/usr/bin/python3 /usr/local/bin/patroni /home/postgres/patroni.yml", True),
        ("python3.12", "python3.12 -u -m patroni patroni.yml", True),
        ("python", "python patroni.py postgres0.yml", True),
        ("python3", "python3 /scripts/backup.py /etc/patroni", False),
        ("python3", "python3 /usr/bin/patronictl list", False),
    ],
)
def test_patroni_is_spared_with_its_threads_its_programs_and_its_sessions(name, title, spared):
    pod = pod_of(
        thread(2, name, title),
        thread(3, "Thread-4", title, process=2),
        thread(4, "pg_isready", "pg_isready -p 5432")._replace(parent_pid=HOST + 2),
        thread(5, title="postgres: orders: postgres postgres [local] idle"),
        thread(6, title="postgres: orders: postgres postgres 127.0.0.1(5100) SELECT"),
        thread(7, title="postgres: orders: postgres postgres 10.0.0.7(5100) SELECT"),
        thread(8, title="postgres: orders: postgres shop [local] COPY"),
        thread(9, "pg_dump", "pg_dump shop"),
        thread(10, title="postgres: orders: repmgr repmgr 10.0.0.8(5100) SELECT"),
    )
    spec = entry("postgresql", rules=[EVERY_PROCESS])
    engine = engine_of(spec, pod)
    assert classes(engine.view(spec)).keys() == ({7, 8, 9} if spared else set(range(2, 10)))
    assert engine.instance.runs_failover_agent == spared


async def test_clickhouse_merges_yield_but_its_coordination_never_does():
    names = ["MergeMutate", "QueryPipelineEx", "ZooKeeperSend", "Fetch", "ThreadPool"]
    pod = pod_of(*(thread(tid, name, process=2) for tid, name in enumerate(names, 3)))
    pod.put(thread(2, "clickhouse-serv"))
    spec = entry("clickhouse")
    engine = engine_of(spec, pod)
    assert classes(engine.view(spec)) == {3: "background writer"}
    greedy = entry("clickhouse", rules=[{"class": "olap", "threadName": "*"}])
    assert classes(engine.view(greedy)) == {3: "olap writer", 4: "olap writer"}
    await engine.close()


async def test_every_helper_of_a_clickhouse_query_takes_its_class_but_no_shared_service_does():
    """The names are those of ClickHouse's setThreadName.h."""
    helpers = ["Formatter", "AggregatorPool", "ConcurrentJoin", "ChunkParser", "MergeTreeIndex"]
    helpers += [
        "ParquetDecoder",
        "UniqExactMerger",
        "gRPCServerCall",
        "BackupWorker",
        "NotYetKnown",
    ]
    others = ["ThreadPool", "ThreadPoolRead", "VFSRead", "BgDistSchPool", "ZooKeeperRecv"]
    threads = [thread(tid, name, process=2) for tid, name in enumerate(helpers + others, 3)]
    spec = entry("clickhouse", rules=[{"class": "olap", "user": "exporter"}])
    engine = engine_of(spec, pod_of(*threads))
    view, query = engine.view(spec), Running("exporter", "default", "", 5, 5, [], [], 0, 0)
    view.take_running([Query(query, Shape(), [each.tid for each in threads])])
    assert classes(view) == dict.fromkeys(range(3, 3 + len(helpers)), "olap writer")
    await engine.close()


async def test_a_demoted_pool_thread_that_takes_another_job_is_noticed_between_ticks():
    name, tid, changes = Path("/proc/self/comm"), os.getpid(), []
    own_name = name.read_text().strip()
    name.write_text("MergeMutate")
    try:
        spec, pod = entry("clickhouse"), pod_of(describe(tid, "main", procfs.stat(tid), {}))
        engine = open_engine(Target(spec, "127.0.0.1", pod, dict, lambda: changes.append(1)))
        view = engine.view(spec)
        engine.watch([tid])
        await until(lambda: changes)
        name.write_text("ZooKeeperSend")
        await until(lambda: len(changes) == 2)
        assert table(view) == {}
        await engine.close()
    finally:
        name.write_text(own_name)


async def test_a_demoted_task_is_news_when_its_class_changes_and_not_when_a_statement_ends():
    spec, changes = entry("generic", rules=COMPACTION), []
    pod, tid = pod_of(thread(2, "compact")), HOST + 2
    engine = open_engine(Target(spec, "127.0.0.1", pod, dict, lambda: changes.append(1)))
    view, engine.demoted = engine.view(spec), {tid}
    for without_a_statement in ({tid}, set(), {tid}):
        engine._demoted_sessions = without_a_statement.copy
        engine.signal()
    assert len(changes) == 1
    pod.put(thread(2, "serve"))
    engine.signal()
    assert (len(changes), table(view)) == (2, {})
