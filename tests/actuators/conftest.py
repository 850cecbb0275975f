import os
from contextlib import closing

import pytest

from testbed.cgroups import Node
from tests.actuators.worlds import FakeWorld, RealWorld


@pytest.fixture(params=["fake-v1", "fake-v2", pytest.param("real", marks=pytest.mark.slow)])
def world(request, tmp_path):
    """A fake of each version, and the host's own kernel, whichever version that has."""
    if request.param == "real":
        yield request.getfixturevalue("real")
    else:
        with closing(FakeWorld(tmp_path, v2=request.param == "fake-v2")) as made:
            yield made


@pytest.fixture
def pod(world):
    return world.node.add_pod("orders")


@pytest.fixture
def tid(world, pod):
    return world.spawn(pod)


@pytest.fixture
def fake(tmp_path):
    with closing(FakeWorld(tmp_path, v2=True)) as made:
        yield made


@pytest.fixture
def real(tmp_path, real_node):
    with closing(RealWorld(tmp_path, real_node)) as made:
        yield made


@pytest.fixture(scope="module")
def real_node():
    with Node() as node:
        if "cpuset" not in node.root.folders or len(os.sched_getaffinity(0)) < 2:
            pytest.skip("the suite needs the cpuset controller and two CPUs")
        yield node
