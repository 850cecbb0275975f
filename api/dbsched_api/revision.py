"""Revisions: what of a policy changes behaviour, and what an agent is given to run."""

import hashlib
import json

from dbsched_api.base import Spec
from dbsched_api.database import Database, Mode
from dbsched_api.policy import PolicySpec
from dbsched_api.scalars import Digest

KERNEL = "kernel"
"""The name of the revision that enforces nothing, which is stable until another is promoted."""

# Hashes use letters only, so that YAML never reads one as a number.
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjklmnpqrst")


class Resolved(Spec):
    """A policy as an agent runs it."""

    revision: str
    """The hash of what changes behaviour, or kernel."""
    model_digest: Digest | None = None
    """The bundle that decides. Without one, rules decides."""
    databases: tuple[Database, ...]
    """Each with its effective mode. A pod belongs to the first that selects it."""

    def entry_for(self, namespace: str, labels: dict[str, str]) -> Database | None:
        return next((entry for entry in self.databases if entry.selects(namespace, labels)), None)


class Revision(Spec):
    """The entries that a policy would enforce, and its model."""

    model_digest: Digest | None = None
    databases: tuple[Database, ...] = ()

    @classmethod
    def of(cls, spec: PolicySpec, model_digest: str | None) -> "Revision":
        """Stable and candidate share one connection to a pod, so how it is read is left out."""
        databases = tuple(
            entry.model_copy(update={"mode": None, "connection": None, "latency": ()})
            for entry in spec.databases
            if entry.mode in (None, Mode.ENFORCE)
        )
        return cls(model_digest=model_digest, databases=databases) if databases else cls()

    @property
    def name(self) -> str:
        if not self.databases:
            return KERNEL
        # Defaults are left out, so that a field added by a later release changes no hash.
        text = json.dumps(self.wire(), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:10].translate(_LETTERS)

    def within(self, spec: PolicySpec) -> Resolved:
        """This revision, enforcing no more than `spec` does now.

        An entry that `spec` has dropped is dropped. One that it has lowered, added or pointed at
        other pods is taken from `spec`, and at most watched.
        """
        own = {entry.name: entry for entry in self.databases}
        databases = []
        for entry in spec.databases:
            mode, old = spec.mode.capped(entry.mode), own.get(entry.name)
            if mode is Mode.ENFORCE and old and _same_pods(old, entry):
                update = {"mode": mode, "connection": entry.connection, "latency": entry.latency}
                databases.append(old.model_copy(update=update))
            else:
                databases.append(entry.model_copy(update={"mode": mode.capped(Mode.SHADOW)}))
        return Resolved(
            revision=self.name, model_digest=self.model_digest, databases=tuple(databases)
        )


def _same_pods(a: Database, b: Database) -> bool:
    return (a.namespace, a.pod_selector, a.engine) == (b.namespace, b.pod_selector, b.engine)


def resolve(spec: PolicySpec, model_digest: str | None) -> Resolved:
    """The policy as it stands, with no rollout."""
    resolved = Revision.of(spec, model_digest).within(spec)
    return resolved.model_copy(update={"model_digest": model_digest})
