"""The store of an informer: a digest of each object of one kind, fed by lists and watch events."""

from collections.abc import Callable
from typing import Generic, TypeVar

from dbsched_api.kube.client import Client, Json, Query

T = TypeVar("T")


class Cache(Generic[T]):
    """`digest` is also given the object's last digest, so that it can reuse the parts.

    Resource versions keep an event that comes late from undoing a list, or a write of our own.
    """

    def __init__(
        self, client: Client, path: str, digest: Callable[[Json, T | None], T], selector: Query
    ) -> None:
        self.client, self.path, self.selector = client, path, selector
        self.items: dict[str, T] = {}
        """By name, or by namespace/name if the path spans namespaces."""
        self._digest, self._listed_version = digest, 0
        self._versions: dict[str, int] = {}

    def relist(self, options: Query) -> str:
        """Replace everything, and return the version to watch from."""
        items, versions = {}, {}
        for page in self.client.pages(self.path, {**self.selector, **options}):
            for item in page["items"]:
                key = self._key(item)
                versions[key] = _version(item)
                same = versions[key] == self._versions.get(key)
                items[key] = self.items[key] if same else self._digest(item, self.items.get(key))
        self.items, self._versions, self._listed_version = items, versions, _version(page)
        return str(self._listed_version)

    def put(self, item: Json, deleted: bool = False) -> None:
        key = self._key(item)
        if _version(item) <= self._versions.get(key, self._listed_version):
            return
        if deleted:
            self.forget(key)
        else:
            self.items[key] = self._digest(item, self.items.get(key))
            self._versions[key] = _version(item)

    def forget(self, key: str) -> None:
        self.items.pop(key, None)
        self._versions.pop(key, None)

    def _key(self, item: Json) -> str:
        metadata = item["metadata"]
        spans = "namespace" in metadata and "/namespaces/" not in self.path
        return f"{metadata['namespace']}/{metadata['name']}" if spans else str(metadata["name"])


def _version(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])
