"""A team's Secret, on the real API server and with the agent's own roles."""

import asyncio

import pytest

from dbsched_agent.engines.login import NotYetRead, read_credentials
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.inputs import team_secrets
from dbsched_api import labels
from dbsched_api.revision import Entry
from testbed import operator
from tests.agent.api_server import HOME
from tests.agent.harness import entry

pytestmark = pytest.mark.slow

ACCOUNT = f"{HOME}:{labels.AGENT_NAME}"


def test_a_team_can_name_no_secret_but_one_of_its_own_namespace():
    fields = entry("db", "oltp", connection={"secretName": "login"})
    assert Entry.model_validate(fields).secret == "login"
    assert Entry.model_validate(fields | {"name": "red/db"}).secret == "red/login"


async def test_it_is_read_while_it_is_granted_and_follows_a_rotation(api_server, monkeypatch):
    for pause in ("REREAD_S", "RETRY_S"):
        monkeypatch.setattr(team_secrets, pause, 0.1)
    plane = api_server.plane
    secrets = team_secrets.TeamSecrets(
        operator.client_of(plane.kubeconfig_for(f"system:serviceaccount:{ACCOUNT}"))
    )

    def store(password):
        keys = {"username": "monitor", "password": password}
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
        api_server.admin.apply(
            "/api/v1/namespaces/default/secrets/login", body | {"stringData": keys}
        )

    async def until(wanted):
        async with asyncio.timeout(30):
            while True:
                try:
                    found = read_credentials(secrets.get, "default/login").password
                except NotYetRead:
                    found = ""
                except ProblemError as error:
                    found = error.problem.message
                if wanted in found:
                    return
                await asyncio.sleep(0.05)

    store("first")
    with pytest.raises(NotYetRead):
        secrets.get("default/login")
    task = asyncio.create_task(secrets.run())
    await until("the agent may not get it")
    plane.kubectl(
        "create", "role", "login", "--verb=get", "--resource=secrets", "--resource-name=login"
    )
    plane.kubectl("create", "rolebinding", "login", "--role=login", f"--serviceaccount={ACCOUNT}")
    await until("first")
    store("second")
    await until("second")
    plane.kubectl("delete", "role,rolebinding", "login")
    await until("the agent may not get it")
    task.cancel()
    plane.kubectl("delete", "secret", "login")
