"""The checkout's chart, installed in a cluster."""

import json
from pathlib import Path
from typing import Any

from testbed.cluster.kube import CommandFailed, Kube, eventually

NAMESPACE = "dbsched"
CHART = Path(__file__).parents[2] / "charts/dbsched"


class Release:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    def install(self, **values: Any) -> None:
        """Install or upgrade with just these values, and wait for the operator."""
        file = self._kube.scratch / "values.json"
        file.write_text(json.dumps(values))
        self._kube.helm(
            *("upgrade", "--install", "dbsched", CHART, "--reset-values", "--values", file),
            *("--namespace", NAMESPACE, "--create-namespace", "--wait"),
        )

    def values(self) -> Any:
        """Those that it was installed with, or None if it is not installed."""
        if not self._kube.helm("list", "--deployed", "--short", "--namespace", NAMESPACE):
            return None
        return json.loads(self._kube.helm("get", "values", "dbsched", "-n", NAMESPACE, "-ojson"))

    def uninstall(self) -> None:
        self._kube.helm("uninstall", "dbsched", "--namespace", NAMESPACE, "--ignore-not-found")
        eventually(lambda: not self._kube.items("pods", NAMESPACE), "dbsched's pods to end")

    def pods(self, component: str) -> list[Any]:
        """Those of the `agent` or the `operator`."""
        return self._kube.items("pods", NAMESPACE, f"app.kubernetes.io/component={component}")

    def describe(self) -> str:
        """What one wants to read after a failure."""
        logs = ("logs", "-n", NAMESPACE, "-l", "app.kubernetes.io/name=dbsched", "--tail=40")
        parts = []
        for command in (
            ("get", "pods", "--all-namespaces", "--output=wide"),
            ("get", "events", "--all-namespaces", "--field-selector=type=Warning"),
            ("get", "schedulingpolicies", "--output=jsonpath={.items[*].status}"),
            (*logs, "--prefix", "--ignore-errors"),
            (*logs, "--prefix", "--ignore-errors", "--previous"),
        ):
            try:
                parts.append(self._kube.kubectl(*command))
            except CommandFailed as error:
                parts.append(str(error))
        return "\n".join(parts)
