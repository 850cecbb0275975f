"""A thread's priority and affinity: whose they are, and the way from one value to another."""

from collections.abc import Collection
from typing import NamedTuple

from dbsched_agent.actuators.kernel import Kernel
from dbsched_agent.actuators.records import ANY_CPU, ThreadRecord, Value
from dbsched_agent.actuators.report import Knob
from dbsched_agent.linux import cgroupfs
from dbsched_control.plan import ATTRIBUTES, PriorityLevel

OTHER, BATCH, IDLE = 0, 3, 5
POLICIES = {"other": OTHER, "fifo": 1, "rr": 2, "batch": BATCH, "idle": IDLE}
IDLE_NICE = 17
"""SCHED_IDLE ignores nice. An unusual one tells a demotion of ours from `chrt --idle`."""


class Finding(NamedTuple):
    value: Value
    baseline: Value
    """What it would be without us."""
    overwritten: bool = False
    """Someone has changed it since we did."""


def find_priority(found: Value, record: ThreadRecord | None, own_nices: Collection[int]) -> Finding:
    """Policy and nice go back apart, each only if it still holds our write."""
    if record is None:
        return Finding(found, found)
    baseline = tuple(
        record.baseline[part] if any(each[part] == value for each in record.written) else value
        for part, value in enumerate(found)
    )
    halfway = len(record.written) > 1 and baseline == record.baseline
    reniced_itself = found[1] in own_nices and any(each[0] == found[0] for each in record.written)
    return Finding(found, baseline, not (found in record.written or halfway or reniced_itself))


def find_affinity(found: Value, cpuset: str, record: ThreadRecord | None) -> Finding:
    """A change of cpuset cuts a thread's affinity down to it or, before Linux 6.2, wipes it."""
    allowed = cgroupfs.parse_cpus(cpuset)
    theirs = ANY_CPU if found == allowed else found
    if record is None:
        return Finding(theirs, theirs)
    ours = [each for each in record.written if each != record.baseline]
    wiped = cpuset != record.cpuset and found == allowed
    if wiped or any(found == within(each, allowed) for each in ours):
        return Finding(found, settable(record.baseline, allowed))
    return Finding(theirs, theirs, theirs not in record.written)


def movable(baseline: Value) -> bool:
    """A thread that someone has made real-time, batch, idle or urgent is theirs."""
    return baseline[0] == OTHER and baseline[1] >= 0


def at_level(level: PriorityLevel, baseline: Value) -> Value:
    policy, nice, _ = ATTRIBUTES[level]
    if policy == "idle":
        return IDLE, IDLE_NICE
    return POLICIES[policy], min(baseline[1] + nice, 19)


def reniced_heirs(record: ThreadRecord, own_nices: Collection[int]) -> list[ThreadRecord]:
    """What an heir looks like once its database has reniced it: only the policy is still ours.

    A nice that a demotion could give stands for that demotion instead.
    """
    return [
        record._replace(baseline=(OTHER, nice), written=((OTHER, nice), (BATCH, nice)))
        for nice in own_nices
        if nice < ATTRIBUTES[PriorityLevel.NICE_5].nice
    ]


def confined(cpus: Value, baseline: Value, cpuset: str) -> Value:
    """Never beyond where it could run before, and never nowhere."""
    allowed = baseline or cgroupfs.parse_cpus(cpuset)
    goal = within(allowed, cpus)
    return goal if goal and goal != allowed else baseline


def between(old: Value, new: Value) -> Value:
    """Policy and nice take a call each. A child born between the two must look like ours."""
    nice_first = new[0] == IDLE or (old[0], new[0]) == (BATCH, OTHER)
    return (old[0], new[1]) if nice_first else (new[0], old[1])


def read(kernel: Kernel, tid: int, knob: Knob) -> Value:
    return kernel.priority(tid) if knob is Knob.PRIORITY else kernel.affinity(tid)


def move(kernel: Kernel, tid: int, knob: Knob, old: Value, new: Value) -> None:
    if knob is Knob.AFFINITY:
        kernel.set_affinity(tid, new)
        return
    for step in (between(old, new), new):
        if step[0] != old[0]:
            kernel.set_policy(tid, step[0])
        if step[1] != old[1]:
            kernel.set_nice(tid, step[1])
        old = step


def spell(knob: Knob, value: Value) -> str:
    if knob is Knob.AFFINITY:
        return cgroupfs.spell_cpus(value) or "any"
    name = next((name for name, policy in POLICIES.items() if policy == value[0]), value[0])
    return f"{name} {value[1]}"


def within(cpus: Value, allowed: Value) -> Value:
    return tuple(cpu for cpu in cpus if cpu in allowed)


def settable(cpus: Value, allowed: Value) -> Value:
    """The kernel refuses an affinity that lies wholly outside the cpuset."""
    return cpus if within(cpus, allowed) else ANY_CPU
