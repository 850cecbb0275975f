"""The quick start, on a node that shares the host's kernel."""

import pytest

from tests.cluster.quickstart import QuickStart
from tests.cluster.shop import until

pytestmark = [pytest.mark.cluster, pytest.mark.full, pytest.mark.timeout(1800)]


def test_the_quick_start_runs_from_install_to_healthy_and_on_to_uninstall(site):
    site.open()
    site.remove_everything()
    guide = QuickStart(site.kube)

    guide.follow("Install")
    guide.follow("Start a database that has a problem")
    assert "Shadowing" in guide.follow("Watch in shadow")
    assert not site.changed()

    assert "weight" in guide.follow("Enforce")
    assert site.status()["history"][0]["outcome"] == "Promoted"
    until(site.changed, "a change in the kernel")

    assert guide.follow("Try the off switch").count("Confirmed") == 2
    guide.follow("Remove it")
    guide.assert_finished()
