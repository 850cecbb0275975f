"""One role and no rules, under the real agent on the real kernel."""

import asyncio
import ctypes
import os
import signal
from pathlib import Path

import psutil
import pytest

from dbsched_agent.linux.bpf.requests import Requests, Unavailable
from testbed.agent import Agent
from tests.statements.pool import ENDLESS, IDLE, NICE_10, NORMAL, priority, untouched
from tests.waiting import until

pytestmark = pytest.mark.slow

ROWS = "SELECT count(*) FROM (SELECT generate_series(1, {})) AS some_rows"


def statement_of(agent, session):
    running = agent.live().pods[0].statements
    return next((each for each in running if each.pid == session.get_server_pid()), None)


async def told(agent, session, words):
    return await until(
        lambda: (each := statement_of(agent, session)) and words in each.why and each, every_s=0.2
    )


async def test_a_slow_statement_yields_until_it_ends_and_the_journal_hears_of_it_once(pool):
    async with pool.running() as agent:
        session, journals = await pool.session(), set()
        for round_ in range(6):
            await pool.start(session=session)
            await until(lambda: priority(session) == NICE_10)
            lines = (agent.state_dir / "journal.a").read_bytes().splitlines()
            own = f'"tid":{session.get_server_pid()},'.encode()
            journals |= {each for each in lines if own in each and b'"knob":"priority"' in each}
            if not round_:
                assert (await told(agent, session, "too much CPU")).yields
            await pool.cancel(session)
            await until(lambda: priority(session) == NORMAL)
        assert len(journals) == 1
        assert agent.metric("dbsched_changes_total", knob="priority") >= 12
        assert sum(each["knob"] == "priority" for each in agent.audit()) < 8
        await pool.start(session=session)
        await until(lambda: priority(session) == NICE_10)
        assert agent.stop() == 0
        assert untouched(session)


async def test_what_has_written_goes_no_lower_than_nice_10_and_inherits_from_a_waiter(pool):
    pool.db.sql(
        "CREATE OR REPLACE FUNCTION sly() RETURNS bigint LANGUAGE sql AS "
        f"$$ {ROWS.format(8_000_000)}; UPDATE pgbench_branches SET bbalance = 1; {ENDLESS} $$"
    )
    async with pool.running() as agent:
        await pool.backlog()
        holder, reader = await pool.start("SELECT sly()"), await pool.start()
        await until(lambda: (priority(holder), priority(reader)) == (NICE_10, IDLE))
        await pool.start("UPDATE pgbench_branches SET bbalance = 2")
        await until(lambda: priority(holder) == NORMAL)
        assert not (await told(agent, holder, "for a lock")).yields
        await asyncio.sleep(1.5)
        assert (priority(holder), priority(reader)) == (NORMAL, IDLE)


async def test_a_holder_that_turns_slow_after_the_wait_began_is_not_left_demoted(pool):
    async with pool.running():
        holder = await pool.session()
        await holder.execute("BEGIN; SELECT pg_advisory_xact_lock(7)")
        await pool.start("SELECT pg_advisory_xact_lock(7)")
        await asyncio.sleep(1.5)
        await pool.start(session=holder)
        await asyncio.sleep(1)
        await until(lambda: priority(holder) == NORMAL, timeout_s=10)


async def test_parallel_workers_follow_their_leader(pool):
    async with pool.running():
        await pool.start(
            "SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; "
            "SELECT count(*) FROM pgbench_accounts a, pgbench_accounts b WHERE a.aid + b.aid = 0"
        )
        active = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%b.aid = 0'"
        await until(
            lambda: [priority(int(pid)) for pid in pool.db.sql(active).split()] == [NICE_10] * 3
        )


async def test_rules_on_tags_and_on_a_shape_win(pool):
    plan = pool.db.sql(f"SET compute_query_id = on; EXPLAIN (VERBOSE) {ENDLESS}, pgbench_branches")
    query_id = plan.rpartition("Query Identifier: ")[2].split()[0]
    rules = [
        {"class": "oltp", "tags": {"route": "/checkout/*"}},
        {"class": "background", "queryId": query_id},
    ]
    pool.db.sql("ALTER ROLE app SET compute_query_id = on")
    try:
        async with pool.running(rules=rules) as agent:
            padding = " " * 20_000
            tagged = await pool.start(f"{ENDLESS}{padding}/*route='%2Fcheckout%2F7'*/")
            shaped = await pool.start(f"/*job:nightly*/ {ENDLESS}, pgbench_branches")
            assert (await told(agent, shaped, "rule 2")).work_class == "background"
            assert not (await told(agent, tagged, "rule 1")).yields
            assert priority(tagged) == NORMAL
            assert query_id.encode() not in agent.get("/live") + agent.get("/metrics")
    finally:
        pool.db.sql("ALTER ROLE app RESET compute_query_id")


async def test_a_plan_that_turns_bad_counts_against_the_slo_and_is_announced(pool):
    async with pool.running() as agent:
        session = await pool.session()
        for _ in range(30):
            await session.execute(ROWS.format(300_000))
        before = agent.metric("dbsched_slo_violations_total", **{"class": "oltp"})

        async def keep_running():
            while True:
                await session.execute(ROWS.format(15_000_000))

        pool.spawn(keep_running())
        await until(lambda: any(each.get("reason") == "ShapeRegressed" for each in agent.logs()))
        await until(
            lambda: agent.metric("dbsched_slo_violations_total", **{"class": "oltp"}) > before + 3,
            every_s=0.2,
        )
        assert not agent.metric("dbsched_operations_total", **{"class": "olap"})
        assert "generate_series" not in agent.output()


async def test_a_shape_that_is_always_slow_turns_early(pool):
    policy = pool.policy()
    policy["databases"][0]["slo"] = {"oltp": {"p99": "300ms"}}
    async with pool.running(policy):
        session = await pool.session()
        for _ in range(3):
            await pool.start(session=session)
            await until(lambda: priority(session) == NICE_10)
            await asyncio.sleep(0.3)
            await pool.cancel(session)
        await asyncio.sleep(2.5)
        process = psutil.Process(session.get_server_pid())
        before_s = sum(process.cpu_times()[:2])
        await pool.start(session=session)
        await until(lambda: priority(session) == NICE_10, every_s=0.002)
        assert sum(process.cpu_times()[:2]) - before_s < 0.25


@pytest.mark.parametrize(
    ("mode", "fields", "why", "would"),
    [
        ("Shadow", {}, "too much CPU", True),
        ("Enforce", {"slowStatements": "Ignore"}, "Ignore", False),
    ],
)
async def test_nothing_yields_in_shadow_or_where_the_entry_says_so(pool, mode, fields, why, would):
    async with pool.running(pool.policy(mode, **fields)) as agent:
        session = await pool.start()
        assert (await told(agent, session, why)).yields is would
        assert priority(session) == NORMAL


async def test_without_a_connection_it_yields_less_far_and_any_long_wait_lifts_it(pool):
    policy = pool.policy()
    del policy["databases"][0]["connection"]
    async with pool.running(policy):
        await pool.backlog(lowest=(os.SCHED_BATCH, 19))
        holder = await pool.start(f"SELECT pg_advisory_xact_lock(3); {ENDLESS}")
        await until(lambda: priority(holder) == (os.SCHED_BATCH, 19))
        await pool.start("SELECT pg_advisory_xact_lock(3)")
        await until(lambda: priority(holder) == NORMAL)


async def test_a_pooled_session_that_a_rule_classes_by_application_yields_by_statement(pool):
    async with pool.running(rules=[{"class": "background", "application": "reports"}]) as agent:
        session = await pool.session()
        for name in ("shop", "reports") * 3:
            await session.execute(f"SET application_name = {name}")
            await asyncio.sleep(0.7)
        await pool.start(session=session)
        assert (await told(agent, session, "rule 1")).work_class == "background"
        await until(lambda: priority(session) == NICE_10)
        await pool.cancel(session)
        await until(lambda: priority(session) == NORMAL)


async def test_a_persons_renice_between_two_statements_is_kept(pool):
    async with pool.running() as agent:
        session = await pool.start()
        await until(lambda: priority(session) == NICE_10)
        await pool.cancel(session)
        await until(lambda: priority(session) == NORMAL)
        os.setpriority(os.PRIO_PROCESS, session.get_server_pid(), 4)
        await pool.start(session=session)
        await until(
            lambda: "OutsideWrite" in {each.reason for each in agent.live().problems}, every_s=0.2
        )
        assert priority(session) == (os.SCHED_OTHER, 4)


def bpf_descriptors(pid):
    infos = (each.read_text() for each in Path(f"/proc/{pid}/fdinfo").iterdir())
    return [each for each in infos if "prog_id:" in each]


async def test_an_agent_killed_in_mid_statement_leaves_nothing_behind(pool):
    async with pool.running() as agent:
        await pool.backlog()
        ended, running = await pool.start(), await pool.start()
        await until(lambda: priority(ended) == priority(running) == IDLE)
        await pool.cancel(ended)
        ids = {
            int(each.split("prog_id:")[1].split()[0]) for each in bpf_descriptors(agent.process.pid)
        }
        assert all(map(is_loaded, ids))
        agent.stop(signal.SIGKILL)
        await until(lambda: untouched(running) and untouched(ended))
        await until(lambda: not any(map(is_loaded, ids)))
        # A new agent finds the statement that is already running.
        agent.start()
        await until(lambda: priority(running) == NICE_10)


def is_loaded(program_id):
    descriptor = ctypes.CDLL("libbpf.so.1").bpf_prog_get_fd_by_id(program_id)
    return descriptor >= 0 and not os.close(descriptor)


async def test_the_sensor_follows_a_restart_of_the_server(pool):
    async with pool.running():
        pool.db.stop()
        pool.db.start()
        await pool.end_sessions()
        pool.spawn(pool.chatter(await pool.session()))
        session = await pool.start()
        await until(lambda: priority(session) == NICE_10)


async def test_where_it_may_not_load_polling_goes_on_and_the_agent_says_why(pool):
    def without_bpf(command):
        return ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin", *command]

    secrets = {"orders": pool.db.secret}
    with Agent(pool.node, pool.policy(), secrets=secrets, wrap=without_bpf) as agent:
        agent.start()
        pool.spawn(pool.chatter(await pool.session()))

        def estimated():
            live = agent.live()
            work = live.pods and live.pods[0].classes.get("oltp")
            return work and work.latency and live.statement_sensor != "unused" and live

        live = await until(estimated, every_s=0.2)
        assert live.pods[0].classes["oltp"].latency.source == "pg_stat_activity"
        assert live.statement_sensor.startswith("polled: the agent may not load eBPF programs")


def test_without_libbpf_the_cure_is_named(monkeypatch):
    monkeypatch.setattr("dbsched_agent.linux.bpf.libbpf.LIBRARY", "libbpf.so.404")
    with pytest.raises(Unavailable, match=r"install libbpf 1\.0"):
        Requests()
