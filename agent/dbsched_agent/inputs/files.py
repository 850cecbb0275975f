"""With no API server: a policy file, a list of pods and a folder of secrets."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dbsched_agent.engines.login import MAX_SECRET_BYTES
from dbsched_agent.inputs.reread import Reread
from dbsched_agent.inputs.source import (
    Event,
    Inputs,
    Unavailable,
    in_namespaces,
    namespaces_unknown,
    needs_namespaces,
    read_pod,
    split_pods,
)
from dbsched_agent.pods import PodInfo
from dbsched_api import bundle, policy_file
from dbsched_api.policy import ModelConfigMap, ModelSource, SchedulingPolicy
from dbsched_api.revision import resolve
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import Problem, ScheduleStatus

MAX_PODS_BYTES = 64 << 20
SECRET_FRESH_S = 2.0
DELETED_AFTER_S = 1.5
"""Some editors save by removing a file and writing it anew. A policy gone for longer is deleted."""


class BadFiles(ValueError):
    """The agent cannot start from these files. The message names each file, field and cause."""


class _Listed(NamedTuple):
    pods: list[PodInfo | Problem]
    namespaces: dict[str, dict[str, str]]
    """The labels of each."""


class FileSource:
    """Ignores `nodeSelector`, and rolls nothing out. A bad edit leaves the last good content."""

    def __init__(self, policy: Path, pods: Path, secrets: Path | None) -> None:
        self._policies = Reread(policy, policy_file.read_policies, policy_file.MAX_BYTES)
        self._pods = Reread(pods, _parse_pods, MAX_PODS_BYTES)
        self._model: Reread[bytes] | None = None
        self._secrets_dir = secrets
        self._secrets: dict[str, tuple[float, Mapping[str, bytes] | None]] = {}
        self._digest: str | None = None
        self._policy_seen_s = time.monotonic()
        self._inputs = Inputs()
        self.inputs()
        faults = [error for error in (self._policies.error, self._pods.error) if error]
        faults += [each.message for each in self._inputs.problems if each.reason == "ModelRefused"]
        if faults:
            raise BadFiles("\n".join(faults))

    def inputs(self) -> Inputs:
        changed = self._policies.refresh() | self._pods.refresh()
        if not self._policies.missing:
            self._policy_seen_s = time.monotonic()
        elif self._policies.value and time.monotonic() - self._policy_seen_s > DELETED_AFTER_S:
            self._policies.value, changed = None, True
        if (self._model and self._model.refresh()) or changed:
            self._inputs = self._gather()
        return self._inputs

    def secret(self, name: str) -> Mapping[str, bytes] | None:
        now_s = time.monotonic()
        if name not in self._secrets or now_s > self._secrets[name][0]:
            self._secrets[name] = now_s + SECRET_FRESH_S, self._read_secret(name)
        return self._secrets[name][1]

    async def bundle(self, digest: str) -> bytes:
        if self._model is None or self._model.value is None:
            raise Unavailable("the policy no longer names this bundle")
        return self._model.value

    def publish(self, status: ScheduleStatus) -> None:
        """Nobody is there to read it: `/live` and `/metrics` say the same."""

    def announce(self, event: Event) -> None:
        """The log already has it."""

    async def run(self, on_change: Callable[[], None]) -> None:
        await asyncio.Future()

    def _gather(self) -> Inputs:
        self._secrets.clear()
        pods, malformed = split_pods(self._pods.value.pods if self._pods.value else ())
        problems = list(malformed)
        for reason, file in (("InvalidPolicy", self._policies), ("InvalidPods", self._pods)):
            if file.error:
                kept = "" if file.value is None else "; its last good content stays in use"
                problems.append(Problem(reason=reason, message=file.error + kept))
        if not self._policies.value:
            return Inputs(None, pods, problems=tuple(problems))

        policy, *others = sorted(self._policies.value, key=_age)
        for other in others:
            message = f"{other.metadata.name} is ignored: {policy.metadata.name} governs the node"
            problems.append(Problem(reason="Conflict", message=message))
        try:
            self._digest = self._digest_of(policy.spec.model)
        except bundle.BundleError as error:
            problems.append(Problem(reason="ModelRefused", message=str(error)))
        spec = ScheduleSpec(
            policy=policy.metadata.name,
            stable=resolve(policy.spec, self._digest),
            window_s=policy.spec.rollout.analysis.window_s,
            measure_gain=policy.spec.measure_gain,
        )
        if needs_namespaces(spec) and self._pods.value:
            pods = in_namespaces(pods, self._pods.value.namespaces)
            if lacking := [
                p.namespace for p in pods if p.namespace_labels is None and not p.exempt
            ]:
                problems.append(namespaces_unknown(f"the pods' file has no Namespace {lacking[0]}"))
        return Inputs(spec, pods, problems=tuple(problems))

    def _digest_of(self, model: ModelSource) -> str | None:
        if model.config_map is None:
            self._model = None
            return bundle.digest_of(bundle.builtin()) if model.builtin == "hdrl" else None
        path = self._bundle_path(model.config_map)
        if self._model is None or self._model.path != path:
            self._model = Reread(path, _whole_bundle, bundle.MAX_BYTES)
            self._model.refresh()
        if self._model.error or self._model.value is None:
            raise bundle.BundleError(self._model.error)
        digest = bundle.digest_of(self._model.value)
        if model.config_map.digest not in (None, digest):
            raise bundle.BundleError(f"{path} has the digest {digest}, not the one in the policy")
        return digest

    def _bundle_path(self, config_map: ModelConfigMap) -> Path:
        """A ConfigMap is a folder beside the secrets, as it would be if both were mounted."""
        if self._secrets_dir is None:
            raise bundle.BundleError("model.configMap is read from --secrets, which was not given")
        folder = self._secrets_dir / config_map.name
        keys = [config_map.key] if config_map.key else [path.name for path in _keys(folder)]
        if len(keys) != 1:
            raise bundle.BundleError(f"{folder} must hold one file, or the policy must name a key")
        return folder / keys[0]

    def _read_secret(self, name: str) -> Mapping[str, bytes] | None:
        if self._secrets_dir is None:
            return None
        try:
            return {path.name: _head(path) for path in _keys(self._secrets_dir / name)} or None
        except OSError:
            return None


def _keys(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_file()]


def _head(key: Path) -> bytes:
    """Enough of it to tell whether it is too large."""
    with key.open("rb") as file:
        return file.read(MAX_SECRET_BYTES + 1)


def _age(policy: SchedulingPolicy) -> tuple[bool, str]:
    """One that was never applied has no creation time, and is the youngest."""
    return not policy.metadata.creation_timestamp, policy.metadata.creation_timestamp


def _whole_bundle(content: bytes) -> bytes:
    bundle.unpack(content)
    return content


def _parse_pods(content: bytes) -> _Listed:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    match document:
        case {"items": list(items)}:
            return _sort(items)
        case {"kind": "Pod"}:
            return _sort([document])
    raise ValueError("expected the output of `kubectl get pods -o json`, but it has no items")


def _sort(items: list[Any]) -> _Listed:
    listed = _Listed([], {})
    for item in items:
        match item:
            case {"kind": "Namespace", "metadata": {"name": str(name)} as metadata}:
                labels = metadata.get("labels") or {}
                if not (isinstance(labels, dict) and all(type(v) is str for v in labels.values())):
                    raise ValueError(f"the labels of the namespace {name!a:.80} are not all text")
                listed.namespaces[name] = labels
            case _:
                listed.pods.append(read_pod(item))
    return listed
