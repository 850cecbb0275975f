"""The quick start's own commands, as a reader would paste them."""

import os
import re
import sys
from pathlib import Path

from testbed import tools
from testbed.cluster.kube import run
from tests.cluster.shop import CHECKOUT


class QuickStart:
    def __init__(self, kube, clone=CHECKOUT):
        programs = [sys.executable, tools.program("kubectl"), tools.program("helm")]
        path = os.pathsep.join([*(str(Path(each).parent) for each in programs), os.environ["PATH"]])
        self._kube, self._clone, self._env = kube, clone, kube.env | {"PATH": path}
        text = (CHECKOUT / "docs/quickstart.md").read_text()
        sections = re.split(r"^## (.+)\n", text, flags=re.M)
        self._steps = {
            heading: "".join(re.findall(r"^```sh\n(.*?)^```", body, re.M | re.S)).splitlines()
            for heading, body in zip(sections[1::2], sections[2::2], strict=True)
        }
        del self._steps["Before you start"]  # It makes the cluster, and a fixture has done that.

    def follow(self, heading, lines=None):
        """Run a section's commands, or so many lines of them, and return what they print."""
        commands = "\n".join([f"cd {self._clone}", *self._steps[heading][:lines]])
        del self._steps[heading][:lines]
        output = run("bash", "-ec", commands, env=self._env)
        print(output)
        return output

    def assert_finished(self):
        """Every command has run, and nothing of dbsched or the shop is left."""
        assert not any(self._steps.values())
        for kind in ("ns", "crds", "clusterroles", "clusterrolebindings", "priorityclasses"):
            names = self._kube.kubectl("get", kind, "--output=name").split()
            assert not [name for name in names if re.search("shop|dbsched(?!-inspector)", name)]
