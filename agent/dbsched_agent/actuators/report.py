"""What the actuator did, and what it found that others had done."""

import errno
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Knob(StrEnum):
    WEIGHT = "weight"
    QUOTA = "quota"
    CPUSET = "cpuset"
    PRIORITY = "priority"
    """A thread's scheduling policy and nice."""
    AFFINITY = "affinity"
    SLICE = "slice"


class Undo(StrEnum):
    """The reasons for a change that are the actuator's own. The others are a plan's `Reason`."""

    RESTORE = "Restore"
    """No plan asks for the setting any more."""
    INHERITED = "Inherited"
    """A thread was born with a setting that was meant for the thread that started it."""


class Writer(StrEnum):
    """Who else wrote to a setting."""

    RESET = "Reset"
    """systemd put the baseline back, or a quota's rounded up. The setting is applied again."""
    RESIZE = "Resize"
    """The kubelet resized the pod. The value is the new baseline."""
    PERSON = "Person"
    """Anyone else. The value is the new baseline, and the pod is left alone for a while."""


class Change(NamedTuple):
    """One write: a line of the audit log."""

    pod_uid: str
    knob: Knob
    target: str
    """A cgroup's folder, or a thread's id."""
    old: str
    new: str
    reason: str


class OutsideWrite(NamedTuple):
    pod_uid: str
    knob: Knob
    target: str
    expected: str
    found: str
    writer: Writer


class Refusal(NamedTuple):
    """A setting that was asked for, or should have been undone, and is not as asked."""

    pod_uid: str
    knob: Knob
    target: str
    cause: str


@dataclass(slots=True)
class Report:
    """The outcome of one `apply`, `adjust` or `restore`."""

    now_s: float = 0.0
    """When it began. A restore waits for nothing, and so needs no clock."""
    changes: list[Change] = field(default_factory=list)
    outside_writes: list[OutsideWrite] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    denied: set[str] = field(default_factory=set)
    """The uids of pods with a refusal for want of permission, which another node may well have."""
    journal_fault: str | None = None
    """The journal was found damaged, or cannot be written. Nothing is changed unjournalled."""

    def refuse(
        self, pod_uid: str, knob: Knob, target: str, cause: str, code: int | None = 0
    ) -> None:
        """Add a refusal, unless an earlier attempt has. `code` is its errno, if it has one."""
        if code in (errno.EPERM, errno.EACCES, errno.EROFS):
            self.denied.add(pod_uid)
        if (refusal := Refusal(pod_uid, knob, target, cause)) not in self.refusals:
            self.refusals.append(refusal)
