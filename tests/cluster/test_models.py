"""A model from a ConfigMap, on pods whose weights nothing else would move."""

import pytest

from dbsched_api import bundle
from dbsched_control.model.answer import MOVES
from testbed.cluster import images
from testbed.cluster.release import NAMESPACE
from tests.cluster.shop import PATIENCE_S, until
from tests.control.bundles import constant_bundle

pytestmark = pytest.mark.cluster

WORK = {"oltp": "sleep infinity", "background": "sha256sum /dev/zero"}
"""Nothing urgent waits, so `rules` has no cause to act. Something does, so a model is heard."""


@pytest.fixture
def pair(enforcing):
    """One of each class, named after it."""
    kube, node = enforcing.kube, enforcing.agent()["spec"]["nodeName"]
    for name, command in WORK.items():
        container = {"name": "main", "image": images.POSTGRES, "command": command.split()}
        container["resources"] = {"requests": {"cpu": "50m"}}
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container]}
        metadata = {"name": name, "labels": {"work": name}}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    both = ("pods", "--namespace=default", "--selector=work", f"--timeout={PATIENCE_S}s")
    kube.kubectl("wait", "--for=condition=Ready", *both)
    yield [kube.get("pod", name) for name in WORK]
    kube.kubectl("delete", *both)


def entry(name):
    pods = {"namespace": "default", "podSelector": {"matchLabels": {"work": name}}}
    return {"name": name, "engine": "generic", "class": name} | pods


def test_it_is_the_models_answer_that_moves_the_weights(enforcing, pair, tmp_path):
    shop, generous = enforcing, constant_bundle(move=MOVES[:, 0] / MOVES[:, -1])
    (tmp_path / "bundle").write_bytes(generous)
    shop.kube.kubectl("create", "cm", "generous", "-n", NAMESPACE, f"--from-file={tmp_path}")

    def weights():
        return [view.weight for view in shop.inspector.views(*pair)]

    def enforce(model, name):
        def is_in_force():
            live = shop.live()
            return live.model == name and [pod.enforced for pod in live.pods] == [True, True]

        shop.apply_policy("Enforce", model=model, databases=list(map(entry, WORK)))
        until(is_in_force, f"the model {name}")

    kubelets = weights()
    enforce({"builtin": "rules"}, "rules")
    assert weights() == kubelets

    enforce({"configMap": {"name": "generous"}}, bundle.digest_of(generous))
    until(lambda: weights()[0] > kubelets[0] > weights()[1], "weight to move from batch to OLTP")
    assert shop.live().fallback is None
