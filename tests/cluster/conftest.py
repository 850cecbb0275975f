"""One node for all of these tests. Each fixture brings about its state from any other."""

import pytest

from testbed.cluster import inspector
from testbed.cluster.kube import Kube
from testbed.cluster.local import local_cluster
from tests.cluster.shop import Shop

NAMESPACES = ("dbsched", "shop")


@pytest.fixture(scope="package")
def site(request, tmp_path_factory):
    """The shop's place, on a cluster of our own unless the user names one."""
    kubeconfig = request.config.getoption("cluster_kubeconfig")
    if kubeconfig is None:
        with local_cluster() as kube:
            yield Shop(kube)
        return

    kube = Kube(kubeconfig.resolve(), tmp_path_factory.mktemp("kube"))
    ours = [f"namespace/{name}" for name in NAMESPACES] + ["crd/schedulingpolicies.dbsched.io"]
    if taken := kube.kubectl("get", "--ignore-not-found", "--output=name", *ours).split():
        pytest.fail(f"these tests would delete {', '.join(taken)}, which the cluster already has")
    site = Shop(kube)
    yield site
    site.remove_everything()
    kube.kubectl("delete", "namespace", inspector.NAMESPACE)


@pytest.fixture
def shop(site):
    """A real PostgreSQL under load, beside a batch job."""
    site.open()
    return site


@pytest.fixture
def enforcing(shop):
    """The shop, with dbsched installed and its changes in force."""
    shop.install()
    shop.apply_policy("Enforce")
    shop.agent()
    shop.wait_until_enforced()
    return shop


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := getattr(item, "funcargs", {}).get("site")):
        report.sections.append(("the cluster", site.release.describe()))
    return report
