"""`dbsched stop` needs nothing but the API server and the agents."""

import pytest

from testbed.cluster.release import NAMESPACE
from tests.cluster.shop import PATIENCE_S, until

pytestmark = pytest.mark.cluster


def test_stop_restores_and_holds_with_the_operator_down(enforcing):
    shop = enforcing
    scale = ("scale", "deployment/dbsched-operator", "--namespace", NAMESPACE)
    shop.kube.kubectl(*scale, "--replicas=0")
    try:
        until(lambda: not shop.release.pods("operator"), "the operator to end")

        assert "Confirmed" in shop.dbsched("stop", f"--timeout={PATIENCE_S}s")
        assert not shop.changed()
        stopped_at = shop.live().time
        until(lambda: (shop.live().time - stopped_at).total_seconds() > 3, "more ticks")
        assert not shop.changed()

        shop.dbsched("stop", "--clear", f"--timeout={PATIENCE_S}s")
        shop.wait_until_enforced()
    finally:
        shop.kube.kubectl(*scale, "--replicas=1")
