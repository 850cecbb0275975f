from contextlib import closing

import pytest

from tests.actuate.worlds import FakeWorld, RealWorld


@pytest.fixture(params=["fake-v1", "fake-v2", pytest.param("real", marks=pytest.mark.slow)])
def world(request, tmp_path):
    """A fake of each version, and the host's own kernel, whichever version that has."""
    real = request.param == "real"
    made = RealWorld(tmp_path) if real else FakeWorld(tmp_path, v2=request.param == "fake-v2")
    with closing(made):
        yield made


@pytest.fixture
def fake(tmp_path):
    with closing(FakeWorld(tmp_path, v2=True)) as made:
        yield made
