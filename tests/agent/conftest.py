import pytest

from tests.agent.stage import Stage


@pytest.fixture
async def stage(tmp_path, monkeypatch):
    stage = Stage(tmp_path, monkeypatch)
    yield stage
    await stage.loop.close()
