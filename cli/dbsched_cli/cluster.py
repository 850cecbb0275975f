"""Requests to the API server of a kubeconfig, in raw JSON."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import typer
import urllib3
import yaml
from kubernetes import client, config

from dbsched_cli.errors import Failure, unknown
from dbsched_cli.terminal import say
from dbsched_operator.kube import answers, tls

Json = dict[str, Any]
Query = Mapping[str, str | int | float]

_TIMEOUT_S = 10
_PAGE = 500
_MAX_S = 600
_MAX_BYTES = 512 << 20
"""Of one answer. A page of NodeSchedules can be large."""


class Refused(Failure):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def segment(name: str) -> str:
    """A name as one part of a path, whatever it holds."""
    return quote(name, safe="")


def _login(context: str | None, kubeconfig: str | None) -> Any:
    files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    cure = "Choose one with --kubeconfig or KUBECONFIG, and its context with --context."
    if not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        raise Failure(f"there is no kubeconfig at {files}\n{cure}")
    settings = client.Configuration()
    try:
        config.load_kube_config(files, context, settings)
    except (config.ConfigException, OSError) as error:
        if context and str(error).endswith("/contexts list"):
            merged = config.kube_config.KubeConfigMerger(files).config
            names = [each["name"] for each in merged["contexts"]]
            raise unknown("context", context, names) from None
        raise Failure(f"cannot use the kubeconfig {files}: {error}\n{cure}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        # These errors may quote the file, which holds credentials.
        raise Failure(f"cannot use the kubeconfig {files}: it is damaged\n{cure}") from None
    return settings


class Cluster:
    def __init__(self, context: str | None, kubeconfig: str | None) -> None:
        settings = _login(context, kubeconfig)
        settings.retries = False
        settings.connection_pool_maxsize = 16
        self.server: str = settings.host
        self._client = client.ApiClient(settings)
        try:
            tls.configure(self._client.rest_client.pool_manager, settings)
        except OSError as error:
            raise Failure(f"cannot use the kubeconfig's certificates: {error}") from None

    def read(
        self,
        path: str,
        query: Query | None = None,
        timeout_s: float = _TIMEOUT_S,
        most_bytes: int = _MAX_BYTES,
    ) -> bytes:
        return self._request("GET", path, query, timeout_s=timeout_s, most_bytes=most_bytes)

    def get(self, path: str) -> Json | None:
        """None if there is no such object."""
        try:
            return dict(json.loads(self.read(path)))
        except Refused as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, **selectors: str) -> Iterator[Json]:
        token = ""
        while True:
            page = json.loads(self.read(path, {**selectors, "limit": _PAGE, "continue": token}, 60))
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return

    def create(self, path: str, body: Json) -> None:
        self._request("POST", path, {"fieldManager": "dbsched"}, body)

    def patch(self, path: str, changes: Json) -> Json:
        """Apply a merge patch, and return the object as it then is."""
        return dict(json.loads(self._request("PATCH", path, {"fieldManager": "dbsched"}, changes)))

    def _request(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: Json | None = None,
        timeout_s: float = _TIMEOUT_S,
        most_bytes: int = _MAX_BYTES,
    ) -> bytes:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self._client.call_api(*request, _request_timeout=timeout_s)
            answer = answers.read(response.response, most_bytes, _MAX_S)
        except answers.OverLimit as error:
            raise Failure(f"cannot read {path}: {error}") from None
        except urllib3.exceptions.ReadTimeoutError:
            raise Refused(
                504, f"{self.server} gave no answer in {timeout_s:g}s for {path}"
            ) from None
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            cause = error.__cause__ or getattr(error, "reason", None) or error
            raise Failure(
                f"cannot reach the API server at {self.server}: {cause}\n"
                "Check --context and your network; kubectl cluster-info should work too."
            ) from None
        if response.status >= 300:
            raise Refused(response.status, _cause(response.status, answer))
        return answer


def _cause(status: int, answer: bytes) -> str:
    try:
        message = str(json.loads(answer)["message"])
    except (ValueError, LookupError, TypeError):
        message = f"HTTP {status}: {answer[:200].decode(errors='replace').strip()}"
    cures = {
        401: "; your credentials were not accepted, so log in to the cluster again",
        403: "; docs/cli.md lists the rights that each command needs",
    }
    return message + cures.get(status, "")


@contextmanager
def connect(context: str | None, kubeconfig: str | None) -> Iterator[Cluster]:
    """A command's cluster. A `Failure` within ends the command with its message and status 1."""
    try:
        yield Cluster(context, kubeconfig)
    except Failure as failure:
        say(f"error: {failure}", err=True)
        raise typer.Exit(1) from None
