"""What can be set on a thread. Each knob is a `ThreadKnob`, listed in `THREAD_KNOBS`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from dbsched_agent.actuators.records import ContainerRecord, ThreadRecord
from dbsched_agent.actuators.report import Knob
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.kernel import ANY_CPU, Kernel, Value
from dbsched_control.plan import (
    ATTRIBUTES,
    LONG_SLICE_S,
    SHORT_SLICE_S,
    PriorityLevel,
    ThreadSetting,
)

OTHER, BATCH, IDLE = 0, 3, 5
POLICIES = {"other": OTHER, "fifo": 1, "rr": 2, "batch": BATCH, "idle": IDLE}
IDLE_NICE = 17
"""SCHED_IDLE ignores nice. An unusual one tells a demotion of ours from `chrt --idle`."""
LOWEST_NICE = 19
IDLE_AS_NICE = 26
"""The nice that would weigh what SCHED_IDLE does, if the scale went on."""
SHORT_SLICE, LONG_SLICE = ((round(each * 1e9) + 17,) for each in (SHORT_SLICE_S, LONG_SLICE_S))
"""Uneven, for the same reason as `IDLE_NICE`."""

Nices = Collection[int]
"""Those that the database gives its own threads."""


class Observation(NamedTuple):
    value: Value
    baseline: Value
    """What it would be without us."""
    overwritten: bool = False
    """Someone has changed it since we did."""
    cpuset: str = ""


class ThreadKnob(ABC):
    @abstractmethod
    def read(self, kernel: Kernel, tid: int) -> Value: ...

    @abstractmethod
    def write(self, kernel: Kernel, tid: int, old: Value, new: Value) -> None: ...

    @abstractmethod
    def goal(self, setting: ThreadSetting, record: ThreadRecord) -> Value: ...

    @abstractmethod
    def observe(
        self, found: Value, ours: ThreadRecord | None, where: ContainerRecord | None, own: Nices
    ) -> Observation:
        """Tell what in a value is our write, and what is someone else's."""

    @abstractmethod
    def format(self, value: Value) -> str:
        """As the audit log has it."""

    def in_words(self, text: str) -> str:
        return text

    @abstractmethod
    def is_asked(self, setting: ThreadSetting | None) -> bool:
        """But for priority, a knob that is neither asked for nor in the journal is not read."""

    def may_change(self, baseline: Value) -> bool:
        return True

    def inheritable(self, step: ThreadRecord, own: Nices) -> list[tuple[Value, Value]]:
        """Each value that a child could inherit from this step, with the child's baseline."""
        return [(step.written[1], step.baseline)]

    def as_read(self, container: ContainerRecord) -> ContainerRecord:
        """With this knob's marks as `read` would now show them."""
        return container


class Priority(ThreadKnob):
    """A scheduling policy and a nice."""

    def read(self, kernel: Kernel, tid: int) -> Value:
        return kernel.priority(tid)

    def write(self, kernel: Kernel, tid: int, old: Value, new: Value) -> None:
        for step in (_halfway(old, new), new):
            if step[0] != old[0]:
                kernel.set_policy(tid, step[0])
            if step[1] != old[1]:
                kernel.set_nice(tid, step[1])
            old = step

    def goal(self, setting: ThreadSetting, record: ThreadRecord) -> Value:
        if setting.level is PriorityLevel.NORMAL:
            return record.baseline
        (policy, steps, _), own = ATTRIBUTES[setting.level], record.baseline[1]
        # Past the end of the scale a thread goes no lower than its level asks, unless it would
        # otherwise not go down at all.
        no_room = own + steps >= IDLE_AS_NICE or own == LOWEST_NICE
        if policy == "idle" or (policy == "batch" and no_room and setting.may_idle):
            return IDLE, IDLE_NICE
        return POLICIES[policy], min(own + steps, LOWEST_NICE)

    def observe(
        self, found: Value, ours: ThreadRecord | None, where: ContainerRecord | None, own: Nices
    ) -> Observation:
        """Policy and nice are restored separately, each only if it still holds our write."""
        if ours is None:
            return Observation(found, found)
        baseline = tuple(
            ours.baseline[part] if any(each[part] == value for each in ours.written) else value
            for part, value in enumerate(found)
        )
        halfway = len(ours.written) > 1 and baseline == ours.baseline
        reniced_itself = found[1] in own and any(each[0] == found[0] for each in ours.written)
        return Observation(
            found, baseline, not (found in ours.written or halfway or reniced_itself)
        )

    def format(self, value: Value) -> str:
        name = next((name for name, policy in POLICIES.items() if policy == value[0]), value[0])
        return f"{name} {value[1]}"

    def in_words(self, text: str) -> str:
        policy, nice = text.split()
        return "SCHED_IDLE" if policy == "idle" else f"SCHED_{policy.upper()} nice {nice}"

    def is_asked(self, setting: ThreadSetting | None) -> bool:
        return bool(setting and setting.level)

    def may_change(self, baseline: Value) -> bool:
        """A thread that someone has made real-time, batch, idle or urgent is theirs."""
        return baseline[0] == OTHER and baseline[1] >= 0

    def inheritable(self, step: ThreadRecord, own: Nices) -> list[tuple[Value, Value]]:
        (old, new), baseline = step.written, step.baseline
        values = [(each, baseline) for each in (new, _halfway(old, new), _halfway(new, baseline))]
        if new[0] != OTHER:
            # Once its database has reniced a child, only the policy is still ours. A nice that a
            # demotion could give stands for that demotion instead.
            least = ATTRIBUTES[PriorityLevel.NICE_5].nice
            theirs = (nice for nice in own if new[0] == IDLE or nice < least)
            values += [((new[0], nice), (OTHER, nice)) for nice in theirs]
        return values


class Affinity(ThreadKnob):
    """A change of cpuset cuts a thread's affinity down to it or, before Linux 6.2, wipes it."""

    def read(self, kernel: Kernel, tid: int) -> Value:
        return kernel.affinity(tid)

    def write(self, kernel: Kernel, tid: int, old: Value, new: Value) -> None:
        kernel.set_affinity(tid, new)

    def goal(self, setting: ThreadSetting, record: ThreadRecord) -> Value:
        """Never beyond where it could run before, and never nowhere."""
        allowed = record.baseline or cgroupfs.parse_cpus(record.cpuset)
        goal = _within(allowed, setting.cpus or ())
        return goal if goal and goal != allowed else record.baseline

    def observe(
        self, found: Value, ours: ThreadRecord | None, where: ContainerRecord | None, own: Nices
    ) -> Observation:
        cpuset = ours.cpuset if ours else ""
        with suppress(OSError):
            cpuset = cgroupfs.read_setting(where.effective_cpus) if where else cpuset
        allowed = cgroupfs.parse_cpus(cpuset)
        if ours:
            masks = [_within(each, allowed) for each in ours.written if each != ours.baseline]
            if found in masks or (cpuset != ours.cpuset and found == allowed):
                return Observation(found, _settable(ours.baseline, allowed), False, cpuset)
        theirs = ANY_CPU if found == allowed else found
        return Observation(theirs, theirs, ours is not None and theirs not in ours.written, cpuset)

    def format(self, value: Value) -> str:
        return cgroupfs.format_cpus(value) or "any"

    def in_words(self, text: str) -> str:
        return "any CPU" if text == "any" else f"CPUs {text}"

    def is_asked(self, setting: ThreadSetting | None) -> bool:
        return bool(setting and setting.cpus)

    def as_read(self, container: ContainerRecord) -> ContainerRecord:
        allowed = cgroupfs.parse_cpus(cgroupfs.read_setting(container.effective_cpus))
        marks = list(container.marks)
        for index, (knob, value, baseline, _) in enumerate(marks):
            if knob is Knob.AFFINITY:
                value, baseline = _within(value, allowed) or allowed, _settable(baseline, allowed)
                marks[index] = marks[index]._replace(value=value, baseline=baseline)
        return container._replace(marks=tuple(marks))


class Slice(ThreadKnob):
    """EEVDF's time slice, from Linux 6.12."""

    def read(self, kernel: Kernel, tid: int) -> Value:
        return kernel.slice(tid)

    def write(self, kernel: Kernel, tid: int, old: Value, new: Value) -> None:
        # The kernel silently ignores a new slice under SCHED_IDLE.
        if is_idle := kernel.policy(tid) == IDLE:
            kernel.set_policy(tid, OTHER)
        ours = new in (SHORT_SLICE, LONG_SLICE)
        if not ours:
            # With none of its own it follows the kernel's default, as it most likely did before.
            kernel.set_slice(tid, 0)
        if ours or kernel.slice(tid) != new:
            kernel.set_slice(tid, new[0])
        if is_idle:
            kernel.set_policy(tid, IDLE)

    def goal(self, setting: ThreadSetting, record: ThreadRecord) -> Value:
        if setting.long_slice:
            return LONG_SLICE
        return min(SHORT_SLICE, record.baseline) if setting.short_slice else record.baseline

    def observe(
        self, found: Value, ours: ThreadRecord | None, where: ContainerRecord | None, own: Nices
    ) -> Observation:
        if ours and found in ours.written:
            return Observation(found, ours.baseline)
        return Observation(found, found, ours is not None)

    def format(self, value: Value) -> str:
        return str(value[0])

    def in_words(self, text: str) -> str:
        return f"{int(text) / 1e6:.2g} ms"

    def is_asked(self, setting: ThreadSetting | None) -> bool:
        return bool(setting and (setting.short_slice or setting.long_slice))


THREAD_KNOBS: dict[Knob, ThreadKnob] = {
    Knob.PRIORITY: Priority(),
    Knob.AFFINITY: Affinity(),
    Knob.SLICE: Slice(),
}


def in_write_order(setting: ThreadSetting | None) -> Iterable[tuple[Knob, ThreadKnob]]:
    """A slice is harder to change under SCHED_IDLE, so that comes last, and goes first."""
    to_idle = setting and setting.level is PriorityLevel.IDLE
    return reversed(THREAD_KNOBS.items()) if to_idle else THREAD_KNOBS.items()


def _halfway(old: Value, new: Value) -> Value:
    """Policy and nice take a call each. A child born between the two must look like ours."""
    nice_first = new[0] == IDLE or (old[0], new[0]) == (BATCH, OTHER)
    return (old[0], new[1]) if nice_first else (new[0], old[1])


def _within(cpus: Value, allowed: Value) -> Value:
    return tuple(cpu for cpu in cpus if cpu in allowed)


def _settable(cpus: Value, allowed: Value) -> Value:
    """The kernel refuses an affinity that lies wholly outside the cpuset."""
    return cpus if _within(cpus, allowed) else ANY_CPU
