"""Finds the bundle that a policy names, and keeps a copy of each that a revision needs.

The copies are immutable ConfigMaps named by digest. They are why the stable model is still there
after a user's ConfigMap is overwritten, or an upgrade replaces the built-in one.
"""

import base64
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

from dbsched_api import bundle, labels
from dbsched_api.kube.client import Client, Json, ignoring
from dbsched_api.policy import Metadata, ModelConfigMap, ModelSource
from dbsched_api.schedule_status import Problem
from dbsched_operator.kube.informer import Informer
from dbsched_operator.schedules import owner_reference


@dataclass(frozen=True, slots=True)
class Found:
    """With neither a digest nor a problem, it is `rules`."""

    digest: str | None = None
    data: bytes = b""
    problem: Problem | None = None
    outdated: str | None = None
    """Why this release cannot run it, though it is whole."""


class Models:
    def __init__(self, client: Client, namespace: str, config_maps: Informer[Json]) -> None:
        self._client, self._namespace, self._config_maps = client, namespace, config_maps
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._found: dict[tuple[str, str | None], tuple[str | None, Found]] = {}

    def find(self, source: ModelSource, stable_digest: str | None = None) -> Found:
        """An outdated bundle is refused unless it is the stable revision's. Agents run `rules` for
        that one, and the policy's other edits must still roll out."""
        if (wanted := source.config_map) is None:
            return self._builtin if source.builtin == "hdrl" else Found()
        found = self._pinned(wanted)
        if found.outdated and found.digest != stable_digest:
            return _refused(wanted, found.outdated)
        return found

    def keep(self, found: Found, policy: Metadata) -> None:
        if found.digest is None:
            return
        name = labels.model_config_map(found.digest)
        if name in self._config_maps.items:
            return
        metadata = {"labels": labels.MODEL_LABELS, "ownerReferences": [owner_reference(policy)]}
        manifest = {
            "metadata": metadata | {"name": name},
            "immutable": True,
            "binaryData": {labels.MODEL_KEY: base64.b64encode(found.data).decode()},
        }
        with ignoring(HTTPStatus.CONFLICT):
            self._client.create(self._path, manifest)

    def prune(self, users: Mapping[str, Collection[Metadata]]) -> None:
        """`users` gives, by digest, the policies that need it. They own its copy together."""
        owners = {
            labels.model_config_map(digest): sorted(map(owner_reference, policies), key=str)
            for digest, policies in users.items()
        }
        present = dict(self._config_maps.items)
        self._found = {key: entry for key, entry in self._found.items() if key[0] in present}
        for name, metadata in present.items():
            if not labels.MODEL_LABELS.items() <= (metadata["labels"] or {}).items():
                continue
            if name not in owners:
                self._client.delete(f"{self._path}/{name}")
                self._config_maps.forget(name)
            elif metadata["ownerReferences"] != owners[name]:
                change = {"op": "add", "path": "/metadata/ownerReferences", "value": owners[name]}
                with ignoring(HTTPStatus.NOT_FOUND):
                    self._client.patch(f"{self._path}/{name}", [change])

    @cached_property
    def _builtin(self) -> Found:
        data = bundle.builtin()
        return Found(bundle.digest_of(data), data)

    def _pinned(self, wanted: ModelConfigMap) -> Found:
        found = self._look_up(wanted.name, wanted.key)
        if wanted.digest in (None, found.digest):
            return found
        assert wanted.digest
        kept = self._look_up(labels.model_config_map(wanted.digest), labels.MODEL_KEY)
        if kept.digest == wanted.digest:
            return kept
        return found if found.problem else _refused(wanted, f"its digest is {found.digest}")

    def _look_up(self, name: str, key: str | None) -> Found:
        """Bundles are large, so one is fetched and checked only when its ConfigMap changes."""
        version = self._config_maps.items.get(name, {}).get("resourceVersion")
        last_version, found = self._found.get((name, key), (None, None))
        if found is None or version != last_version:
            found = self._fetch(ModelConfigMap(name=name, key=key))
            self._found[name, key] = version, found
        return found

    def _fetch(self, source: ModelConfigMap) -> Found:
        config_map = self._client.get(f"{self._path}/{source.name}")
        if config_map is None:
            return _refused(source, f"there is no such ConfigMap in namespace {self._namespace}")
        files = config_map.get("binaryData", {})
        key = source.key or (next(iter(files)) if len(files) == 1 else None)
        if key not in files:
            keys = ", ".join(sorted(files)[:5]) or "none"
            return _refused(source, f"set key to one of its binaryData's keys, which are: {keys}")
        data = base64.b64decode(files[key])
        try:
            return Found(bundle.check(data).digest, data)
        except bundle.OtherFeatures as error:
            return Found(bundle.digest_of(data), data, outdated=str(error)[:500])
        except bundle.BundleError as error:
            return _refused(source, str(error)[:500])


def _refused(source: ModelConfigMap, cause: str) -> Found:
    message = f"the model in ConfigMap {source.name} is refused, and the stable one stays: {cause}"
    return Found(problem=Problem(reason="ModelRefused", message=message))
