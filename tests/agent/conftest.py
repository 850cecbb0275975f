import pytest

from bench.rig.cgroups import Node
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
