"""Keeps each policy's revisions as ControllerRevisions, which status names and could not hold."""

import logging
from collections.abc import Collection, Mapping, Set
from http import HTTPStatus

from pydantic import ValidationError

from dbsched_api import labels
from dbsched_api.kube.client import Client, ignoring
from dbsched_api.policy import Metadata
from dbsched_api.revision import Revision
from dbsched_operator.schedules import owner_reference

log = logging.getLogger(__name__)

FORMAT = 1
REREAD_S = 60


class Revisions:
    """Records never change, so they are reread only now and then, to replace any deleted one."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._path = f"/apis/apps/v1/namespaces/{namespace}/controllerrevisions"
        self._known: dict[str, dict[str, Revision]] = {}
        self._recorded: dict[str, set[str]] = {}
        self._read_at_s: dict[str, float] = {}

    def of(self, policy: Metadata, now_s: float) -> Mapping[str, Revision]:
        if now_s - self._read_at_s.get(policy.uid, -REREAD_S) >= REREAD_S:
            found = self._read(policy)
            self._known[policy.uid] = self._known.get(policy.uid, {}) | found
            self._recorded[policy.uid], self._read_at_s[policy.uid] = set(found), now_s
        return self._known[policy.uid]

    def record(self, policy: Metadata, revisions: Mapping[str, Revision]) -> None:
        for name in revisions.keys() - self._recorded[policy.uid]:
            manifest = {
                "metadata": {
                    "name": _record_name(policy, name),
                    "labels": {labels.POLICY: policy.name},
                    "ownerReferences": [owner_reference(policy)],
                },
                "revision": policy.generation,
                "data": {"format": FORMAT, "revision": revisions[name].wire()},
            }
            with ignoring(HTTPStatus.CONFLICT):
                self._client.create(self._path, manifest)
            self._known[policy.uid][name] = revisions[name]
            self._recorded[policy.uid].add(name)

    def prune(self, policy: Metadata, keep: Set[str | None]) -> None:
        for name in self._known[policy.uid].keys() - keep:
            self._client.delete(f"{self._path}/{_record_name(policy, name)}")
            del self._known[policy.uid][name]
            self._recorded[policy.uid].discard(name)

    def forget_all_but(self, uids: Collection[str]) -> None:
        """The records of a deleted policy go with it, by garbage collection."""
        for uid in self._known.keys() - uids:
            del self._known[uid], self._recorded[uid], self._read_at_s[uid]

    def _read(self, policy: Metadata) -> dict[str, Revision]:
        found = {}
        query = {"labelSelector": f"{labels.POLICY}={policy.name}"}
        for item in self._client.items(self._path, query):
            name, data = item["metadata"]["name"], item.get("data") or {}
            try:
                revision = Revision.model_validate(data.get("revision"))
            except ValidationError as error:
                log.warning("unreadable revision", extra={"record": name, "cause": error})
                continue
            if data.get("format") == FORMAT and name == _record_name(policy, revision.name):
                found[revision.name] = revision
        return found


def _record_name(policy: Metadata, revision: str) -> str:
    """With the uid, since the records of an earlier policy of this name may be on their way out."""
    return f"{policy.name}-{policy.uid[:8]}-{revision}"
