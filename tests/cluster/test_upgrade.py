"""`helm upgrade` in the middle of a rollout."""

import pytest

from tests.cluster.shop import until

pytestmark = [pytest.mark.cluster, pytest.mark.full]


def test_an_upgrade_replaces_every_pod_and_the_rollout_goes_on(enforcing):
    shop = enforcing
    stable = until(lambda: shop.status().get("stableRevision"), "a stable revision")
    shop.apply_policy("Enforce", p99="200us", steps=[{"shadow": {"duration": "2s"}}, {"pause": {}}])
    before = until(lambda: (s := shop.status()).get("phase") == "Paused" and s, "the pause")

    new = {"podLabels": {"release": "next"}}
    shop.install(operator=new, agent=new)
    until(lambda: "release" in shop.agent()["metadata"]["labels"], "the agent to be replaced")
    (operator,) = shop.release.pods("operator")
    assert "release" in operator["metadata"]["labels"]

    shop.wait_until_enforced()
    live = shop.live()
    assert (live.revision, live.candidate) == (stable, before["candidateRevision"])
    assert shop.status()["progress"] == before["progress"]

    shop.dbsched("promote", "shop")
    until(lambda: shop.status().get("phase") == "Healthy", "the phase Healthy")
    assert shop.status()["stableRevision"] == before["candidateRevision"]
    shop.apply_policy("Disabled")
    shop.wait_until_restored()
