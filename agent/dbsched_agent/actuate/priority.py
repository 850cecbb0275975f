"""A thread's priority, as (policy, nice), and the way from one to another."""

from dbsched_agent.actuate.kernel import Kernel
from dbsched_agent.actuate.records import ThreadRecord, Value
from dbsched_agent.actuate.report import Knob
from dbsched_agent.node import cgroupfs
from dbsched_control.plan import LADDER, Rung

OTHER, BATCH, IDLE = 0, 3, 5
POLICIES = {"other": OTHER, "fifo": 1, "rr": 2, "batch": BATCH, "idle": IDLE}
IDLE_NICE = 17
"""SCHED_IDLE ignores nice. An unusual one tells a demotion of ours from `chrt --idle`."""


def movable(baseline: Value) -> bool:
    """A thread that someone has made real-time, batch, idle or urgent is theirs."""
    return baseline[0] == OTHER and baseline[1] >= 0


def at_rung(rung: Rung, baseline: Value) -> Value:
    policy, nice, _ = LADDER[rung]
    if policy == "idle":
        return IDLE, IDLE_NICE
    return POLICIES[policy], min(baseline[1] + nice, 19)


def between(old: Value, new: Value) -> Value:
    """Policy and nice take a call each. A child born between the two must look like ours."""
    nice_first = new[0] == IDLE or (old[0], new[0]) == (BATCH, OTHER)
    return (old[0], new[1]) if nice_first else (new[0], old[1])


def without_us(found: Value, record: ThreadRecord) -> Value:
    """Policy and nice go back apart, each only if it still holds our write."""
    return tuple(
        record.baseline[part] if any(each[part] == value for each in record.written) else value
        for part, value in enumerate(found)
    )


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
