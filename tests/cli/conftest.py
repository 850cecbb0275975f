"""One control plane for all of these tests. Each fixture brings about its state from any other."""

import pytest

from testbed import tools
from testbed.cgroups import why_unavailable
from testbed.janitor import Janitor
from tests.cli.shop import open_shop
from tests.cli.site import Site


@pytest.fixture(scope="package")
def _site():
    tools.require_root("a private network")
    tools.apt("iproute2", "procps")
    with Janitor() as janitor:
        site = Site(janitor)
        yield site
        site.stop_operator()


@pytest.fixture
def bare(_site):
    """A cluster that has never heard of dbsched."""
    _site.uninstall()
    _site.clear()
    return _site


@pytest.fixture
def site(_site):
    """With the CRDs and the operator, and no node, pod or policy."""
    _site.install()
    _site.clear()
    return _site


@pytest.fixture(scope="module")
def shop(_site):
    if reason := why_unavailable():
        pytest.skip(reason)
    with open_shop(_site) as shop:
        yield shop
