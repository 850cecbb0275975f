import pytest

from testbed import operator
from testbed.cgroups import why_unavailable
from testbed.cluster.control_plane import control_plane
from tests.rollouts.site import HOME, Site


@pytest.fixture(scope="module")
def plane():
    if reason := why_unavailable():
        pytest.skip(reason)
    with control_plane() as plane:
        chart = operator.ROOT / "charts/dbsched"
        plane.helm("install", "dbsched", chart, "--namespace", HOME, "--create-namespace")
        plane.kubectl("wait", "--for=condition=Established", "crds", "--all")
        yield plane


@pytest.fixture
def site(plane):
    with Site(plane) as site:
        yield site
        for output in (site.log.read_text(), *(each.output() for each in site.agents.values())):
            assert "Traceback" not in output
