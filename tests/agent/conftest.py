import pytest

from bench.rig.cgroups import Node
from tests.agent.api_server import ApiServer
from tests.agent.shop import Shop
from tests.agent.stage import Stage


@pytest.fixture
async def stage(tmp_path, monkeypatch):
    stage = Stage(tmp_path, monkeypatch)
    yield stage
    await stage.loop.close()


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
