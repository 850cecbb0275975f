"""Busy pods that no policy names, each in a namespace of its own."""

from typing import Any, NamedTuple

from testbed.cluster import images
from testbed.cluster.kube import Kube, eventually

_PROBE = {"exec": {"command": ["bash", "-c", "true"]}, "periodSeconds": 5}
"""With the default timeout of one second."""


class Neighbour(NamedTuple):
    namespace: str
    request_cores: float
    """0 makes it BestEffort."""
    guaranteed: bool = False
    probed: bool = False
    processes: int = 4

    def start(self, kube: Kube, labels: dict[str, str] | None = None) -> None:
        """The labels are its namespace's."""
        metadata = {"name": self.namespace, "labels": labels or {}}
        kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: kube.items("serviceaccounts", self.namespace), "a service account")
        amounts = {"cpu": f"{1000 * self.request_cores:.0f}m", "memory": "64Mi"}
        kinds = ["requests"] * bool(self.request_cores) + ["limits"] * self.guaranteed
        script = f"for _ in $(seq {self.processes}); do sha256sum /dev/zero & done; wait"
        container: dict[str, Any] = {
            "name": "busy",
            "image": images.POSTGRES,
            "command": ["bash", "-c", script],
        }
        container |= {"resources": dict.fromkeys(kinds, amounts)}
        container |= {"readinessProbe": _PROBE} if self.probed else {}
        spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
        place = {"name": "busy", "namespace": self.namespace, "labels": {"app": "busy"}}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": place, "spec": spec})

    def pod(self, kube: Kube) -> dict[str, Any]:
        """Once it runs."""

        def running() -> dict[str, Any] | None:
            pod = kube.get("pod", "busy", self.namespace)
            return pod if pod["status"]["phase"] == "Running" else None

        return eventually(running, f"the pod in {self.namespace}")

    def events(self, kube: Kube, reason: str) -> list[dict[str, Any]]:
        return [each for each in kube.items("events", self.namespace) if each["reason"] == reason]
