"""A thread's way from one setting to another, worked out once for a change that recurs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dbsched_agent.actuators.records import ThreadRecord
from dbsched_agent.actuators.report import Knob
from dbsched_agent.actuators.thread_knobs import IDLE, LONG_SLICE, OTHER, SHORT_SLICE, THREAD_KNOBS
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.kernel import Kernel, Value


class Move(NamedTuple):
    read: Callable[[Kernel, int], Value]
    expected: Value
    write: Callable[[Kernel, int, Value, Value], None]
    old: Value
    new: Value
    after: tuple[ThreadRecord, ...]


def as_read(record: ThreadRecord) -> Value:
    """An affinity for any CPU reads as the whole of its cpuset."""
    return record.written[0] or cgroupfs.parse_cpus(record.cpuset)


def moves_for(steps: Sequence[tuple[ThreadRecord, Value]]) -> list[Move]:
    """From each record and its new value. Most statements change a priority and a slice together,
    which one system call can do."""
    moves = {}
    for record, new in steps:
        knob, after = THREAD_KNOBS[record.knob], (record._replace(written=(new,)),)
        moves[record.knob] = Move(
            knob.read, as_read(record), knob.write, record.written[0], new, after
        )
    priority, sliced = moves.get(Knob.PRIORITY), moves.get(Knob.SLICE)
    if priority and sliced and sliced.new in (SHORT_SLICE, LONG_SLICE):
        old, new = priority.old + sliced.old, priority.new + sliced.new
        moves[Knob.PRIORITY] = Move(
            _read_both, old, _write_both, old, new, priority.after + sliced.after
        )
        del moves[Knob.SLICE]
    return list(moves.values())


def _read_both(kernel: Kernel, tid: int) -> Value:
    return kernel.attributes(tid)


def _write_both(kernel: Kernel, tid: int, _: Value, new: Value) -> None:
    policy, nice, slice_ns = new
    kernel.set_attributes(tid, OTHER if policy == IDLE else policy, nice, slice_ns)
    if policy == IDLE:
        kernel.set_policy(tid, IDLE)
