"""The API server of a kubeconfig, with errors that say what to do."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import typer
from kubernetes.config.kube_config import KubeConfigMerger

from dbsched_api.kube import answers, login
from dbsched_api.kube.client import ApiError, Client, Json, Timeout
from dbsched_cli.errors import Failure, unknown
from dbsched_cli.terminal import say

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_CURES = {
    401: "; your credentials were not accepted, so log in to the cluster again",
    403: "; docs/cli.md lists the rights that each command needs",
}


class Refused(Failure, ApiError):
    """The API server answered with an error."""

    status: int


def segment(name: str) -> str:
    """A name as one part of a path, whatever it holds."""
    return quote(name, safe="")


class Cluster(Client):
    namespace = "default"
    """That of the kubeconfig's context."""

    def may(self, verb: str, resource: str, namespace: str = "", group: str = "") -> bool:
        """Yes if the API server will not say, since trying then tells."""
        kind, _, part = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": kind, "subresource": part}
        review = {"spec": {"resourceAttributes": asked | {"namespace": namespace}}}
        try:
            return bool(self.create(_REVIEWS, review)["status"]["allowed"])
        except Refused:
            return True

    def scan(self, path: str, **selectors: str) -> Iterator[Json]:
        """As `items`, a page at a time. The server makes the next while the caller reads one."""
        pages = self.pages(path, {**selectors, "limit": 500}, timeout_s=60)
        page: Json | None = next(pages)
        with ThreadPoolExecutor(1) as ahead:
            while page:
                following = ahead.submit(lambda: next(pages, None))
                yield from page["items"]
                page = following.result()

    @contextmanager
    def _request(self, method: str, path: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        try:
            with super()._request(method, path, *arguments, **options) as response:
                yield response
        except Timeout as error:
            raise Refused(504, f"{self.login.host} gave {error.cause} for {path}") from None
        except ApiError as error:
            if error.status:
                raise Refused(error.status, error.cause + _CURES.get(error.status, "")) from None
            if isinstance(error.__cause__, answers.OverLimit):
                raise Failure(f"cannot read {path}: {error.cause}") from None
            raise Failure(
                f"cannot reach the API server at {self.login.host}: {error.cause}\n"
                "Check --context and your network; kubectl cluster-info should work too."
            ) from None


def _log_in(context: str | None, kubeconfig: str | None) -> Cluster:
    files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    cure = "Choose one with --kubeconfig or KUBECONFIG, and its context with --context."
    if not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        raise Failure(f"there is no kubeconfig at {files}\n{cure}")
    try:
        cluster = Cluster(partial(login.from_kubeconfig, files, context), "dbsched")
    except login.LoginError as error:
        if context and str(error).endswith("/contexts list"):
            names = [each["name"] for each in KubeConfigMerger(files).config["contexts"]]
            raise unknown("context", context, names) from None
        raise Failure(f"{error}\n{cure}") from None
    config = KubeConfigMerger(files).config
    chosen = config["contexts"].get_with_name(context or config["current-context"])
    cluster.namespace = chosen["context"].safe_get("namespace") or cluster.namespace
    return cluster


@contextmanager
def connect(context: str | None, kubeconfig: str | None) -> Iterator[Cluster]:
    """A command's cluster. A `Failure` within ends the command with its message and status 1."""
    try:
        yield _log_in(context, kubeconfig)
    except Failure as failure:
        say(f"error: {failure}", err=True)
        raise typer.Exit(1) from None
