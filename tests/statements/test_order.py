"""The order of slow statements, under the real agent and kernel. `rules` takes the oldest first."""

import asyncio
import os
import signal

import pytest

from testbed.harness import CPUS
from tests.statements.pool import ENDLESS, NORMAL, priority, untouched
from tests.statements.test_yielding import told
from tests.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CPUS < 2, reason="a pin needs a choice of CPUs")]

EVERY_CPU = os.sched_getaffinity(0)
PARALLEL = (
    "SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; "
    "SELECT count(*) FROM pgbench_accounts a, pgbench_accounts b WHERE a.aid + b.aid = 0"
)


def policy(pool, **fields):
    """No statement is late within a test, and the first is near its SLO after 3 s."""
    spec = pool.policy(**fields)
    spec["databases"][0]["slo"] = {"oltp": {"p99": "50ms"}, "olap": {"p99": "15s"}}
    return spec


def pid_of(session):
    return session if isinstance(session, int) else session.get_server_pid()


def cpus(session):
    return os.sched_getaffinity(pid_of(session))


def weight(session):
    policy, nice = priority(session)
    return 0 if policy == os.SCHED_IDLE else 20 - nice


def go_first(first, others):
    """Each has a CPU to itself among them, and outweighs the others, which may run anywhere."""
    pins = sorted(cpu for each in first for cpu in cpus(each))
    free = all(cpus(each) == EVERY_CPU for each in others)
    return pins == sorted(EVERY_CPU) and free and min(map(weight, first)) > max(map(weight, others))


async def wave(pool, count, sql=ENDLESS, **options):
    sessions = [await pool.session(**options) for _ in range(count)]
    for each in sessions:
        await pool.start(sql, each)
        await asyncio.sleep(0.05)
    return sessions


async def test_in_a_wave_the_next_takes_the_place_of_one_that_ends_without_a_tick(pool):
    async with pool.running(policy(pool)) as agent:
        queue = await wave(pool, 2 * CPUS + 1)
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
        await told(agent, queue[0], "it goes first")
        await told(agent, queue[-1], "it waits its turn")
        slow = 0
        for _ in range(3 * len(queue)):
            await pool.cancel(ended := queue.pop(0))
            slow += not go_first(queue[:CPUS], queue[CPUS:])
            await until(lambda: (priority(ended), cpus(ended)) == (NORMAL, EVERY_CPU))
            queue.append(await pool.start(session=ended))
            await until(lambda: priority(ended) != NORMAL)
        assert slow < len(queue)
        assert agent.metric("dbsched_changes_total", knob="affinity") > 5 * len(queue)
        assert agent.metric("dbsched_contended_ticks_total", decided_by="rules")
        assert not agent.metric("dbsched_contended_ticks_total", decided_by="model")
        assert "Order" in {each["reason"] for each in agent.audit()}
        assert not agent.live().problems
        assert agent.stop() == 0
        assert all(untouched(each) and cpus(each) == EVERY_CPU for each in queue)


async def test_sessions_that_a_rule_classes_are_ordered_too(pool):
    async with pool.running(policy(pool, rules=[{"class": "olap", "application": "reports"}])):
        queue = await wave(pool, 2 * CPUS, server_settings={"application_name": "reports"})
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
        await pool.cancel(ended := queue.pop(0))
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]) and cpus(ended) == EVERY_CPU)


async def test_where_all_is_olap_the_first_stay_as_they_are_and_the_rest_go_down(pool):
    spec = policy(pool)
    spec["databases"][0] |= {"class": "olap", "slo": {"olap": {"p99": "15s"}}}
    with pool.agent(spec) as agent:
        agent.start().wait_until(lambda: any(each.sensed for each in agent.live().pods), "a sensor")
        queue = await wave(pool, 2 * CPUS)
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
        assert {priority(each) for each in queue[:CPUS]} == {NORMAL}
        for each in queue[:CPUS]:
            await pool.cancel(each)
        await until(lambda: all(untouched(each) and cpus(each) == EVERY_CPU for each in queue))


async def test_parallel_workers_share_their_leaders_place(pool):
    async with pool.running(policy(pool)):
        await pool.start(PARALLEL)
        active = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%b.aid = 0'"
        team = await until(lambda: len(pids := pool.db.sql(active).split()) == 3 and pids)
        team, last = list(map(int, team)), (await wave(pool, 2 * CPUS))[-1]
        await until(lambda: len(set(map(weight, team))) == 1 and weight(team[0]) > weight(last))
        await until(lambda: sum(len(cpus(each)) == 1 for each in team) == min(CPUS, 3))


async def test_one_that_goes_first_is_freed_of_its_pin_when_it_blocks_a_transaction(pool):
    async with pool.running(policy(pool)) as agent:
        queue = await wave(pool, 1, f"SELECT pg_advisory_xact_lock(5); {ENDLESS}")
        queue += await wave(pool, 2 * CPUS)
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
        await pool.start("SELECT pg_advisory_xact_lock(5)")
        await told(agent, queue[0], "for a lock")
        for each in queue[-2:]:
            await pool.cancel(each)
            assert (priority(queue[0]), cpus(queue[0])) == (NORMAL, EVERY_CPU)


async def test_ignore_orders_nothing_even_where_a_rule_classes_statements(pool):
    rules = [{"class": "olap", "tags": {"job": "*"}}]
    async with pool.running(policy(pool, slowStatements="Ignore", rules=rules)) as agent:
        queue = await wave(pool, 2 * CPUS, f"/*job:export*/ {ENDLESS}")
        await until(
            lambda: any(each.age_s > 6 for each in agent.live().pods[0].statements), every_s=1
        )
        assert len(set(map(priority, queue))) == 1
        assert not agent.metric("dbsched_changes_total", knob="affinity")


async def test_an_agent_killed_while_threads_are_pinned_leaves_none_so(pool):
    async with pool.running(policy(pool)) as agent:
        queue = await wave(pool, 2 * CPUS + 1)
        # From the second time round, the journal no longer hears of each change.
        for _ in range(2 * len(queue)):
            await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
            await pool.cancel(queue[0])
            queue.append(await pool.start(session=queue.pop(0)))
        await until(lambda: go_first(queue[:CPUS], queue[CPUS:]))
        agent.stop(signal.SIGKILL)
        await until(lambda: all(untouched(each) and cpus(each) == EVERY_CPU for each in queue))
