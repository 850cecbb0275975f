"""The operator's gateway, with real tokens. tests/cluster/test_team_access.py adds a real agent."""

import asyncio
import ssl
import time

import pytest
import requests
from aiohttp import web

from dbsched_api.gateway import AUDIENCE, TOKEN_HEADER, TOKEN_S
from dbsched_operator.gateway import listener, tokens
from dbsched_operator.gateway.throttle import REST_FACTOR, Busy, Throttle
from testbed.cluster.kube import CommandFailed, eventually
from tests.access.conftest import HOME


def token(company, user, account="default", *options):
    options = options or (f"--audience={AUDIENCE}",)
    return company.kubectl(user, "create", "token", account, *options).strip()


def ask(company, proof, pod="shop/orders-1"):
    def attempt():
        url, query = f"{company.gateway}/changes", {"node": "a", "pod": pod}
        try:
            return [requests.get(url, query, headers={TOKEN_HEADER: proof}, verify=False)]
        except requests.ConnectionError:
            return None

    (answer,) = eventually(attempt, "the gateway", 60)
    return answer.status_code, answer.json()["message"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_only_a_fresh_token_made_for_it_in_the_pods_own_namespace_gets_through(company):
    own = token(company, "ed")
    assert ask(company, own) == (424, "no agent runs there")
    assert ask(company, own, "shop-2/orders-1")[0] == 403
    assert ask(company, token(company, "bo")) == (403, "the token is for the pods of bank alone")

    company.kubectl("ed", "create", "serviceaccount", "other")
    login = token(company, "ed", "default", "--duration=1h")
    for proof in ("", "nonsense", own[:-8], login, token(company, "ed", "other")):
        assert ask(company, proof) == (403, "the gateway has no valid token of a namespace")

    lasting = token(company, "ed", "default", f"--audience={AUDIENCE}", "--duration=24h")
    assert tokens.namespace_of(company.api, lasting, time.time()) == "shop"
    assert tokens.namespace_of(company.api, lasting, time.time() + TOKEN_S + 1) is None


@pytest.mark.slow
def test_the_token_is_no_login(company):
    headers = {"Authorization": f"Bearer {token(company, 'ed')}"}
    authority = str(company.plane.authority.certificate)
    answer = requests.get(f"{company.plane.server}/api", headers=headers, verify=authority)
    assert answer.status_code == 401


@pytest.mark.slow
def test_the_commands_say_which_right_or_part_is_missing(company):
    def refusal(user):
        return company.dbsched(user, "explain", "orders-1", "--since=1h", exits=1).stderr

    assert "takes the role edit or admin there" in refusal("vi")
    assert (
        "takes the role edit or admin"
        in company.dbsched("bo", "explain", "shop/orders-1", "--since=1h", exits=1).stderr
    )
    assert "mode: Disabled in its Sch" in company.dbsched("ed", "stop", exits=1).stderr
    assert "its operator must run" in refusal("ed")
    assert "not on a node yet" in company.dbsched("ed", "explain", "orders-1", exits=1).stderr
    other_port = f"/api/v1/namespaces/{HOME}/services/dbsched-gateway:8080/proxy/metrics"
    with pytest.raises(CommandFailed, match="Forbidden"):
        company.kubectl("ed", "get", "--raw", other_port)


async def test_connections_beyond_the_limit_wait_until_a_stale_one_is_dropped(monkeypatch):
    for name, value in {"MOST_OPEN": 2, "LONGEST_S": 1.0}.items():
        monkeypatch.setattr(listener, name, value)
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with listener.bind("127.0.0.1", 0) as bound:
        serving = asyncio.create_task(listener.serve(web.Application(), bound))
        began_s = time.monotonic()
        stale, _, last = [
            await asyncio.open_connection(*bound.getsockname(), ssl=context) for _ in range(3)
        ]
        assert time.monotonic() - began_s > listener.LONGEST_S
        assert await stale[0].read() == b""
        last[1].write(b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n" * 2)
        assert (await last[0].read()).count(b"HTTP/1.1 404") == 1
        serving.cancel()


async def test_a_caller_that_asks_too_much_waits_and_is_refused_while_another_is_served():
    throttle, began_s = Throttle(threads=2, most_waiting=3), []

    def work():
        began_s.append(time.monotonic())
        time.sleep(0.05)

    greedy = [asyncio.create_task(throttle.run("shop", work)) for _ in range(3)]
    await asyncio.sleep(0)
    with pytest.raises(Busy):
        await throttle.run("shop", work)
    assert await throttle.run("bank", lambda: len(began_s)) < len(greedy)
    await asyncio.gather(*greedy)
    assert began_s[-1] - began_s[0] >= 2 * 0.05 * (1 + REST_FACTOR) * 0.99
    await throttle.run("shop", work)
