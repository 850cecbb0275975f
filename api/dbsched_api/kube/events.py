"""Records Kubernetes Events."""

import logging
from datetime import UTC, datetime

from dbsched_api.kube.client import ApiError, Client, Json

log = logging.getLogger(__name__)

MAX_MESSAGE = 1024


def manifest(source: Json, subject: Json, reason: str, message: str, warning: bool) -> Json:
    now = f"{datetime.now(UTC):%FT%TZ}"
    # Events about cluster-scoped objects belong in the default namespace.
    namespace = subject.get("namespace", "default")
    return {
        "metadata": {"generateName": f"{source['component']}-", "namespace": namespace},
        "involvedObject": subject,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:MAX_MESSAGE],
        "source": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def post(client: Client, event: Json) -> None:
    """Each gets one attempt, as everywhere in Kubernetes. The log has them all."""
    try:
        client.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
    except ApiError as error:
        log.warning("cannot record an Event", extra={"cause": str(error)})
