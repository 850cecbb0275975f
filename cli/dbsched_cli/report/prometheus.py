"""Reads the history from the Prometheus that scrapes the agents."""

import json
import math
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests

from dbsched_api.classes import WorkClass
from dbsched_api.kube import answers
from dbsched_api.kube.client import Query
from dbsched_cli.cluster import Cluster, segment
from dbsched_cli.errors import Failure
from dbsched_cli.installation import OPERATOR_NAME
from dbsched_cli.report.history import Amount, History, step_for

_TIMEOUT_S = 60
_MAX_BYTES = 64 << 20
_MALFORMED = (ValueError, LookupError, TypeError, OverflowError, RecursionError)
_LEAST_STEP_S = 120
"""An increase needs two scrapes."""


class _Series(NamedTuple):
    labels: dict[str, str]
    samples: list[tuple[int, float]]
    """The end of each bin, and its value."""


def configured_url(cluster: Cluster, home: str) -> str | None:
    """The Prometheus that the chart gave the operator."""
    operator = cluster.get(f"/apis/apps/v1/namespaces/{segment(home)}/deployments/{OPERATOR_NAME}")
    containers = operator["spec"]["template"]["spec"]["containers"] if operator else ()
    words = (word for container in containers for word in container.get("args", ()))
    return next((w.partition("=")[2] for w in words if w.startswith("--prometheus=")), None)


def service_proxy(url: str) -> str | None:
    """The API server's path to a Service whose name resolves only inside the cluster."""
    parts = urlsplit(url)
    service = re.fullmatch(r"([-a-z0-9]+)\.([-a-z0-9]+)\.svc(\..*)?", parts.hostname or "")
    if service is None:
        return None
    target = f"{parts.scheme}:{service[1]}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
    return f"/api/v1/namespaces/{service[2]}/services/{target}/proxy{parts.path.rstrip('/')}"


def read_history(cluster: Cluster, url: str, since_s: float, until_s: float) -> History:
    def ranged(query: str, start_s: int, step_s: int) -> list[_Series]:
        # The last bin may end in the future, so that the latest minutes are in it.
        end_s = start_s + math.ceil((until_s - start_s) / step_s) * step_s
        span: Query = {"query": query, "start": start_s + step_s, "end": end_s, "step": step_s}
        return _ask(cluster, url, span)

    # Data may begin long after `since`, and would then be drawn as a single bin.
    step_s = step_for(until_s - since_s, _LEAST_STEP_S)
    watched = f"count(count_over_time(dbsched_{Amount.WATCHED}_total[{step_s}s]))"
    if not (present := ranged(watched, int(since_s), step_s)):
        raise Failure(
            "Prometheus has none of dbsched's metrics; set podMonitor.enabled in the chart"
        )
    first_s = max(present[0].samples[0][0] - step_s, int(since_s))
    history = History("Prometheus", step_for(until_s - first_s, _LEAST_STEP_S))
    for amount in Amount:
        query = f"sum by (database, class) (increase(dbsched_{amount}_total[{history.step_s}s]))"
        for labels, samples in ranged(query, first_s, history.step_s):
            kind = next((each for each in WorkClass if each == labels.get("class")), None)
            for end_s, value in samples:
                if "database" in labels and math.isfinite(value):
                    history.add(labels["database"], end_s - history.step_s, {(amount, kind): value})
    return history


def _ask(cluster: Cluster, url: str, query: Query) -> list[_Series]:
    try:
        if proxy := service_proxy(url):
            body = cluster.read(f"{proxy}/api/v1/query_range", query, _TIMEOUT_S, _MAX_BYTES)
        else:
            address = f"{url.rstrip('/')}/api/v1/query_range"
            body = answers.fetch(
                "GET", address, params=query, timeout=_TIMEOUT_S, most_bytes=_MAX_BYTES
            ).body
        answer = json.loads(body)
        if answer["status"] != "success":
            raise Failure(f"Prometheus refused a query: {answer['error']!s:.300}")
        return [_series(each) for each in answer["data"]["result"] if each["values"]]
    except answers.OverLimit as error:
        raise Failure(f"cannot read Prometheus: {error}") from None
    except (requests.RequestException, *_MALFORMED) as error:
        # The exception's text would repeat the URL, which may hold a password.
        raise Failure(
            f"no answer from Prometheus ({type(error).__name__}); give --prometheus a URL that "
            "works from here, or one of the form http://NAME.NAMESPACE.svc:PORT"
        ) from None


def _series(found: Any) -> _Series:
    labels = {name: str(value) for name, value in dict(found["metric"]).items()}
    return _Series(labels, [(int(end_s), float(value)) for end_s, value in found["values"]])
