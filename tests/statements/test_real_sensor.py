"""The eBPF program in the real kernel, through each set of its hooks, against real servers."""

import asyncio
import re
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from unittest.mock import ANY, Mock

import asyncpg
import pytest

from dbsched_agent.engines import generic
from dbsched_agent.engines.postgresql.binary import binary_of
from dbsched_agent.engines.sensor import StatementSensor
from dbsched_agent.linux.bpf.requests import Binary, Requests
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Visibility
from testbed import tools
from testbed.cgroups import Node
from testbed.observed import Observed, entry
from testbed.postgres import Postgres
from tests.waiting import until

pytestmark = pytest.mark.slow

SLO = {"oltp": {"p99": "500ms"}}
SERVER = """
import socket, sys, threading, time
def serve(client):
    while request := client.recv(64):
        if request == b"ask":
            with socket.socket(socket.AF_UNIX) as other:
                other.connect(sys.argv[2])
                other.send(b"?"), other.recv(1)
        for _ in range(3):
            time.sleep(0.25 * (request == b"slow"))
            client.send(b".")
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind(sys.argv[1]), listener.listen()
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


def burn(seconds):
    """Keeps a backend on its CPU for this long, however fast the machine is."""
    return (
        f"DO $$ DECLARE stop timestamptz := clock_timestamp() + '{seconds} s'; "
        "BEGIN WHILE clock_timestamp() < stop LOOP END LOOP; END $$"
    )


@pytest.fixture(scope="module")
def node():
    with Node() as node:
        yield node


@pytest.fixture(scope="module", params=[15, 18])
def db(node, request):
    pod = node.add_pod(f"db-{request.param}")
    with Postgres(
        request.param, container=pod.main, own_pids=True, tls=True, settings={"autovacuum": "off"}
    ) as db:
        db.pod = pod
        yield db


@pytest.fixture(params=[False, True], ids=["sockets", "system-calls"])
def sensor(request):
    return StatementSensor(by_system_calls=request.param)


@asynccontextmanager
async def watching(db, sensor, **fields):
    connection = {"secretName": "monitor", "port": db.port}
    spec = entry("postgresql", connection=connection, slo=SLO, **fields)
    async with Observed(db.pod, spec, db.secret, 0.2, sensor) as pod:
        await until(lambda: pod.view.measured and pod.engine.visibility is Visibility.LOCKS)
        await until(lambda: not pod.view.stale())
        yield pod


async def counts(pod, expected, work_class=WorkClass.OLTP):
    """Operations and violations: these, and no more in the ticks that follow."""
    with suppress(AssertionError):
        await until(lambda: pod.view.counts()[work_class][0] >= expected[0], timeout_s=30)
    await asyncio.sleep(0.6)
    assert pod.view.counts()[work_class][:2] == expected


async def test_reports_that_began_before_the_sensor_do_not_make_their_shape_fast(db):
    gate, *sessions = [await asyncpg.connect(db.url()) for _ in range(4)]
    await gate.execute("SELECT pg_advisory_lock(9)")
    gated = (
        "DO $$ BEGIN PERFORM pg_advisory_xact_lock_shared(9); "
        "PERFORM FROM generate_series(1, 300000); END $$"
    )
    early = asyncio.gather(*(each.execute(gated) for each in sessions))
    await asyncio.sleep(0.1)
    async with watching(db, StatementSensor()) as pod:
        await gate.close()
        await early
        await asyncio.sleep(0.6)
        await sessions[0].execute(burn(1.5))  # All DO blocks have one shape.
        await until(lambda: pod.view.counts()[WorkClass.OLAP][0], timeout_s=10)
    for each in sessions:
        await each.close()


async def test_each_transaction_counts_once_however_it_is_sent(db, sensor):
    async with watching(db, sensor) as pod:
        secure = await asyncpg.connect(db.url(), ssl="require")
        local = await asyncpg.connect(
            host=str(db.folder), port=db.port, user="app", database="shop"
        )
        for client in (secure, local):
            await client.execute("SELECT 1")
            async with client.transaction():
                await client.execute("SELECT 1")
                await client.execute("SELECT 2")
            with pytest.raises(asyncpg.DivisionByZeroError):
                await client.execute("SELECT 1 / 0")
        await counts(pod, (6, 0))
        await secure.execute("SELECT repeat('x', 1000) FROM generate_series(1, 300)")
        await counts(pod, (7, 0))
        assert pod.view.latency()[WorkClass.OLTP].source == "ebpf"
        await asyncio.gather(secure.close(), local.close())


async def test_a_session_that_was_last_polled_as_it_logged_in_counts(db):
    async def once(delay_s):
        await asyncio.sleep(delay_s)
        client = await asyncpg.connect(db.url(), server_settings={"post_auth_delay": "2"})
        await client.execute("SELECT 1")
        return client

    async with watching(db, StatementSensor()) as pod:
        clients = await asyncio.gather(*(once(each / 4) for each in range(4)))
        await counts(pod, (4, 0))
        await asyncio.gather(*(each.close() for each in clients))


async def test_clients_that_connect_for_each_transaction_count(db, tmp_path):
    (script := tmp_path / "script.sql").write_text("SELECT 1")
    async with watching(db, StatementSensor()) as pod:
        options = ["--no-vacuum", "--connect", "--client=4", "--time=4", f"--file={script}"]
        run = await asyncio.create_subprocess_exec(
            tools.postgres(18) / "pgbench", *options, db.url(), stdout=subprocess.PIPE
        )
        done = re.search(rb"actually processed: (\d+)", (await run.communicate())[0])
        await counts(pod, (int(done[1]), ANY))


async def test_transactions_of_one_pipeline_count_apart(db, sensor, tmp_path):
    syncs = "SELECT 1;\n\\syncpipeline\n" * 4
    (script := tmp_path / "script.sql").write_text(
        f"\\startpipeline\n{syncs}SELECT 1;\n\\endpipeline\n\\sleep 400 ms\n"
    )
    async with watching(db, sensor) as pod:
        options = ["--no-vacuum", "--protocol=extended", "--transactions=3", f"--file={script}"]
        run = await asyncio.create_subprocess_exec(
            tools.postgres(18) / "pgbench", *options, db.url(), stdout=subprocess.DEVNULL
        )
        assert await run.wait() == 0
        await counts(pod, (15, 0))


async def test_waits_for_locks_and_between_statements_count_and_a_sleep_does_not(db, sensor):
    async with watching(db, sensor) as pod:
        holder, waiter = await asyncpg.connect(db.url()), await asyncpg.connect(db.url())
        await waiter.execute("SELECT pg_sleep(0.8)")
        await counts(pod, (1, 0))
        await holder.execute("BEGIN; SELECT pg_advisory_xact_lock(1)")
        waiting = asyncio.create_task(waiter.execute("SELECT pg_advisory_xact_lock(1)"))
        for _ in range(4):
            await asyncio.sleep(0.3)
            await holder.execute("SELECT 1")
        # Neither has ended, and both show.
        await until(lambda: pod.view.latency()[WorkClass.OLTP].p99_s > 0.5)
        await holder.execute("COMMIT")
        await waiting
        await counts(pod, (3, 2))
        await asyncio.gather(holder.close(), waiter.close())


async def test_a_transaction_with_a_slow_statement_counts_wholly_as_a_report(db, sensor):
    async with watching(db, sensor) as pod:
        client = await asyncpg.connect(db.url())
        async with client.transaction():
            await client.execute("SELECT 1")
            slow = asyncio.create_task(client.execute(burn(2)))
            (seen,) = await until(
                lambda: [
                    s for s in pod.view.report(pod.engine.instance).slow if s.work_class == "olap"
                ]
            )
            assert pod.threads.by_tid[seen.tid].ns_tid == client.get_server_pid()
            await slow
        await counts(pod, (1, 0), WorkClass.OLAP)
        assert pod.view.counts()[WorkClass.OLTP][:2] == (0, 0)
        await client.close()


async def test_another_pods_requests_are_not_seen(node, db, sensor):
    with Postgres(db.major, container=node.add_pod(f"other-{id(sensor)}").main) as other:
        async with watching(db, sensor) as pod:
            other.sql("SELECT 1; SELECT 2")
            db.sql("SELECT 1")
            await counts(pod, (1, 0))


async def test_a_generic_servers_requests_are_timed_and_its_own_calls_are_not(
    node, sensor, tmp_path
):
    front, back = str(tmp_path / "front"), str(tmp_path / "back")
    made = node.add_pod(f"server-{id(sensor)}")
    made.spawn([sys.executable, "-c", SERVER, front, back])
    spec = entry("generic", requestPerThread=True, slo=SLO)

    async def answer(reader, writer):
        writer.write(await reader.read(1))
        writer.close()

    async with (
        Observed(made, spec, None, 0.2, sensor) as pod,
        await asyncio.start_unix_server(answer, back),
    ):
        await until(
            lambda: pod.view.measured and not pod.view.stale() and (tmp_path / "front").exists()
        )
        reader, writer = await asyncio.open_unix_connection(front)
        for request in (b"fast", b"slow", b"ask", b"fast"):
            writer.write(request)
            await reader.readexactly(3)
            await asyncio.sleep(0.6)
        writer.close()
        await counts(pod, (4, 1))


async def test_a_fault_in_one_pods_counting_ends_only_its_own_and_for_a_while(
    node, db, sensor, monkeypatch
):
    monkeypatch.setattr(generic, "AFTER_FAULT_S", 2.0)
    made = node.add_pod(f"faulty-{id(sensor)}")
    made.spawn(["sleep", "infinity"])
    spec = entry("generic", requestPerThread=True, slo=SLO)
    async with watching(db, sensor) as healthy, Observed(made, spec, None, 0.2, sensor) as faulty:
        await until(lambda: faulty.view.measured)
        with monkeypatch.context() as broken:
            broken.setattr(faulty.engine, "on_operations", lambda _: 1 / 0)
            problem = await until(lambda: faulty.engine.problem)
        assert (problem.reason, faulty.view.measured) == ("EngineFault", {})
        assert healthy.view.measured
        assert not healthy.engine.problem
        await until(lambda: faulty.view.measured and not faulty.engine.problem)


async def test_servers_that_look_at_once_share_a_read_and_see_their_own_lock_waits(
    node, db, sensor, monkeypatch
):
    reads, read = [], Requests.lock_waits
    monkeypatch.setattr(Requests, "lock_waits", lambda self: reads.append(self) or read(self))
    await until(sensor.ready)
    other = node.add_pod(f"quiet-{id(sensor)}")
    busy = sensor.watch(str(db.pod.main.cgroup.path), binary_of(db.pid), Mock())
    quiet = sensor.watch(str(other.main.cgroup.path), Binary(), Mock())
    holder, waiter = await asyncpg.connect(db.url()), await asyncpg.connect(db.url())
    try:
        await holder.execute("SELECT pg_advisory_lock(2)")
        waiting = asyncio.create_task(waiter.execute("SELECT pg_advisory_xact_lock(2)"))
        await until(busy.lock_waits)
        await asyncio.sleep(0)
        reads.clear()
        assert (len(busy.lock_waits()), quiet.lock_waits(), len(reads)) == (1, [], 1)
        await holder.close()
        await waiting
        assert not busy.lock_waits()
    finally:
        await asyncio.gather(holder.close(), waiter.close(), sensor.close())
