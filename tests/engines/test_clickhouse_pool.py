"""ClickHouse's pool threads between queries, in sequences that a real server gives only by chance.

The threads are real ones of this process, so that they have names and states.
"""

import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from dbsched_agent.engines import Target, open_engine
from dbsched_agent.engines.clickhouse.queries import Running
from dbsched_agent.linux import procfs
from dbsched_agent.linux.threads import describe
from testbed.observed import entry
from tests.engines.builders import pod_of

LOGIN = {"username": b"monitor", "password": b"swordfish"}


@pytest.fixture
async def server(monkeypatch):
    """One pool thread that is always runnable, and one that sleeps. `poll` gives the former's
    events: whether it had a place after each."""
    done, rows, events = threading.Event(), [], []
    monkeypatch.setattr("dbsched_agent.engines.engine.Engine._keep_polling", lambda *_: None)

    async def fetch(*_):
        return rows

    sleeper = threading.Thread(target=done.wait)
    sleeper.start()
    # The caller itself is running whenever it looks.
    worker, idle = threading.get_native_id(), sleeper.native_id
    own_name = Path("/proc/thread-self/comm").read_text().strip()
    pod = pod_of(*(describe(tid, "main", procfs.stat(tid), {}) for tid in (worker, idle)))
    fields = {"class": "olap", "slo": {"olap": {"p99": "5s"}}, "connection": {"secretName": "m"}}
    spec = entry("clickhouse", **fields)

    def on_statement(tid, _):
        work = view.work_of(tid)
        events.extend([bool(work and work.by_statement)] * (tid == worker))

    engine = open_engine(Target(spec, "127.0.0.1", pod, lambda _: LOGIN, on_statement=on_statement))
    view, engine._server.container = engine.view(spec), "main"
    monkeypatch.setattr("dbsched_agent.engines.clickhouse.connection.Link.fetch", fetch)

    async def poll(name, **ages_s):
        Path("/proc/thread-self/comm").write_text(name)
        ids = [pod.by_tid[tid].ns_tid for tid in (idle, worker)]
        rows[:] = [
            Running("", "", "", 0, age_s, ids, [], 1, hash(q)) for q, age_s in ages_s.items()
        ]
        events.clear()
        await engine._poll_sessions()
        return events

    yield SimpleNamespace(poll=poll, view=view, worker=worker)
    Path("/proc/thread-self/comm").write_text(own_name)
    done.set()
    await engine.close()


async def test_only_a_thread_that_wants_a_cpu_has_a_place_and_it_keeps_it(server):
    await server.poll("QueryPipelineEx", export=3)
    assert await server.poll("QueryPipelineEx", export=3.2) == []
    assert {tid: each.workers for tid, each in server.view.running().items()} == {server.worker: ()}


async def test_a_thread_that_is_found_in_its_next_query_leaves_its_place_first(server):
    assert await server.poll("QueryPipelineEx", export=3) == [True]
    assert await server.poll("QueryPipelineEx", report=0.3) == [False, True]


async def test_a_query_that_goes_on_has_no_claim_to_a_thread_that_has_left_it(server):
    await server.poll("QueryPipelineEx", export=3)
    assert await server.poll("ThreadPool", export=3.2) == [False]
    assert not any(await server.poll("QueryPipelineEx", export=3.4, lookup=0.01))
    await server.poll("QueryPipelineEx", export=3.6, lookup=0.21)
    assert server.view.running()[server.worker].age_s < 1
