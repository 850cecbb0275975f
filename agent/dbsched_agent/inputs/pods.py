"""Reads pods from the API server's JSON."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from kubernetes.utils import parse_quantity
from pydantic import TypeAdapter, ValidationError

from dbsched_agent.pods import ContainerInfo, PodInfo, Size
from dbsched_api.other_pods import STATIC_POD_HASH, is_exempt


class MalformedPod(ValueError):
    """The JSON is not a pod."""


_POD_INFO = TypeAdapter(PodInfo)


def parse_pod(raw: Mapping[str, Any]) -> PodInfo:
    """Read one item of `kubectl get pods -o json`. Raises `MalformedPod`."""
    try:
        # Through JSON, as last-stable stores it: that checks every type, and that text is text.
        return _POD_INFO.validate_json(_POD_INFO.dump_json(_parse(raw), warnings=False))
    except KeyError as error:
        raise MalformedPod(f"{_named(raw)} lacks the field {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise MalformedPod(f"{_named(raw)} has a bad {where!a:.300}: {first['msg']}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise MalformedPod(f"{_named(raw)} has a field of the wrong form: {error}") from error


def _named(raw: Any) -> str:
    match raw:
        case {"metadata": {"name": str(name)} as metadata}:
            full_name = f"{metadata.get('namespace', 'default')}/{name}"
            return f"the pod {full_name!a:.320}"
    return "a pod"


def _parse(raw: Mapping[str, Any]) -> PodInfo:
    metadata, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    annotations = dict(metadata.get("annotations") or {})
    specs = {each["name"]: each for each in _both(spec, "containers", "initContainers")}
    statuses = _both(status, "containerStatuses", "initContainerStatuses")
    running = [each for each in statuses if _is_running(each)]
    conditions = {
        each["type"] for each in status.get("conditions") or () if each["status"] == "True"
    }
    asked = {name: _cpu_size(each) for name, each in specs.items()}
    applied = asked | {each["name"]: _cpu_size(each) for each in running if each.get("resources")}
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy")]
    finished = _has_finished(spec, status)
    return PodInfo(
        uid=str(metadata["uid"]),
        namespace=metadata.get("namespace", "default"),
        name=metadata["name"],
        cgroup_uid=str(annotations.get(STATIC_POD_HASH, metadata["uid"])),
        containers=tuple(
            ContainerInfo(
                name=each["name"],
                id=each["containerID"].rpartition("://")[2],
                request_cores=applied.get(each["name"], (0.0, 0.0))[0],
                memory_limit_bytes=_amount(specs.get(each["name"], {}), "limits", "memory") or None,
            )
            for each in running
        ),
        labels=dict(metadata.get("labels") or {}),
        annotations=annotations,
        ip=status.get("podIP"),
        running=status.get("phase", "Running") == "Running" and not finished,
        finite=spec.get("restartPolicy") in ("Never", "OnFailure"),
        finished=finished,
        ready="Ready" in conditions,
        terminating=metadata.get("deletionTimestamp") is not None,
        restarts=sum(each.get("restartCount", 0) for each in statuses),
        runtime_class=spec.get("runtimeClassName"),
        has_sidecars=len(spec.get("containers") or ()) + len(sidecars) > 1,
        cpu_sizes=(_cpu_size(spec), *asked.values(), *applied.values()),
        resizing=_is_resizing(spec, asked, applied, conditions),
        weight_is_request=bool(status.get("resources")),
        exempt=is_exempt(raw),
        probed=any(
            each.get("livenessProbe") or each.get("readinessProbe") for each in specs.values()
        ),
        starting_until_s=max(
            (_starting_until_s(specs.get(each["name"], {}), each) for each in running), default=0.0
        ),
    )


def _starting_until_s(spec: Mapping[str, Any], status: Mapping[str, Any]) -> float:
    """A container with no other probe is ready at once, however far it is from answering this."""
    probe = spec.get("livenessProbe")
    started = ((status.get("state") or {}).get("running") or {}).get("startedAt")
    if not (probe and started):
        return 0.0
    patience_s = probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
    delay_s: float = probe.get("initialDelaySeconds", 0) + patience_s
    return datetime.fromisoformat(started).timestamp() + delay_s


def _is_resizing(
    spec: Mapping[str, Any],
    asked: Mapping[str, Size],
    applied: Mapping[str, Size],
    conditions: set[str],
) -> bool:
    if "PodResizePending" in conditions:
        return False  # It may wait for ever, and the kubelet writes nothing until it is admitted.
    # The pod's own sizes are read back from its cgroup, ours included, so they prove nothing.
    if any(_cpu_size(spec)) and "PodResizeInProgress" in conditions:
        return True
    # For a size that a container leaves out, its status may give the pod's.
    return any(
        wanted not in (0, actual)
        for name, size in asked.items()
        for wanted, actual in zip(size, applied[name], strict=True)
    )


def _both(part: Mapping[str, Any], first: str, second: str) -> list[Mapping[str, Any]]:
    return [*(part.get(first) or ()), *(part.get(second) or ())]


def _is_running(status: Mapping[str, Any]) -> bool:
    ended = {"waiting", "terminated"} & (status.get("state") or {}).keys()
    return bool(status.get("containerID")) and not ended


def _has_finished(spec: Mapping[str, Any], status: Mapping[str, Any]) -> bool:
    """The kubelet holds the phase back until the sidecars and the sandbox have stopped too."""
    if status.get("phase") in ("Succeeded", "Failed"):
        return True
    policy, statuses = spec.get("restartPolicy"), status.get("containerStatuses") or ()
    ends = [(each.get("state") or {}).get("terminated") for each in statuses]
    return bool(ends) and all(
        end is not None
        and (policy == "Never" or (policy == "OnFailure" and not end.get("exitCode")))
        for end in ends
    )


def _cpu_size(holder: Mapping[str, Any]) -> Size:
    return _amount(holder, "requests", "cpu"), _amount(holder, "limits", "cpu")


def _amount(holder: Mapping[str, Any], kind: str, resource: str) -> float:
    text = str(((holder.get("resources") or {}).get(kind) or {}).get(resource, 0))
    with suppress(ValueError):
        if 0 <= (amount := float(parse_quantity(text))) < math.inf:
            return amount
    raise ValueError(f"{text!r} is not a quantity")
