import pytest

from tests.mysql.shop import Shop

FLAVORS = ["mysql-9", "mariadb", pytest.param("mysql-8.0", marks=pytest.mark.full)]


@pytest.fixture(scope="module", params=FLAVORS)
def _shop(request):
    with Shop(request.param) as shop:
        yield shop


@pytest.fixture
async def shop(_shop):
    yield _shop
    await _shop.end_sessions()
