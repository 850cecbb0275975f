"""Revisions: what of a policy changes behaviour, and what an agent is given to run."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import StrictBool

from dbsched_api.base import Spec
from dbsched_api.classes import WorkClass
from dbsched_api.database import OTHER_PODS, Database, Engine, Mode, SlowStatements
from dbsched_api.labels import NAMESPACE_NAME
from dbsched_api.other_pods import ANY_NAMESPACE
from dbsched_api.policy import PolicySpec
from dbsched_api.scalars import Digest, EntryName, Namespaces
from dbsched_api.selector import Selector

KERNEL = "kernel"
"""The name of the revision that enforces nothing, which is stable until another is promoted."""

MAX_TRANSFERS = 8
"""Past this many, an entry that inherits pods is watched as a whole until its rollout passes."""

_UNREAD = {"connection": None, "latency": (), "request_per_thread": False}
"""The fields that say how a pod is read, as a revision stores them. They need no rollout."""

# Hashes use letters only, so that YAML never reads one as a number.
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjklmnpqrst")


class Entry(Database):
    """An entry as it is stored and run. What a later release added is off unless it says so.

    So what an earlier release stored keeps its behaviour and its name, and a policy's newer
    defaults make a candidate.
    """

    name: EntryName
    """Names it in status, metrics and commands. A ScheduledDatabase is NAMESPACE/NAME."""
    namespace: Namespaces
    """The namespace of its pods, or * for otherPods."""
    namespace_selector: Selector | None = None
    """Only otherPods has one, and an entry for pods that are being handed to otherPods."""
    slow_statements: SlowStatements = SlowStatements.IGNORE
    """Whether slow statements yield. By default not."""
    short_slices: StrictBool = False
    """Whether latency-bound threads get short time slices. By default not."""

    @classmethod
    def of(cls, entry: Database, **changes: Any) -> "Entry":
        """What can have no effect is off, so that it makes no candidate."""
        fields = {name: getattr(entry, name) for name in type(entry).model_fields} | changes
        new = cls.model_construct(**fields)
        if not new.has_latency_bound_work:
            new = new.model_copy(update={"short_slices": False})
        if new.has_slow_statements:
            return new
        return new.model_copy(update={"slow_statements": SlowStatements.IGNORE})

    def without_new_defaults(self) -> Self:
        off = {"slow_statements": SlowStatements.IGNORE, "short_slices": False}
        return self.model_copy(update=off)

    @property
    def takes_other_pods(self) -> bool:
        return self.namespace_selector is not None

    @property
    def needs_namespace_labels(self) -> bool:
        return bool(self.namespace_selector and self.namespace_selector.keys - {NAMESPACE_NAME})

    def selects(
        self,
        namespace: str,
        labels: dict[str, str],
        namespace_labels: Mapping[str, str] | None = None,
        exempt: bool = True,
    ) -> bool:
        """`exempt` is from otherPods. Unknown labels select nothing, even by their absence."""
        if self.namespace_selector is None:
            return super().selects(namespace, labels)
        if exempt or (namespace_labels is None and self.needs_namespace_labels):
            return False
        return (
            self.namespace in (namespace, ANY_NAMESPACE)
            and self.namespace_selector.matches(
                {NAMESPACE_NAME: namespace, **(namespace_labels or {})}
            )
            and self.pod_selector.matches(labels)
        )


def entries_of(spec: PolicySpec) -> tuple[Database, ...]:
    """Its databases, and last the entry that stands for its otherPods."""
    if (others := spec.other_pods) is None:
        return spec.databases
    last = Entry(
        name=OTHER_PODS,
        namespace=ANY_NAMESPACE,
        namespace_selector=others.namespace_selector,
        pod_selector=others.pod_selector,
        engine=Engine.GENERIC,
        work_class=WorkClass(others.work_class),
    )
    return *spec.databases, last


class Resolved(Spec):
    """A policy as an agent runs it."""

    revision: str
    """The hash of what changes behaviour, or kernel."""
    model_digest: Digest | None = None
    """The bundle that decides. Without one, rules decides."""
    databases: tuple[Entry, ...]
    """Each with its effective mode. A pod belongs to the first that selects it."""

    def entry_for(
        self,
        namespace: str,
        labels: dict[str, str],
        namespace_labels: Mapping[str, str] | None = None,
        exempt: bool = True,
    ) -> Entry | None:
        pod = namespace, labels, namespace_labels, exempt
        return next((entry for entry in self.databases if entry.selects(*pod)), None)


class Revision(Spec):
    """The entries that a policy would enforce, and its model."""

    model_digest: Digest | None = None
    databases: tuple[Entry, ...] = ()
    """One that has a mode is an exclusion: it only keeps its pods from the entries behind it."""

    @classmethod
    def of(cls, spec: PolicySpec, model_digest: str | None) -> "Revision":
        """Stable and candidate share one connection to a pod, so how it is read is left out."""
        databases = tuple(
            _stored(e, None) for e in entries_of(spec) if e.mode in (None, Mode.ENFORCE)
        )
        return cls(model_digest=model_digest, databases=databases) if databases else cls()

    @property
    def name(self) -> str:
        if not self.databases:
            return KERNEL
        # Defaults are left out, so that a field added by a later release changes no hash.
        text = json.dumps(self.wire(), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:10].translate(_LETTERS)

    def with_exclusions(self, spec: PolicySpec, last: "Revision") -> "Revision":
        """With the entries in Shadow or Disabled that `spec` has ahead of its own. An exclusion of
        `last` that is being raised to Enforce stays one, since its pods have had no rollout yet."""
        databases, excluded = list(self.databases), {e.name for e in last.databases if e.mode}
        entries = entries_of(spec)
        for index, entry in enumerate(entries):
            unenforced = entry.mode not in (None, Mode.ENFORCE) or entry.name in excluded
            if unenforced and all(entry.name != old.name for old in databases):
                behind = {each.name for each in entries[index:]}
                if places := [at for at, old in enumerate(databases) if old.name in behind]:
                    databases.insert(places[0], _stored(entry, Mode.SHADOW))
        return self.model_copy(update={"databases": tuple(databases)})

    def within(self, spec: PolicySpec) -> Resolved:
        """This revision, enforcing no more than `spec` does now.

        An entry that `spec` has dropped is dropped. One that it has lowered, added or pointed at
        other pods is taken from `spec`, and at most watched. So are the pods that `spec` hands from
        one entry to another, in an entry of their own: a transfer. Pods that are to be enforced
        anew are watched by the classes and SLOs that they had, so that a rollout judges by those.
        """
        own = {entry.name: entry for entry in self.databases if not entry.mode}
        databases: list[Entry] = []
        entries = entries_of(spec)
        for index, entry in enumerate(entries):
            mode, old = spec.mode.capped(entry.mode), own.get(entry.name)
            watched = Entry.of(entry, mode=mode.capped(Mode.SHADOW))
            ahead = entries[:index]
            if mode is not Mode.ENFORCE:
                databases.append(watched)
            elif not (old and _same_pods(old, entry)):
                databases.append(_classed_as(watched, old or self._kin_of(entry, ahead)))
            else:
                reading = {name: getattr(entry, name) for name in _UNREAD}
                kept = old.model_copy(update={"mode": mode, **reading})
                transfers = self._transfers(old, watched, ahead)
                room = len(databases) - index + len(transfers) <= MAX_TRANSFERS
                if room and not any(each.pod_selector.is_too_long for each in transfers):
                    databases += [*transfers, kept]
                else:
                    databases.append(_classed_as(watched, old))
        return Resolved(
            revision=self.name, model_digest=self.model_digest, databases=tuple(databases)
        )

    def _kin_of(self, new: Database, ahead: Sequence[Database]) -> Database | None:
        """The entry that a new one renames, widens or takes some of the pods of."""
        for old in _displaced([each for each in self.databases if not each.mode], ahead):
            ours, theirs = old.pod_selector, new.pod_selector
            alike = (old.namespace, old.engine) == (new.namespace, new.engine)
            if alike and (ours.is_within(theirs) or theirs.is_within(ours)):
                return old
        return None

    def _transfers(self, old: Entry, watched: Entry, ahead: Sequence[Database]) -> list[Entry]:
        """What an entry may inherit from those that stood ahead of it, and no longer do."""
        transfers = []
        for giver in _displaced(self.databases[: self.databases.index(old)], ahead):
            selector = giver.pod_selector.intersection(old.pod_selector)
            if selector and old.namespace in (giver.namespace, ANY_NAMESPACE):
                suffix = hashlib.sha256(f"{giver.name} {old.name}".encode()).hexdigest()[:4]
                name = f"{giver.name[:26]}-to-{old.name[:26].lower()}-{suffix}"
                place = {"name": name, "namespace": giver.namespace, "pod_selector": selector}
                transfer = watched.model_copy(update=place)
                transfers.append(_classed_as(transfer, giver))
        return transfers


def _stored(entry: Database, mode: Mode | None) -> Entry:
    return Entry.of(entry, mode=mode, **_UNREAD)


def _same_pods(a: Database, b: Database | None) -> bool:
    if b is None:
        return False
    fields = "namespace", "namespace_selector", "pod_selector", "engine"
    return all(getattr(a, name, None) == getattr(b, name, None) for name in fields)


def _displaced(entries: Sequence[Database], ahead: Sequence[Database]) -> list[Database]:
    """Those of the entries that are not among `ahead`, with the same pods."""
    kept = {each.name: each for each in ahead}
    return [old for old in entries if not _same_pods(old, kept.get(old.name))]


def _classed_as(entry: Entry, old: Database | None) -> Entry:
    if old is None:
        return entry
    # One engine's rules may ask about what another does not have.
    rules = old.rules if old.engine is entry.engine else ()
    classing = {
        "work_class": old.work_class,
        "slo": old.slo,
        "slow_statements": old.slow_statements,
    }
    return Entry.of(entry, rules=rules, **classing)


def resolve(spec: PolicySpec, model_digest: str | None) -> Resolved:
    """The policy as it stands, with no rollout."""
    resolved = Revision.of(spec, model_digest).within(spec)
    return resolved.model_copy(update={"model_digest": model_digest})
