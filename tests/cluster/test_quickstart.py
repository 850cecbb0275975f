"""The quick start's own commands, as a reader would paste them."""

import os
import re
import sys
from pathlib import Path

import pytest

from testbed import tools
from testbed.cluster.kube import run
from tests.cluster.shop import CHECKOUT, until

pytestmark = [pytest.mark.cluster, pytest.mark.full, pytest.mark.timeout(1800)]


def commands_by_heading():
    sections = re.split(r"^## (.+)\n", (CHECKOUT / "docs/quickstart.md").read_text(), flags=re.M)
    found = {
        heading: "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
        for heading, text in zip(sections[1::2], sections[2::2], strict=True)
    }
    del found["Before you start"]  # It makes the cluster, and the fixture has done that.
    return {heading: commands for heading, commands in found.items() if commands}


def test_the_quick_start_runs_from_install_to_healthy_and_on_to_uninstall(site):
    site.open()
    site.remove_everything()
    folders = [Path(sys.executable).parent, *(tools.program(p).parent for p in ("kubectl", "helm"))]
    env = site.kube.env | {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}
    steps = commands_by_heading()

    def follow(heading):
        output = run("bash", "-ec", f"cd {CHECKOUT}\n{steps.pop(heading)}", env=env)
        print(output)
        return output

    follow("Install")
    follow("Start a database that has a problem")
    assert "Shadowing" in follow("Watch in shadow")
    assert not site.changed()

    assert "weight" in follow("Enforce")
    assert site.status()["history"][0]["outcome"] == "Promoted"
    until(site.changed, "a change in the kernel")

    assert follow("Try the off switch").count("Confirmed") == 2
    follow("Remove it")
    assert not steps
    for kind in ("namespaces", "crds", "clusterroles", "clusterrolebindings", "priorityclasses"):
        names = site.kube.kubectl("get", kind, "--output=name").split()
        assert not [name for name in names if re.search("shop|dbsched(?!-inspector)", name)]
