"""Finds the user's own pods and nodes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dbsched_api.kube.client import Json
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure, listed

_FINISHED = ("Succeeded", "Failed")
_ALIVE = ",".join(f"status.phase!={phase}" for phase in _FINISHED)
_CONTROLLERS = (
    ("batch", "CronJob"),
    ("batch", "Job"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
)


class Dormant(NamedTuple):
    """A job, a workload that is scaled to zero, or a finished pod."""

    what: str
    pod_labels: dict[str, str]


def _path(namespace: str | None) -> str:
    return f"/api/v1/namespaces/{segment(namespace)}/pods" if namespace else "/api/v1/pods"


def pods(cluster: Cluster, namespace: str | None) -> Iterator[Json]:
    """Those that have not finished, in one namespace or in all."""
    return cluster.scan(_path(namespace), fieldSelector=_ALIVE)


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in _FINISHED


def dormant(cluster: Cluster, namespace: str) -> list[Dormant]:
    """What shows that a selector is right although no pod of its runs. The right to list anything
    but pods is optional."""
    found = []
    for group, kind in _CONTROLLERS:
        with suppress(Refused):
            path = f"/apis/{group}/v1/namespaces/{segment(namespace)}/{kind.lower()}s"
            for each in cluster.scan(path):
                spec = each["spec"].get("jobTemplate", each)["spec"]
                if not spec.get("replicas"):
                    labels = spec["template"].get("metadata", {}).get("labels", {})
                    found.append(Dormant(f"the {kind} {each['metadata']['name']}", labels))
    for phase in _FINISHED:
        for pod in cluster.scan(_path(namespace), fieldSelector=f"status.phase={phase}"):
            metadata = pod["metadata"]
            found.append(
                Dormant(f"the finished pod {metadata['name']}", metadata.get("labels", {}))
            )
    return found


def default_namespace(cluster: Cluster) -> str | None:
    """None, which is all of them, for someone who may look everywhere."""
    return None if cluster.may("list", "pods") else cluster.namespace


def one_pod(cluster: Cluster, name: str, namespace: str | None) -> Json:
    """`name` may also be NAMESPACE/NAME or, as kubectl prints it, pod/NAME."""
    prefix, _, name = name.removeprefix("pod/").rpartition("/")
    namespace = prefix or namespace or default_namespace(cluster)
    found = list(cluster.scan(_path(namespace), fieldSelector=f"metadata.name={name}"))
    if not found:
        raise Failure(f"there is no pod {name!r} in {namespace or 'any namespace'}")
    if len(found) > 1:
        namespaces = [pod["metadata"]["namespace"] for pod in found]
        raise Failure(f"there is a pod {name!r} in {listed(namespaces)}; choose with -n")
    return found[0]


def pod_if_known(cluster: Cluster, name: str) -> Json | None:
    """By NAMESPACE/NAME. None if it has gone, or may not be read."""
    namespace, _, short = name.partition("/")
    with suppress(Refused):
        return next(cluster.scan(_path(namespace), fieldSelector=f"metadata.name={short}"), None)
    return None


def node_of(cluster: Cluster, pod: Json) -> Json | None:
    name = pod["spec"].get("nodeName")
    return cluster.get(f"/api/v1/nodes/{name}") if name else None


def full_name(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
