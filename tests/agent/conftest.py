import pytest

from testbed.cgroups import Node
from tests.agent.api_server import ApiServer
from tests.agent.harness import Harness
from tests.agent.shop import Shop


@pytest.fixture
async def harness(tmp_path, monkeypatch):
    harness = Harness(tmp_path, monkeypatch)
    yield harness
    await harness.loop.close()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Node() as node:
        yield Shop(node, tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def _api_server(control_plane):
    with ApiServer(control_plane) as server:
        yield server


@pytest.fixture
def api_server(_api_server):
    _api_server.clear()
    return _api_server
