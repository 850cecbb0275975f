"""Creates, repairs and removes the agents' DaemonSet."""

from collections.abc import Collection

from dbsched_api.kube.client import ApiError, Client, Json
from dbsched_api.labels import AGENT_NAME
from dbsched_api.selector import Selector
from dbsched_operator import daemonset
from dbsched_operator.kube.informer import Informer
from dbsched_operator.settings import Settings

LINGER_S = 3
"""Time for the kubelet to tell of an agent that has just crashed."""
CRASHED_LINGER_S = 330
"""Longer than the kubelet's longest back-off, so that a crashed agent starts again and restores."""


class Agents:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._apps = f"/apis/apps/v1/namespaces/{settings.namespace}"
        self._path = f"{self._apps}/daemonsets/{AGENT_NAME}"
        self.informer = Informer(client, f"{self._apps}/daemonsets", _identity)
        self._applied: tuple[list[Selector], tuple[object, ...]] | None = None
        self._unwanted_since_s: float | None = None

    def reconcile(self, selectors: Collection[Selector], any_crashed: bool, now_s: float) -> None:
        present = self.informer.items.get(AGENT_NAME)
        if selectors:
            self._unwanted_since_s = None
            if not present or self._applied != (list(selectors), present):
                self._apply(list(selectors))
        elif present:
            self._unwanted_since_s = self._unwanted_since_s or now_s
            if now_s - self._unwanted_since_s >= (CRASHED_LINGER_S if any_crashed else LINGER_S):
                self._client.delete(self._path)
                self.informer.forget(AGENT_NAME)

    def _apply(self, selectors: list[Selector]) -> None:
        manifest = daemonset.build(self._settings, selectors, self._owner_uid())
        self.informer.put(applied := self._client.apply(self._path, manifest))
        self._applied = selectors, _identity(applied)

    def _owner_uid(self) -> str | None:
        """An operator that is being uninstalled must not put back what is being collected."""
        if (name := self._settings.deployment) is None:
            return None
        owner = self._client.get(f"{self._apps}/deployments/{name}")
        if owner is None or "deletionTimestamp" in owner["metadata"]:
            raise ApiError(404, f"Deployment {name}, which would own the DaemonSet, is gone")
        return str(owner["metadata"]["uid"])


def _identity(present: Json, _: object = None) -> tuple[object, ...]:
    metadata = present["metadata"]
    return metadata["uid"], metadata["generation"], metadata.get("ownerReferences")
