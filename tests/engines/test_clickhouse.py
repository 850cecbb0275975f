"""The engine against the real ClickHouse engine, in a PID namespace and under the real sensor."""

import asyncio
import itertools
import os
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import pytest

from dbsched_agent.linux import procfs
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Visibility
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.clickhouse import APP, ClickHouse
from testbed.observed import Observed, entry
from tests.engines.builders import problem, table, words
from tests.waiting import until

pytestmark = pytest.mark.slow

LOGIN = {"username": b"monitor", "password": b"swordfish"}
NUMBERS = itertools.count()
ENDLESS = "SELECT sum(sipHash64(number)) FROM numbers_mt(1e14)"
KILL = "KILL QUERY WHERE query_kind != 'KillQuery' AND Settings['log_comment'] = '{}'"


@pytest.fixture(scope="module")
def server():
    with Node() as node:
        pod = node.add_pod("clickhouse", labels={"app": "db"})
        with ClickHouse(pod.main) as db:
            db.node, db.pod = node, pod
            yield db


async def run(server, query, **settings):
    url, parameters = f"http://127.0.0.1:{server.port}/", {"query": query, **settings}
    async with aiohttp.request("GET", url, params=parameters, headers=APP) as response:
        assert response.status == 200, await response.text()


@asynccontextmanager
async def running(server, query=ENDLESS, **settings):
    settings = {"max_threads": 2, "log_comment": f"/{next(NUMBERS)}", **settings}
    task = asyncio.create_task(run(server, query, **settings))
    try:
        yield
    finally:
        while not task.done():
            # The query may have ended already, and newer servers call that an error.
            with suppress(AssertionError):
                await run(server, KILL.format(settings["log_comment"]))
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
        agent.set_secret("monitor", LOGIN)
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
        await until(lambda: pod.engine.visibility is Visibility.NAMES, every_s=0)
        assert pod.threads.own_nices == {0, 3}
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
        assert pod.view.counts()[WorkClass.VECTOR][:2] == (2, 2)
        assert candidate.counts()[WorkClass.VECTOR][:2] == (2, 0)
        assert pod.engine.instance.started_at
        assert pod.engine.problem is None


async def test_a_user_that_may_set_no_timeout_is_told_the_cure(server):
    async with watched(server, secret=LOGIN | {"username": b"strict"}) as pod:
        assert "readonly = 2" in await problem(pod.engine, "GrantMissing")
        assert pod.view.labels().visibility is Visibility.BLIND
        assert pod.view.stale() == set(WorkClass)


ORDERED = {"class": "olap", "slo": {"olap": {"p99": "25s"}}}
"""No query is late within a test, and the first is near its SLO after 5 s."""


async def test_a_rule_names_a_shape_as_the_log_prints_it_and_its_runs_are_learned(server):
    query = "SELECT sum(cityHash64(number)) AS top FROM numbers_mt({})"
    server.sql(query.format(1))
    server.sql("SYSTEM FLUSH LOGS")
    logged = f"FROM system.query_log WHERE query = '{query.format(1)}' LIMIT 1"
    shape = server.sql(f"SELECT normalized_query_hash {logged}")
    assert int(shape) >= 2**63
    rules, slo = [{"class": "background", "queryId": shape}], {"background": {"p99": "1h"}}
    async with watched(server, rules=rules, slo=slo) as pod:
        await until(lambda: not pod.view.stale())
        for rows in (2e8, 3e8):
            await run(server, query.format(int(rows)))
            await run(server, "SELECT 1")
        await until(lambda: pod.view.counts()[WorkClass.BACKGROUND].operations == 2)
        server.sql("SYSTEM FLUSH LOGS")
        cpu_us = "ProfileEvents['UserTimeMicroseconds'] + ProfileEvents['SystemTimeMicroseconds']"
        own = f"normalized_query_hash = {shape} AND read_rows > 1"
        mean_s = float(server.sql(f"SELECT avg({cpu_us}) / 1e6 FROM system.query_log WHERE {own}"))
        async with running(server, query.format(10**14)), running(server):
            learned = [pytest.approx(mean_s)]
            await until(lambda: [s.expected_s for s in pod.view.running().values()] == learned)
            assert [pod.view.caller_of(tid).shape for tid in pod.view.running()] == [shape]


def places(server):
    """Of the pool threads that have another priority than their own, or fewer CPUs."""
    found = {}
    for tid in server.pod.main.cgroup.tids():
        with suppress(*procfs.GONE):
            place = os.getpriority(os.PRIO_PROCESS, tid), len(os.sched_getaffinity(tid))
            pooled = procfs.stat(tid).name in ("QueryPipelineEx", "ThreadPool")
            if pooled and place != (0, len(os.sched_getaffinity(0))):
                found[procfs.ids(tid)[1]] = place
    return found


def threads_of(server, comment):
    rows = f"FROM system.processes WHERE Settings['log_comment'] = '{comment}'"
    return set(map(int, server.sql(f"SELECT arrayJoin(thread_ids) {rows}").split()))


async def test_queries_run_in_order_and_no_thread_takes_its_place_into_the_next(server):
    connection = {"secretName": "monitor", "port": server.port}
    database = entry("clickhouse", connection=connection, **ORDERED).wire()
    spec = {"mode": "Enforce", "databases": [database], "model": {"builtin": "rules"}}
    cpus = len(os.sched_getaffinity(0))

    def in_order(first, last):
        found = places(server)
        pinned = {tid for tid, place in found.items() if place == (0, 1)}
        lowest = {tid for tid, (nice, _) in found.items() if nice == 10}
        return pinned and pinned <= threads_of(server, first) and lowest & threads_of(server, last)

    with Agent(server.node, spec, secrets={"monitor": LOGIN}) as agent:
        agent.start()
        async with AsyncExitStack() as wave:
            queue = [await wave.enter_async_context(AsyncExitStack()) for _ in range(5)]
            for number, slot in enumerate(queue[:4]):
                query = running(server, max_threads=cpus, log_comment=f"/wave{number}")
                await slot.enter_async_context(query)
                await asyncio.sleep(0.1)
            await until(lambda: in_order("/wave0", "/wave3"), every_s=0.2)

            def told():
                return {each.why.rpartition("; ")[2] for each in agent.live().pods[0].statements}

            await until(lambda: {"it goes first", "it waits its turn in its class"} <= told())
            # The pool hands the threads of the one that ends straight to the one that begins.
            await queue[0].aclose()
            await queue[4].enter_async_context(
                running(server, max_threads=cpus, log_comment="/wave4")
            )
            await until(lambda: in_order("/wave1", "/wave4"), every_s=0.2)
        await until(lambda: not places(server))
        assert "Order" in {each["reason"] for each in agent.audit()}
        assert not agent.live().problems
