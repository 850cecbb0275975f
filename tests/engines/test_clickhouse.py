"""The engine against the real ClickHouse engine, in a PID namespace and under the real sensor."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import aiohttp
import pytest

from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Visibility
from testbed import chdb_front
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.cluster.kube import eventually
from testbed.observed import Observed, entry
from tests.engines.builders import problem, table, words
from tests.waiting import until

pytestmark = pytest.mark.slow

LOGIN = {"username": b"monitor", "password": b"swordfish"}
ENDLESS = "SELECT sum(sipHash64(number)) FROM numbers_mt(1e14)"
KILL = "KILL QUERY WHERE query_kind != 'KillQuery' AND query LIKE '%numbers_mt%'"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clickhouse")
    with Node() as node:
        pod, port = node.add_pod("clickhouse", labels={"app": "db"}), folder / "port"
        pod.spawn(chdb_front.command(folder, log_flush_ms=100), own_pids=True)
        yield SimpleNamespace(
            node=node,
            pod=pod,
            port=int(eventually(lambda: port.exists() and port.read_text(), "chdb")),
        )


async def run(server, query, **settings):
    login = {"X-ClickHouse-User": "app", "X-ClickHouse-Key": "app"}
    url, parameters = f"http://127.0.0.1:{server.port}/", {"query": query, **settings}
    async with aiohttp.request("GET", url, params=parameters, headers=login) as response:
        assert response.status == 200, await response.text()


@asynccontextmanager
async def running(server, query=ENDLESS, **settings):
    task = asyncio.create_task(run(server, query, max_threads=2, **settings))
    try:
        yield
    finally:
        while not task.done():
            # The query may have ended already, and newer servers call that an error.
            with suppress(AssertionError):
                await run(server, KILL)
            await asyncio.wait([task], timeout=1)
        await asyncio.gather(task, return_exceptions=True)


def watched(server, secret=LOGIN, **fields):
    connection = {"secretName": "monitor", "port": server.port}
    spec = entry("clickhouse", connection=connection, **fields)
    return Observed(server.pod, spec, secret, tick_s=0.05)


def by_name(pod):
    return {(pod.threads.by_tid[tid].name, words(label)) for tid, label in table(pod.view).items()}


async def test_a_querys_threads_take_its_class_for_as_long_as_it_runs(server):
    await run(server, "CREATE DATABASE exports")
    await run(server, "CREATE TABLE events (id UInt64) ENGINE MergeTree ORDER BY id")
    await run(server, "INSERT INTO events SELECT 1")
    rules = [{"class": "olap", "database": "exports", "cpuTimeOver": "200ms"}]
    async with watched(server, rules=rules) as pod:
        await until(lambda: ("MergeMutate", "background writer") in by_name(pod))
        async with running(server, database="exports"):
            await until(lambda: ("QueryPipelineEx", "olap writer") in by_name(pod))
        await until(lambda: {found for _, found in by_name(pod)} == {"background writer"})


async def test_a_shards_part_of_a_query_is_classed_by_who_sent_the_whole(server):
    rules = [{"class": "olap", "user": "exporter", "application": "airflow*"}]
    shard = running(server, log_comment="exporter/Airflow 3")
    async with watched(server, rules=rules) as pod, shard:
        await until(lambda: ("QueryPipelineEx", "olap writer") in by_name(pod))


async def test_the_threads_that_format_a_querys_result_take_its_class(server):
    export = "INSERT INTO FUNCTION file('/dev/null', JSONEachRow) SELECT * FROM numbers_mt(1e14)"
    rules = [{"class": "olap", "cpuTimeOver": "200ms"}]
    async with watched(server, rules=rules) as pod, running(server, export):
        await until(lambda: ("Formatter", "olap writer") in by_name(pod))


async def test_the_servers_own_nice_is_no_persons_write_and_any_other_is(server):
    """Altinity's default profile sets os_thread_priority = 2."""
    rules = [{"class": "olap", "database": "system"}]
    connection = {"secretName": "monitor", "port": server.port}
    database = entry("clickhouse", connection=connection, rules=rules).wire()
    cgroup = server.pod.main.cgroup

    def priorities():
        found = {}
        for tid in cgroup.tids():
            with suppress(ProcessLookupError):
                found[tid] = os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid)
        return found

    def demoted():
        return [tid for tid, each in priorities().items() if each == (os.SCHED_BATCH, 12)]

    def persons():
        return agent.metric("dbsched_outside_writes_total", writer="Person")

    with Agent(server.node, {"mode": "Enforce", "databases": [database]}) as agent:
        (agent.secrets / "monitor").mkdir()
        for key, value in LOGIN.items():
            (agent.secrets / "monitor" / key).write_bytes(value)
        agent.start()
        for by_hand in (False, False, True):
            async with (
                running(server, os_thread_priority=2),
                running(server, os_thread_priority=2, database="system"),
            ):
                tids = await until(demoted, every_s=0.2)
                assert not persons()
                if by_hand:
                    os.setpriority(os.PRIO_PROCESS, tids[0], 7)
                    await until(persons, every_s=0.2)
    assert {policy for policy, _ in priorities().values()} == {os.SCHED_OTHER}


async def test_the_nice_of_merges_and_of_brief_queries_is_known_as_the_servers_own(server):
    async with watched(server) as pod:
        await until(lambda: not pod.view.stale())
        await run(server, "SELECT 1", os_thread_priority=1)
        await until(lambda: pod.threads.own_nices == {0, 1, 3})


async def test_merges_are_not_demoted_while_inserts_wait_for_them(server, monkeypatch):
    settings = "parts_to_delay_insert = 1, min_delay_to_insert_ms = 1"
    await run(
        server, f"CREATE TABLE hot (id UInt64) ENGINE MergeTree ORDER BY id SETTINGS {settings}"
    )
    async with watched(server) as pod:
        await until(lambda: not pod.view.stale())
        for _ in range(2):
            await run(server, "INSERT INTO hot SELECT 1")
        await until(lambda: ("MergeMutate", "background fixed") in by_name(pod))
        monkeypatch.setattr("dbsched_agent.engines.clickhouse.engine.CATCH_UP_S", 0)
        await until(lambda: ("MergeMutate", "background writer") in by_name(pod))


async def test_latency_comes_from_the_query_log_and_counts_each_query_once(server):
    await run(server, "CREATE DATABASE dashboards")
    rules = [{"class": "vector", "database": "dash*", "user": "default", "application": "chDB*"}]
    async with watched(server, rules=rules, slo={"vector": {"p99": "300ms"}}) as pod:
        await until(lambda: not pod.view.stale())
        candidate = pod.engine.view(entry("clickhouse", rules=rules, slo={"vector": {"p99": "1h"}}))
        for rounds in (1, 2):
            await run(server, "SELECT sleep(0.4)", database="dashboards")
            await until(lambda n=rounds: pod.view.counts()[WorkClass.VECTOR].violations >= n)
        figure = pod.view.latency()[WorkClass.VECTOR]
        assert (figure.p99_s >= 0.4, figure.source) == (True, "system.query_log")
        assert pod.view.counts()[WorkClass.VECTOR] == (2, 2)
        assert candidate.counts()[WorkClass.VECTOR] == (2, 0)
        assert pod.engine.instance.started_at
        assert pod.engine.problem is None


async def test_each_refusal_names_its_cure_and_a_rotated_secret_ends_it(server, caplog):
    async with watched(server, secret=LOGIN | {"password": b"guess"}) as pod:
        message = await problem(pod.engine, "WrongPassword")
        assert "guess" not in message + caplog.text
        assert (pod.view.labels().visibility, pod.view.stale()) == (
            Visibility.BLIND,
            set(WorkClass),
        )
        pod.secret = LOGIN | {"username": b"strict"}
        assert "readonly = 2" in await problem(pod.engine, "GrantMissing")
        pod.secret = LOGIN
        await until(lambda: pod.engine.visibility is Visibility.NAMES and not pod.engine.problem)
