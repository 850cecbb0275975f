"""The real operator, run outside a control plane with only the rights that the chart gives it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from dbsched_api.kube import login
from dbsched_api.kube.client import Client
from testbed.cluster.control_plane import ControlPlane
from testbed.janitor import Janitor

ROOT = Path(__file__).parents[1]
NAMESPACE = "dbsched"


def client_of(kubeconfig: Path) -> Client:
    return Client(lambda: login.from_kubeconfig(str(kubeconfig)), "dbsched-testbed")


def prepare(plane: ControlPlane) -> Path:
    """Install the CRDs and the operator's roles. Returns a kubeconfig for its account."""
    chart = plane.helm("template", "dbsched", ROOT / "charts/dbsched", "--namespace", NAMESPACE)
    roles = [
        manifest
        for manifest in yaml.safe_load_all(chart)
        if manifest and "Role" in manifest["kind"] and "operator" in manifest["metadata"]["name"]
    ]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    plane.apply(ROOT / "crds", {"apiVersion": "v1", "kind": "List", "items": [namespace, *roles]})
    plane.kubectl("wait", "--for=condition=Established", "--filename", ROOT / "crds")
    return plane.kubeconfig_for(f"system:serviceaccount:{NAMESPACE}:dbsched-operator")


@contextmanager
def running(kubeconfig: Path, log: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [str(Path(sys.executable).with_name("dbsched")), "operator", "--namespace", NAMESPACE]
    env = {"KUBECONFIG": str(kubeconfig), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    with Janitor() as janitor:
        yield janitor.spawn([*command, *flags], log, env=env)
