"""Finds a pod's periods, which stay on the node where it ran."""

from datetime import datetime

from dbsched_api.periods import Period
from dbsched_cli import installation, viewpoint, workloads
from dbsched_cli.cluster import Cluster
from dbsched_cli.errors import Failure
from dbsched_cli.owners import Owners


def periods_of(
    cluster: Cluster,
    home: str | None,
    pod: str,
    namespace: str | None,
    since_s: float,
    until_s: float,
) -> tuple[str, list[Period]]:
    """With its full name. One that has gone, or is younger than that, is sought on every node."""
    home, found = installation.find_home(cluster, home), None
    try:
        found = workloads.one_pod(cluster, pod, namespace)
        name = workloads.full_name(found)
    except Failure:
        namespace = namespace or workloads.default_namespace(cluster)
        if "/" not in pod and not namespace:
            raise
        name = pod if "/" in pod else f"{namespace}/{pod}"
    born_s = found and datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp()
    node = found["spec"].get("nodeName") if found else None
    source = viewpoint.of_pod(cluster, home, name.partition("/")[0], node=None)
    periods = source.search(
        name, since_s, until_s, node, not (node and born_s and born_s <= since_s)
    )
    if any(each.end_s > since_s for each in periods):
        return name, list(periods)
    why = Owners(cluster, found).why_absent() if found else None
    why = why or "no agent watched it then, or its node has gone"
    raise Failure(f"there is no record of {name} in that time: {why}")
