"""Incidents staged on a real PostgreSQL, and named afterwards from the agent's periods alone."""

import asyncio
import time

import pytest

from dbsched_api.live import NodeState
from dbsched_cli.incidents import find_incidents
from testbed.harness import CPUS
from testbed.load import spin
from tests.statements.pool import ENDLESS, Pool
from tests.waiting import until

pytestmark = pytest.mark.slow

POD = "default/orders"
PAY = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = $1 /*route='%2Fpay'*/"
WORK = "SELECT count(*) FROM generate_series(1, 12000)"


class Shop(Pool):
    __test__ = False

    async def checkouts(self, aid):
        session = await self.session()
        while True:
            await session.execute(f"{PAY.replace('$1', str(aid))}; {WORK}")
            await asyncio.sleep(0.08)

    async def named(self, agent, cause, since_s):
        """The incident with this cause, once it has lasted for two slices."""

        def found():
            incidents = find_incidents(agent.periods(POD, since_s))
            self.seen = incidents
            return next((i for i in incidents if i.cause == cause and i.duration_s > 8), None)

        try:
            return await until(found, 45, every_s=1)
        except AssertionError:
            raise AssertionError(f"{self.seen}\n{agent.periods(POD, since_s)[-1]}") from None


@pytest.fixture(scope="module")
def _shop():
    with Shop() as shop:
        yield shop


@pytest.fixture
async def shop(_shop):
    policy = _shop.policy("Shadow")
    policy["databases"][0]["slo"] = {"oltp": {"p99": "20ms"}}
    async with _shop.running(policy) as _shop.watcher:
        for aid in range(1, 7):
            _shop.spawn(_shop.checkouts(aid))
        yield _shop
        await _shop.end_sessions()


async def test_a_neighbour_that_no_entry_selects_is_named(shop):
    agent, pod = shop.watcher, shop.node.add_pod("miner", 30)
    try:
        spin(pod.main, 2 * CPUS)
        agent.sync_pods()
        incident = await shop.named(agent, "Neighbour", time.time())
        assert "default/miner, which no entry selects" in incident.sentence
        assert incident.p99_s > 0.02
    finally:
        shop.node.remove_pod(pod)


async def test_an_export_that_holds_a_row_is_named_but_only_on_the_private_port(shop):
    agent = shop.watcher
    holder = await shop.session(server_settings={"application_name": "<b>nightly"})
    await holder.execute("BEGIN; UPDATE pgbench_accounts SET bid = 1 WHERE aid < 7")
    await shop.start(f"{ENDLESS} /*job='export',customer='4711'*/", holder)
    incident = await shop.named(agent, "LockHolder", time.time())
    assert f"pid {holder.get_server_pid()}, user app, application <b>nightly" in incident.sentence
    assert "job export" in incident.sentence

    private = agent.private("/live")
    named = [each.who for each in NodeState.model_validate_json(private).processes if each.who]
    assert {"job": "export"} in [each.tags for each in named]
    stored = agent.periods(POD)
    assert not any(
        each in f"{private}{stored}" for each in ("4711'", "customer", "generate_series")
    )
    public = b"".join(map(agent.get, ("/live", "/metrics", "/changes"))) + agent.output().encode()
    assert not any(
        each in public for each in (b"nightly", b"export", stored[-1].holders[0].who.shape.encode())
    )
    with pytest.raises(OSError, match="404"):
        agent.get("/periods")


async def test_a_dashboard_in_the_shared_pool_is_named_and_has_a_p99_of_its_own(shop):
    holder, since_s = await shop.session(), time.time()
    await holder.execute("BEGIN; UPDATE pgbench_accounts SET bid = 1 WHERE aid < 7")
    for _ in range(40):  # Enough to set the p99.
        shop.spawn((await shop.session()).execute(PAY, 1))
    locked = await shop.named(shop.watcher, "LockHolder", since_s)
    await holder.execute("COMMIT")

    async def dashboard():
        session = await shop.session()
        while True:
            await session.execute(
                "SELECT sum(n) FROM generate_series(1, 600000) n /*route:/board*/"
            )

    for _ in range(10 * CPUS):
        shop.spawn(dashboard())
    incident = await shop.named(shop.watcher, "SlowStatements", since_s)
    assert incident.p99_s < 4 < locked.p99_s
    assert "in the same pool (user app" in incident.sentence
    assert "route /board" in incident.sentence
    assert "Enforce" in incident.cure


async def test_a_limit_that_throttles_is_named(shop):
    shop.pod.resize(0.05, 0.05)
    try:
        shop.watcher.sync_pods()
        await shop.named(shop.watcher, "Throttling", since_s := time.time())
        shop.pod.resize(0.05, 0.06)
        shop.watcher.sync_pods()
        await asyncio.sleep(7)
        assert "0.05 cores" in (await shop.named(shop.watcher, "Throttling", since_s)).sentence
    finally:
        shop.pod.resize(1, None)


async def test_a_plan_that_turned_bad_is_named(shop):
    lookup = "SELECT count(*) FROM pgbench_accounts WHERE aid = $1 AND md5(aid::text) > ''"
    sessions = [await shop.session() for _ in range(2)]

    async def look_up(session):
        while True:
            await session.fetch(lookup.replace("aid = $1", "aid BETWEEN 1 AND $1"), size)
            await asyncio.sleep(0.05)

    size = 4000
    for each in sessions:
        shop.spawn(look_up(each))
    await asyncio.sleep(3)
    size = 100_000
    incident = await shop.named(shop.watcher, "BadPlan", time.time())
    assert "as after a change of plan" in incident.sentence


async def test_commits_that_wait_for_a_standby_have_nothing_to_do_with_cpu(shop):
    since_s, setting = time.time(), "ALTER SYSTEM SET synchronous_standby_names = '{}'"

    async def flapping_standby():
        while True:
            for name, seconds in (("absent", 0.4), ("", 0.05)):
                script = f"{setting.format(name)}; SELECT pg_reload_conf()"
                await asyncio.to_thread(shop.db.sql, script)
                await asyncio.sleep(seconds)

    task = shop.spawn(flapping_standby())
    try:
        assert "IPC:SyncRep" in (await shop.named(shop.watcher, "NotCpu", since_s)).sentence
    finally:
        task.cancel()
        await asyncio.sleep(0.2)
        shop.db.sql(f"{setting.format('')}; SELECT pg_reload_conf()")
