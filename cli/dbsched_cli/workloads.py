"""Finds the user's own pods and nodes."""

from collections.abc import Iterator

from dbsched_cli.cluster import Cluster, Json, segment
from dbsched_cli.errors import Failure, listed

_FINISHED = ("Succeeded", "Failed")
_ALIVE = ",".join(f"status.phase!={phase}" for phase in _FINISHED)


def _path(namespace: str | None) -> str:
    return f"/api/v1/namespaces/{segment(namespace)}/pods" if namespace else "/api/v1/pods"


def pods(cluster: Cluster, namespace: str | None) -> Iterator[Json]:
    """Those that have not finished, in one namespace or in all."""
    return cluster.items(_path(namespace), fieldSelector=_ALIVE)


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in _FINISHED


def one_pod(cluster: Cluster, name: str, namespace: str | None) -> Json:
    """`name` may also be NAMESPACE/NAME or, as kubectl prints it, pod/NAME."""
    prefix, _, name = name.removeprefix("pod/").rpartition("/")
    namespace = prefix or namespace
    found = list(cluster.items(_path(namespace), fieldSelector=f"metadata.name={name}"))
    if not found:
        raise Failure(f"there is no pod {name!r} in {namespace or 'any namespace'}")
    if len(found) > 1:
        namespaces = [pod["metadata"]["namespace"] for pod in found]
        raise Failure(f"there is a pod {name!r} in {listed(namespaces)}; choose with -n")
    return found[0]


def node_of(cluster: Cluster, pod: Json) -> Json | None:
    name = pod["spec"].get("nodeName")
    return cluster.get(f"/api/v1/nodes/{name}") if name else None


def full_name(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
