"""Secrets as people save them, the pace of refused logins, and what stays inside the agent."""

import ssl

import pytest
from aiohttp import web

from bench.monitoring.observed import entry
from bench.rig.cluster.pki import Authority
from dbsched_agent.engines.findings import ProblemError
from dbsched_agent.engines.login import Backoff, read_credentials
from tests.engines.builders import engine_of, pod_of, problem

LOGIN = {"username": b"monitor", "password": b"swordfish"}


def credentials(**keys):
    return read_credentials(lambda _: LOGIN | keys, "monitor")


@pytest.mark.parametrize("saved", [b"swordfish\n", b"swordfish\r\n", b"\xef\xbb\xbfswordfish\r\n"])
def test_what_an_editor_adds_is_no_part_of_a_password(saved):
    assert credentials(password=saved) == credentials()
    assert "swordfish" not in repr(credentials())


@pytest.mark.parametrize("keys", [{"username": b""}, {"password": b"\xff"}, {"password": b"a\nb"}])
def test_a_login_that_is_not_text_is_refused(keys):
    with pytest.raises(ProblemError, match="Secret monitor is empty or is not text"):
        credentials(**keys)


def test_a_refused_login_is_tried_ever_less_often_and_a_new_one_at_once(monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.login.LONGEST_BACKOFF_S", 8)
    backoff, tried_at = Backoff(), []
    for now_s in range(24):
        try:
            backoff.check(credentials(), now_s)
        except ProblemError:
            continue
        tried_at.append(now_s)
        backoff.failed(credentials(), ProblemError("WrongPassword", ""), now_s)
    assert tried_at == [0, 1, 3, 7, 15, 23]
    backoff.check(credentials(password=b"rotated"), 23)


async def test_an_unforeseen_error_is_reported_without_its_text(caplog):
    class Unreadable(dict):
        def get(self, key, default=None):
            raise ValueError(LOGIN["password"])

    spec = entry("postgresql", connection={"secretName": "monitor"})
    engine = engine_of(spec, pod_of(), Unreadable(LOGIN))
    told = await problem(engine, "EngineFault") + caplog.text
    await engine.close()
    assert "ValueError" in caplog.text
    assert "swordfish" not in told


@pytest.mark.parametrize(
    ("server_name", "reason", "logins"),
    [("events.rig.test", "QueryFailed", {"swordfish"}), ("other.rig.test", "TlsFailed", set())],
)
async def test_clickhouse_gets_the_password_only_under_the_right_name(
    tmp_path, server_name, reason, logins
):
    authority, seen = Authority(tmp_path / "pki"), set()
    issued = authority.issue("events.rig.test", hostnames=["events.rig.test"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued.certificate, issued.key)

    async def refuse(request):
        seen.add(request.headers["X-ClickHouse-Key"])
        headers = {"X-ClickHouse-Exception-Code": "241"}
        return web.Response(status=500, headers=headers, text="while running SELECT salary")

    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    tls = {"mode": "verify-full", "serverName": server_name}
    connection = {"secretName": "monitor", "port": runner.addresses[0][1], "tls": tls}
    secret = LOGIN | {"ca.crt": authority.certificate.read_bytes()}
    engine = engine_of(entry("clickhouse", connection=connection), pod_of(), secret)
    message = await problem(engine, reason)
    await engine.close()
    await runner.cleanup()
    assert seen == logins
    assert "salary" not in message
