"""What the loop needs from the outside, whether that is a cluster or a few files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from dbsched_agent.inputs.pods import MalformedPod, parse_pod
from dbsched_agent.pods import PodInfo
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import Problem, ScheduleStatus


@dataclass(frozen=True, slots=True)
class Inputs:
    spec: ScheduleSpec | None = None
    """None while no policy governs the node."""
    pods: tuple[PodInfo, ...] = ()
    """All of the node's, selected or not."""
    stops: frozenset[str] = frozenset()
    """The keys that `dbsched stop` has set."""
    node_off: bool = False
    problems: tuple[Problem, ...] = ()
    schedule_uid: str = ""
    generation: int = 0

    @property
    def model_digests(self) -> set[str]:
        policies = [self.spec.stable] if self.spec else []
        if self.spec and self.spec.candidate:
            policies.append(self.spec.candidate.policy)
        return {policy.model_digest for policy in policies if policy.model_digest}


class Event(NamedTuple):
    """Something that a person should hear of. Without a pod it concerns the node."""

    reason: str
    message: str
    pod: PodInfo | None = None
    warning: bool = True


class Unavailable(Exception):
    """It cannot be had just now, and a later attempt may succeed."""


class Source(Protocol):
    """No method waits for the network unless it is a coroutine."""

    def inputs(self) -> Inputs | None:
        """The same object for as long as nothing changes; None until anything is known."""

    def secret(self, name: str) -> Mapping[str, bytes] | None:
        """A team's is NAMESPACE/NAME, and may raise `NotYetRead`."""

    async def bundle(self, digest: str) -> bytes:
        """What is stored under this digest, unchecked. Raises `Unavailable`."""

    def publish(self, status: ScheduleStatus) -> None: ...

    def announce(self, event: Event) -> None: ...

    async def run(self, on_change: Callable[[], None]) -> None:
        """Follow the inputs until cancelled. A source that hears of changes passes the word on."""


def read_pod(raw: Any) -> PodInfo | Problem:
    """One unreadable pod must not hide the others."""
    try:
        return parse_pod(raw)
    except MalformedPod as error:
        return Problem(reason="MalformedPod", message=f"{error}; it is left alone")


def needs_namespaces(spec: ScheduleSpec | None) -> bool:
    return spec is not None and any(each.needs_namespace_labels for each in spec.stable.databases)


def in_namespaces(
    pods: Iterable[PodInfo], labels: Mapping[str, Mapping[str, str]]
) -> tuple[PodInfo, ...]:
    return tuple(replace(pod, namespace_labels=labels.get(pod.namespace)) for pod in pods)


def namespaces_unknown(cause: str) -> Problem:
    message = f"otherPods leaves a pod alone until its namespace's labels are known: {cause}"
    return Problem(reason="NamespacesUnknown", message=message)


def split_pods(
    read: Iterable[PodInfo | Problem],
) -> tuple[tuple[PodInfo, ...], tuple[Problem, ...]]:
    pods = {each.uid if isinstance(each, PodInfo) else each: each for each in read}.values()
    return (
        tuple(each for each in pods if isinstance(each, PodInfo)),
        tuple(each for each in pods if isinstance(each, Problem)),
    )
