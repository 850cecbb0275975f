"""Secrets as people save them, the pace of refused logins, and what stays inside the agent."""

import socket
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web

from dbsched_agent.engines.login import Backoff, read_credentials
from dbsched_agent.engines.report import ProblemError
from testbed.cluster.pki import Authority
from testbed.observed import entry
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


@pytest.fixture
async def ports(tmp_path):
    """Ports that refuse every query as ClickHouse would, and note which of them got a password."""
    authority, runners, engines = Authority(tmp_path / "pki"), [], []
    issued = authority.issue("events.rig.test", hostnames=["events.rig.test"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued.certificate, issued.key)

    async def serve(kind, port=0):
        async def answer(request):
            if "X-ClickHouse-Key" not in request.headers:
                return web.Response(text="Ok.\n" if kind != "sidecar" else "hello")
            state.logins.add(kind)
            headers = {"X-ClickHouse-Exception-Code": "241"}
            return web.Response(status=500, headers=headers, text="while running SELECT salary")

        runners.append(web.ServerRunner(web.Server(answer)))
        await runners[-1].setup()
        tls = None if kind == "plain" else context
        await web.TCPSite(runners[-1], "127.0.0.1", port, ssl_context=tls).start()
        return runners[-1].addresses[0][1]

    async def stop():
        while runners:
            await runners.pop().cleanup()

    def observe(**connection):
        spec = entry("clickhouse", connection={"secretName": "monitor", **connection})
        secret = LOGIN | {"ca.crt": authority.certificate.read_bytes()}
        engines.append(engine_of(spec, pod_of(), secret))
        return engines[-1]

    state = SimpleNamespace(logins=set(), serve=serve, stop=stop, observe=observe)
    yield state
    for engine in engines:
        await engine.close()
    await stop()


@pytest.mark.parametrize(
    ("server_name", "reason", "logins"),
    [("events.rig.test", "QueryFailed", {"tls"}), ("other.rig.test", "TlsFailed", set())],
)
async def test_clickhouse_gets_the_password_only_under_the_right_name(
    ports, server_name, reason, logins
):
    tls = {"mode": "verify-full", "serverName": server_name}
    message = await problem(ports.observe(port=await ports.serve("tls"), tls=tls), reason)
    assert ports.logins == logins
    assert "salary" not in message


async def test_preferred_tls_follows_what_a_named_port_offers(ports):
    port = await ports.serve("plain")
    engine = ports.observe(port=port)
    await problem(engine, "QueryFailed")
    await ports.stop()
    await problem(engine, "Unreachable")
    await ports.serve("tls", port)
    await problem(engine, "QueryFailed")
    assert ports.logins == {"plain", "tls"}


@pytest.mark.parametrize(
    ("beside", "reason", "logins"),
    [
        ("tls", "QueryFailed", {"tls"}),
        ("sidecar", "QueryFailed", {"plain"}),
        ("closed", "QueryFailed", {"plain"}),
        ("slow", "Timeout", set()),
    ],
)
async def test_preferred_tls_tries_the_secure_port_first(
    ports, monkeypatch, beside, reason, logins
):
    module = "dbsched_agent.engines.clickhouse.connection"
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        if beside == "slow":
            monkeypatch.setattr("dbsched_agent.engines.web.TIMEOUT_S", 0.5)
            silent.listen()
        elif beside != "closed":
            port = await ports.serve(beside)
        monkeypatch.setattr(f"{module}.HTTPS_PORT", port)
        monkeypatch.setattr(f"{module}.HTTP_PORT", await ports.serve("plain"))
        await problem(ports.observe(), reason)
    assert ports.logins == logins
