"""The agent's copy of the cluster, against the real API server, with its patience cut short."""

import asyncio
from base64 import b64encode
from contextlib import asynccontextmanager, suppress

import pytest

from dbsched_agent.inputs import outbox
from dbsched_agent.inputs.cluster import ClusterSource
from dbsched_agent.inputs.informer import Patience
from dbsched_agent.state import StateDir
from dbsched_api import labels, stop_keys
from dbsched_api.kube import login
from dbsched_api.kube.client import SCHEDULES, Client
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import RuleMatches, ScheduleStatus, TeamReport
from tests.agent.api_server import CORE, HOME, NODE
from tests.agent.harness import revision
from tests.waiting import until

pytestmark = pytest.mark.slow

IMPATIENT = Patience(watch_s=1, silence_s=1, retry_s=0.25, refusal_s=0)


def client_of(api_server):
    account = api_server.account_dir, api_server.agent_options["env"]
    return Client(lambda: login.from_service_account(*account), labels.AGENT_NAME)


@asynccontextmanager
async def following(client, folder, node=NODE, patience=IMPATIENT):
    source = ClusterSource(client, node, HOME, StateDir(folder), patience)
    task = asyncio.create_task(source.run(lambda: None))
    try:
        yield source
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
async def source(api_server, tmp_path):
    api_server.schedule(revision())
    async with following(client_of(api_server), tmp_path) as source:
        await until(lambda: source.inputs() and source.inputs().spec and not reasons(source))
        yield source


def reasons(source):
    return {problem.reason for problem in source.inputs().problems}


async def test_a_watch_that_stays_open_and_delivers_nothing_is_replaced(api_server, source):
    api_server.link.mute()
    api_server.schedule(revision(mode="Shadow"))
    await until(lambda: source.inputs().spec.stable == revision(mode="Shadow"))
    await until(lambda: not reasons(source))


def test_a_silent_watch_is_given_up_in_time_for_an_off_switch():
    assert Patience().watch_s + Patience().silence_s <= 4


async def test_an_off_switch_gets_past_silent_watches_with_no_alarm(api_server, tmp_path, caplog):
    caplog.set_level("INFO")
    api_server.schedule(revision())
    async with following(client_of(api_server), tmp_path, patience=Patience()) as source:
        await until(lambda: source.inputs() and source.inputs().spec and not reasons(source))
        caplog.clear()
        api_server.link.mute()
        api_server.put("ConfigMap", stop_keys.CONFIG_MAP, data={stop_keys.FLEET: ""})
        await until(lambda: source.inputs().stops)
        assert "answers again" not in caplog.text


async def test_the_server_sends_only_this_nodes_pods(api_server, source):
    api_server.add_record("elsewhere", "another")
    api_server.add_record("here", NODE)
    await until(lambda: len(source.inputs().pods) > 1)
    assert {pod.name for pod in source.inputs().pods} == {"agent", "here"}


async def test_secrets_are_followed_and_never_stored(api_server, source, tmp_path):
    for password in (b"first-password", b"second-password"):
        api_server.put("Secret", "monitor", data={"password": b64encode(password).decode()})
        await until(lambda: source.secret("monitor") == {"password": password})  # noqa: B023
    api_server.admin.delete(f"{CORE}/secrets/monitor")
    await until(lambda: source.secret("monitor") is None)
    assert b"password" not in StateDir(tmp_path).last_stable.read_bytes()


async def test_an_agent_that_no_off_switch_could_reach_changes_nothing(api_server, source):
    api_server.admin.delete(
        f"/apis/rbac.authorization.k8s.io/v1/namespaces/{HOME}/rolebindings/{labels.AGENT_NAME}"
    )
    try:
        await until(lambda: reasons(source) == {"AccessRefused"})
        assert source.inputs().spec is None
    finally:
        api_server.grant()
    await until(lambda: source.inputs().spec and not reasons(source))


async def test_a_token_that_is_refused_is_read_again(api_server, tmp_path):
    api_server.schedule(revision())
    token = api_server.account_dir / "token"
    valid = token.read_text()
    token.write_text("revoked")
    client = client_of(api_server)
    token.write_text(f"{valid}\n")
    async with following(client, tmp_path) as source:
        await until(lambda: source.inputs() and source.inputs().spec and not reasons(source))


async def test_a_stop_outlasts_a_restart_while_the_api_server_is_away(api_server, source, tmp_path):
    api_server.put("ConfigMap", stop_keys.CONFIG_MAP, data={stop_keys.FLEET: ""})
    await until(lambda: source.inputs().stops)
    api_server.link.cut()
    async with following(client_of(api_server), tmp_path) as restarted:
        inputs = await until(restarted.inputs)
    assert (inputs.stops, inputs.spec.stable) == ({stop_keys.FLEET}, revision())


async def test_a_status_is_sent_after_an_outage_and_nothing_of_it_is_pruned(
    api_server, source, harness, monkeypatch
):
    monkeypatch.setattr(outbox, "RETRY_S", 0.1)
    harness.schedule(revision(), revision(slo="40ms"), switchback=Switchback(period_s=10, seed=1))
    await harness.run(25)
    harness.schedule(revision(), revision(harness.store(b"not a bundle")))
    await harness.run(2)
    harness.schedule(revision(), revision(etl={"floor": "25%"}), role="Shadow", trial="second")
    harness.set(stops=frozenset(["database.other"]))
    harness.etl.broken = True
    await harness.run(12)
    rare = {"fallback": "Late", "capabilities": {"a": "b"}, "rules": (RuleMatches(database="a"),)}
    team = TeamReport(name="red/a", windows=harness.status.windows)
    status = harness.status.model_copy(update=rare | {"namespaces": ("red",), "teams": (team,)})
    assert status.wire().keys() == {field.alias for field in ScheduleStatus.model_fields.values()}

    api_server.link.cut()
    await until(lambda: reasons(source) == {"ApiServerAway"})
    source.publish(status)
    await asyncio.sleep(0)
    api_server.link.mend()
    stored = await until(lambda: api_server.admin.get(f"{SCHEDULES}/{NODE}").get("status"))
    assert ScheduleStatus.model_validate(stored) == status


class BigCluster:
    """A client for 3,000 pods on 100 nodes. Like the real one, it knows only of raw JSON."""

    def __init__(self, *schedules):
        self.sent, self._schedules = 0, schedules

    def pages(self, path, query):
        field, _, node = query["fieldSelector"].partition("=")
        numbers = range(3000 if path.endswith("pods") else 0)
        items = [
            {"metadata": {"name": f"pod-{number}", "uid": number, "resourceVersion": "1"}}
            for number in numbers
            if field != "spec.nodeName" or node == f"node-{number % 100}"
        ]
        self.sent += len(items)
        items += self._schedules if path == SCHEDULES else ()
        yield {"items": items, "metadata": {"resourceVersion": "1"}}

    def watch(self, path, query, timeout_s):
        return ()


async def test_among_3000_pods_a_tick_costs_neither_a_request_nor_a_parse(tmp_path):
    client = BigCluster()
    async with following(client, tmp_path, "node-7") as source:
        inputs = await until(source.inputs)
        assert len(inputs.pods) == client.sent == 30
        assert source.inputs() is inputs


async def test_a_spec_from_a_newer_operator_is_not_half_obeyed(tmp_path):
    spec = {"policy": "p", "stable": revision().wire(), "neverOnTuesdays": True}
    schedule = {
        "metadata": {"name": NODE, "uid": "1", "generation": 1, "resourceVersion": "1"},
        "spec": spec,
    }
    async with following(BigCluster(schedule), tmp_path) as source:
        inputs = await until(source.inputs)
    assert inputs.spec is None
    assert "spec.neverOnTuesdays" in inputs.problems[0].message
