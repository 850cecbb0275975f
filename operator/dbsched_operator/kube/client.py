"""Requests in raw JSON, with the `kubernetes` client's login and connection pool.

Its typed calls would build an object for every field, which takes seconds for a large list.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes.client import Configuration

from dbsched_api import labels
from dbsched_operator.kube.login import Login

Json = dict[str, Any]

POLICIES = f"/apis/{labels.API_VERSION}/{labels.POLICIES}"
SCHEDULES = f"/apis/{labels.API_VERSION}/{labels.SCHEDULES}"

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
TIMEOUT_S = 15.0
PAGE = 100


class ApiError(Exception):
    """A request failed. `status` is None if the server gave no answer."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    def __init__(
        self, configuration: Configuration, reload: Callable[[], Configuration] | None = None
    ) -> None:
        self.login = Login(configuration, reload)

    def get(self, path: str) -> Json | None:
        """None if there is no such object."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return self._call("GET", path)
        return None

    def pages(self, path: str, query: Mapping[str, str], accept: str = JSON) -> Iterator[Json]:
        token: str | None = ""
        while token is not None:
            paging = urlencode({**query, "limit": PAGE, "continue": token})
            yield (page := self._call("GET", f"{path}?{paging}", accept=accept))
            token = page["metadata"].get("continue") or None

    def items(self, path: str, query: Mapping[str, str]) -> list[Json]:
        return [item for page in self.pages(path, query) for item in page["items"]]

    def create(self, path: str, manifest: Json) -> Json:
        return self._call("POST", path, manifest)

    def patch(self, path: str, operations: list[Json]) -> Json:
        return self._call("PATCH", path, operations, "application/json-patch+json")

    def apply(self, path: str, manifest: Json) -> Json:
        url = f"{path}?fieldManager=dbsched&force=true"
        return self._call("PATCH", url, manifest, "application/apply-patch+yaml")

    def delete(self, path: str) -> None:
        with ignoring(HTTPStatus.NOT_FOUND):
            self._call("DELETE", path)

    def watch(
        self, path: str, query: Mapping[str, str], accept: str, timeout_s: float
    ) -> Iterator[Json]:
        """Yield events until the server ends the watch, or says nothing for `timeout_s`."""
        url = f"{path}?{urlencode({**query, 'watch': 'true'})}"
        with self._request("GET", url, None, {"Accept": accept}, timeout_s) as response:
            partial = b""
            for chunk in response.stream():
                *lines, partial = (partial + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def _call(
        self, method: str, url: str, body: object = None, kind: str = JSON, accept: str = JSON
    ) -> Json:
        text = None if body is None else json.dumps(body)
        headers = {"Accept": accept, "Content-Type": kind}
        with self._request(method, url, text, headers, TIMEOUT_S) as response:
            answer: Json = json.loads(response.data)
        return answer

    @contextmanager
    def _request(
        self, method: str, url: str, body: str | None, headers: dict[str, str], timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        what = f"{method} {url.partition('?')[0]}"
        response = None
        try:
            response = self.login.pool.request(
                method,
                self.login.configuration.host + url,
                body=body,
                headers={"User-Agent": "dbsched-operator", **headers, **self.login.headers()},
                timeout=urllib3.Timeout(connect=TIMEOUT_S, read=timeout_s),
                retries=False,
                preload_content=False,
            )
            if response.status == HTTPStatus.UNAUTHORIZED:
                self.login.renew()  # For the next try, which every caller makes.
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise ApiError(response.status, f"{what}: {_cause(response)}")
            yield response
        except (urllib3.exceptions.HTTPError, json.JSONDecodeError) as error:
            raise ApiError(None, f"{what}: {error}") from None
        finally:
            if response is not None:
                # This ends a watch that was left unfinished. A finished reply is back in the pool.
                response.close()
                response.release_conn()


@contextmanager
def ignoring(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def _cause(response: urllib3.BaseHTTPResponse) -> str:
    if response.headers.get("Content-Type") == JSON:
        return str(json.loads(response.data).get("message"))
    return f"{response.status} {response.reason}"
