"""A node in the QEMU guest for the shop, and one on the host for the operator.

They are apart from `tests/cluster`, whose shop would take the CPUs that the guest runs on.
"""

import shutil

import pytest

from testbed.cluster.local import local_cluster
from tests.cluster.conftest import pytest_runtest_makereport  # noqa: F401
from tests.cluster.shop import CHECKOUT, Shop

# The guest is about a tenth as fast as a real node. So it gets a tenth of the customers, who are
# ten times as patient, and the agent asks for as much more CPU as there is room for.
EDITS = {
    "docs/quickstart/shop.yaml": {"--rate=100 ": "--rate=10 "},
    "examples/quickstart.yaml": {"p99: 5ms": "p99: 50ms"},
    "charts/dbsched/values.yaml": {
        "cpu: 100m, memory: 200Mi": "cpu: 800m, memory: 200Mi",
        "cpu: 10m,": "cpu: 100m,",
        "nodeSelector: {}\n  tolerations: []": "nodeSelector: {kubernetes.io/hostname: node1}\n"
        "  tolerations: [{key: host}]",
    },
}


@pytest.fixture(scope="module")
def site():
    with local_cluster() as kube:
        kube.add_guest()
        kube.kubectl("taint", "node", "node1", "host:NoSchedule")
        yield Shop(kube)


@pytest.fixture
def clone(tmp_path):
    """What the quick start reads of a clone, scaled to the guest."""
    for folder in ("charts", "crds", "docs/quickstart", "examples"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    for path, edits in EDITS.items():
        text = (tmp_path / path).read_text()
        for old, new in edits.items():
            assert text.count(old) == 1, f"{path} has changed around {old!r}"
            text = text.replace(old, new)
        (tmp_path / path).write_text(text)
    return tmp_path
