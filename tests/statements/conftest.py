import pytest

from tests.statements.pool import Pool


@pytest.fixture(scope="module")
def _pool():
    with Pool() as pool:
        yield pool


@pytest.fixture
async def pool(_pool):
    yield _pool
    await _pool.end_sessions()
