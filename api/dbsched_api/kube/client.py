"""Requests in raw JSON, over the `kubernetes` package's connection pool.

Its typed calls would build an object for every field, which takes seconds for a large list.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config import ConfigException

from dbsched_api import labels
from dbsched_api.kube import answers
from dbsched_api.kube.login import LoginError, tls_context

Json = dict[str, Any]
Query = Mapping[str, str | int | float]

POLICIES = f"/apis/{labels.API_VERSION}/{labels.POLICIES}"
SCHEDULES = f"/apis/{labels.API_VERSION}/{labels.SCHEDULES}"
DATABASES = f"/apis/{labels.API_VERSION}/{labels.DATABASES}"
"""Of all namespaces."""

TIMEOUT_S = 10.0
"""For each wait within a request."""
MAX_S = 600
MAX_BYTES = 512 << 20
"""Of one answer. A page of NodeSchedules can be large."""
MAX_EVENT_BYTES = 8 << 20
"""etcd stores no object over 1.5 MiB, but JSON can be several times the size of protobuf."""
RELOGIN_S = 1.0
"""The least time between two logins, since each may run a credential plugin."""


class ApiError(Exception):
    """A request failed. `status` is None if the server gave no answer."""

    def __init__(self, status: int | None, cause: str, request: str = "") -> None:
        super().__init__(f"{request}: {cause}" if request else cause)
        self.status, self.cause = status, cause


class Timeout(ApiError):
    """The answer did not come, or did not end, in time."""


class Client:
    """Thread-safe. It retries nothing. Making one raises `LoginError`."""

    def __init__(self, load: Callable[[], Configuration], user_agent: str) -> None:
        self._load, self._user_agent, self._lock = load, user_agent, threading.Lock()
        self._log_in()

    def read(
        self,
        path: str,
        query: Query | None = None,
        timeout_s: float = TIMEOUT_S,
        most_bytes: int = MAX_BYTES,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        with self._request("GET", path, query, timeout_s, headers=headers) as response:
            return answers.read(response, most_bytes, MAX_S)

    def get(self, path: str) -> Json | None:
        """None if there is no such object."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return self._call("GET", path)
        return None

    def pages(self, path: str, query: Query, timeout_s: float = TIMEOUT_S) -> Iterator[Json]:
        """There is one page unless the query has a `limit`."""
        while True:
            yield (page := self._call("GET", path, query, timeout_s))
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token}

    def items(self, path: str, query: Query) -> list[Json]:
        return [item for page in self.pages(path, query) for item in page["items"]]

    def create(self, path: str, manifest: Json) -> Json:
        return self._call("POST", path, body=manifest)

    def patch(self, path: str, changes: list[Json] | Json) -> Json:
        """A list is a JSON patch, and a mapping a merge patch."""
        kind = "json-patch+json" if isinstance(changes, list) else "merge-patch+json"
        return self._call("PATCH", path, body=changes, kind=kind)

    def patch_briefly(self, path: str, changes: list[Json]) -> Json:
        """A JSON patch that is answered with the metadata alone."""
        brief = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
        return self._call("PATCH", path, body=changes, kind="json-patch+json", headers=brief)

    def apply(self, path: str, manifest: Json) -> Json:
        query = {"fieldManager": "dbsched", "force": "true"}
        return self._call("PATCH", path, query, body=manifest, kind="apply-patch+yaml")

    def delete(self, path: str) -> None:
        with ignoring(HTTPStatus.NOT_FOUND):
            self._call("DELETE", path)

    def watch(self, path: str, query: Query, timeout_s: float) -> Iterator[Json]:
        """Yield events until the server ends the watch. After `timeout_s` in all, `Timeout`."""
        deadline_s, partial = time.monotonic() + timeout_s, b""
        with self._request("GET", path, {**query, "watch": "true"}, timeout_s) as response:
            while True:
                if response.connection and response.connection.sock:
                    response.connection.sock.settimeout(max(deadline_s - time.monotonic(), 0.001))
                if not (chunk := response.read1(1 << 16)):
                    return
                *lines, partial = (partial + chunk).split(b"\n")
                if len(partial) > MAX_EVENT_BYTES:
                    raise ValueError(f"an event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
                yield from map(json.loads, lines)

    def authorization(self) -> dict[str, str]:
        """The header. The `kubernetes` package keeps a token until it is due, even a revoked one,
        so after a refusal the credentials are loaded again."""
        with self._lock:
            if self.unauthorized and time.monotonic() - self._logged_in_s >= RELOGIN_S:
                self._log_in()
            return {a["key"]: a["value"].strip() for a in self.login.auth_settings().values()}

    def _log_in(self) -> None:
        self._logged_in_s = time.monotonic()
        login = self._load()
        login.connection_pool_maxsize = 16
        self.tls, pool = tls_context(login), RESTClientObject(login).pool_manager
        # The package has no setting for a context. Given the files too, urllib3 would load them
        # into the shared context from every thread.
        files = dict.fromkeys(("ca_certs", "cert_file", "key_file"))
        pool.connection_pool_kw |= files | {"ssl_context": self.tls}
        self.login, self.pool, self.unauthorized = login, pool, False

    def _call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        timeout_s: float = TIMEOUT_S,
        body: object = None,
        kind: str = "json",
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        with self._request(method, path, query, timeout_s, body, kind, headers) as response:
            answer: Json = json.loads(answers.read(response, MAX_BYTES, MAX_S))
        return answer

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: Query | None,
        timeout_s: float,
        body: object = None,
        kind: str = "json",
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[urllib3.HTTPResponse]:
        request = f"{method} {path}"
        usual = {"User-Agent": self._user_agent, "Content-Type": f"application/{kind}"}
        try:
            headers = {**usual, **(headers or {}), **self.authorization()}
            response = self.pool.request(
                method,
                self.login.host + path + (f"?{urlencode(query)}" if query else ""),
                json=body,
                headers=headers,
                timeout=timeout_s,
                retries=False,
                preload_content=False,
            )
            with response:
                self.unauthorized |= response.status == HTTPStatus.UNAUTHORIZED
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise ApiError(response.status, _cause(response), request)
                yield response
        except urllib3.exceptions.ReadTimeoutError:
            self.pool.clear()  # The idle connections took the same route, and may be dead too.
            raise Timeout(None, f"no answer in {timeout_s:g}s", request) from None
        except (LoginError, ConfigException) as error:
            raise ApiError(HTTPStatus.UNAUTHORIZED, str(error), request) from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(None, str(error.__cause__ or error), request) from error


def databases_in(namespace: str) -> str:
    return f"/apis/{labels.API_VERSION}/namespaces/{namespace}/{labels.DATABASES}"


@contextmanager
def ignoring(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def _cause(response: urllib3.HTTPResponse) -> str:
    answer = answers.read(response, MAX_EVENT_BYTES, MAX_S)
    try:
        return str(json.loads(answer)["message"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP {response.status}: {answer[:200].decode(errors='replace').strip()}"
