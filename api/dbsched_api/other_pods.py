"""A policy's `otherPods`, and the pods that it never takes."""

from collections.abc import Mapping
from typing import Any, Literal

from dbsched_api.base import Spec
from dbsched_api.labels import AGENT_LABELS, APP_NAME
from dbsched_api.selector import Selector

ANY_NAMESPACE = "*"
CRITICAL_PRIORITY = 2_000_000_000
"""That of system-cluster-critical. No PriorityClass of a user's reaches it."""
STATIC_POD_HASH = "kubernetes.io/config.hash"


class OtherPods(Spec):
    """Every pod that no entry selects. Each keeps its CPU request whenever it wants it."""

    work_class: Literal["olap", "background"]
    """What the CPU that they use beyond their requests counts as. Latency-bound work needs an entry
    of its own."""
    namespace_selector: Selector = Selector()
    """Their namespaces; by default all. kube-system is always left out."""
    pod_selector: Selector = Selector()
    """By default all. Static pods, system-critical pods and dbsched's own are always left out."""


def is_exempt(pod: Mapping[str, Any]) -> bool:
    """Of a pod as the API server gives it."""
    metadata, spec = pod["metadata"], pod.get("spec") or {}
    return (
        metadata.get("namespace") == "kube-system"
        or (spec.get("priority") or 0) >= CRITICAL_PRIORITY
        or STATIC_POD_HASH in (metadata.get("annotations") or {})
        or (metadata.get("labels") or {}).get(APP_NAME) == AGENT_LABELS[APP_NAME]
    )
