"""`otherPods` on a real node: a pod that comes later gives way, and its owner is told."""

import pytest

from testbed.cluster.kube import CommandFailed
from testbed.cluster.neighbours import Neighbour
from tests.cluster.shop import until

pytestmark = pytest.mark.cluster

LATER, SPARED = Neighbour("later", 0.08, processes=2), Neighbour("spared", 0.08, processes=1)
"""Both fit on the node, and the first requests more than the entry's floor, which it would keep."""
NOT_SPARED = {"matchExpressions": [{"key": "spared", "operator": "DoesNotExist"}]}


def test_a_pod_in_a_new_namespace_is_lowered_and_told_and_can_be_stopped(enforcing):
    shop, kube = enforcing, enforcing.kube
    others = {"class": "background", "namespaceSelector": NOT_SPARED}
    shop.apply_policy(
        "Enforce", otherPods=others | {"podSelector": {"matchLabels": {"app": "busy"}}}
    )
    until(lambda: shop.status().get("phase") == "Healthy", "otherPods to be in force")
    try:
        LATER.start(kube)
        SPARED.start(kube, {"spared": "true"})
        pods = LATER.pod(kube), SPARED.pod(kube)
        [event] = until(lambda: LATER.events(kube, "WeightLowered"), "an Event on the pod")
        assert "(80m)" in event["message"]
        assert "orders" not in event["message"]

        def weights():
            return [view.weight for view in shop.inspector.views(*pods)]

        until(lambda: (each := weights())[0] < each[1], "a lower weight")
        assert "otherPods" in shop.dbsched("status")
        assert "weight" in shop.dbsched("explain", "busy", "-n", "later")
        with pytest.raises(CommandFailed, match="namespaceSelector of otherPods"):
            shop.dbsched("explain", "busy", "-n", "spared")

        shop.dbsched("stop", "otherPods", "--timeout=300s")
        assert len(set(weights())) == 1
        assert shop.live().revision
    finally:
        shop.dbsched("stop", "otherPods", "--clear", "--timeout=0s")
        kube.kubectl("delete", "pods", "-A", "-l", "app=busy")
        kube.kubectl("delete", "namespace", "later", "spared", "--wait=false")
