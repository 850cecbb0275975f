"""Readings, written into arrays that the caller provides."""

import math
from typing import Any

from dbsched_control.snapshot import BRIEF_LWLOCK_S, Activity, DemotionLimit, Visibility
from dbsched_training.twin.core.gauges import is_classed, read_gauge, seen_rank
from dbsched_training.twin.core.jit import entry, inner
from dbsched_training.twin.core.tasks import set_state
from dbsched_training.twin.core.world import (
    ABSENT,
    BY_IDENTITY,
    IDLE,
    NONE,
    ON_IO,
    ON_LOCK,
    ON_LWLOCK,
    RUNNABLE,
    TID_STRIDE,
    World,
)

# The rows of the two arrays of task columns, and the columns of the array of pod figures.
TID, CONTAINER, PARENT, RANK, DEMOTION_LIMIT, ACTIVITY, LEADER = range(7)
USAGE, WAIT, WAKEUPS, MEMORY, IO, STATEMENT = range(6)
POD_USAGE, POD_THROTTLED = range(2)

_IO_BYTES_PER_S = 200e6
_MAIN_MEMORY_SHARE = 0.01


@entry
def read_kernel(world: World, ints: Any, floats: Any, pods: Any, latencies: Any) -> int:
    """Read what is counted between ticks. Returns the number of tasks in managed pods."""
    node, row = world.node[0], 0
    elapsed_s, node.read_at_s = node.now_s - node.read_at_s, node.now_s
    for at in range(len(world.pods)):
        pod, group, main_row = world.pods[at], world.groups[at], row
        pods[at, POD_USAGE] = group.ran_s / elapsed_s
        pods[at, POD_THROTTLED] = group.throttled_periods / max(group.periods, 1)
        group.ran_s, group.periods, group.throttled_periods = 0.0, 0, 0
        for index in range(pod.first, pod.end):
            task = world.tasks[index]
            if task.state == RUNNABLE:
                set_state(world, index, task.state)
            task.row, task.row_generation = NONE, task.generation
            if pod.managed and task.state != ABSENT:
                ints[TID, row] = index * TID_STRIDE + task.generation
                ints[CONTAINER, row] = task.container
                ints[PARENT, row] = NONE if task.is_main else main_row
                floats[USAGE, row] = task.ran_s / elapsed_s
                floats[WAIT, row] = max(task.runnable_s - task.ran_s, 0.0) / elapsed_s
                floats[WAKEUPS, row] = task.turns / elapsed_s
                floats[IO, row] = task.io_s * _IO_BYTES_PER_S / elapsed_s
                memory_share = world.streams[task.stream].memory_share
                floats[MEMORY, row] = _MAIN_MEMORY_SHARE if task.is_main else memory_share
                task.row, row = row, row + 1
            task.ran_s, task.runnable_s, task.io_s, task.turns = 0.0, 0.0, 0.0, 0
    for at in range(len(world.gauges)):
        read_gauge(world, at, latencies[at])
    return row


@entry
def read_engines(world: World, ints: Any, statement_s: Any, blocks: Any) -> int:
    """Ask each database about the tasks of the last tick. Returns the number of lock waits."""
    waits = 0
    for index in range(len(world.tasks)):
        task = world.tasks[index]
        pod, row = world.pods[task.pod], task.row
        if row == NONE:
            continue
        ints[RANK, row], ints[DEMOTION_LIMIT, row] = pod.rank, DemotionLimit.FIXED.value
        ints[ACTIVITY, row], ints[LEADER, row] = Activity.UNKNOWN.value, NONE
        statement_s[row] = math.nan
        if pod.sight == Visibility.BLIND.value or task.is_main or _row(world, index) == NONE:
            continue
        session = index if task.leader == NONE else task.leader
        ints[RANK, row], ints[DEMOTION_LIMIT, row] = (
            seen_rank(world, session),
            _demotion_limit(world, session),
        )
        if task.leader != NONE:
            ints[LEADER, row] = _row(world, task.leader)
        if pod.sight == Visibility.LOCKS.value:
            ints[ACTIVITY, row] = _activity(world, index)
            running = task.state != IDLE
            statement_s[row] = (
                world.node[0].now_s - world.tasks[session].begun_s if running else 0.0
            )
            holder = _row(world, world.holders[task.awaited]) if task.state == ON_LOCK else NONE
            if holder != NONE:
                blocks[waits, 0], blocks[waits, 1] = row, holder
                waits += 1
    return waits


@entry
def judge(world: World, late: Any, excess: Any) -> None:
    """Add up, by class, the operations whose SLO has run out since last time, and twice it."""
    now_s = world.node[0].now_s
    for stream in world.streams:
        while world.operations[stream.judged].arrival_s + stream.slo_s <= now_s:
            late[stream.rank] += stream.score * (world.latency_s[stream.judged] > stream.slo_s)
            stream.judged += 1
        while world.operations[stream.measured].arrival_s + 2 * stream.slo_s <= now_s:
            over = min(max(world.latency_s[stream.measured] / stream.slo_s - 1, 0.0), 1.0)
            excess[stream.rank] += stream.score * over * over
            stream.measured += 1


@inner
def _row(world: World, index: int) -> int:
    """NONE if the process of the last tick has gone, or this one had not begun."""
    task = world.tasks[index]
    return int(
        task.row if task.generation == task.row_generation and task.state != ABSENT else NONE
    )


@inner
def _demotion_limit(world: World, index: int) -> int:
    task = world.tasks[index]
    stream = world.streams[task.stream]
    if not is_classed(world, index):
        return DemotionLimit.FIXED.value
    has_written = stream.writes or (
        task.locks_held and world.pods[task.pod].sight == Visibility.LOCKS.value
    )
    if has_written or stream.classed_by != BY_IDENTITY:
        return DemotionLimit.WRITER.value
    return DemotionLimit.READER.value


@inner
def has_waited_on_latch(world: World, index: int) -> bool:
    task = world.tasks[index]
    session = world.tasks[index if task.leader == NONE else task.leader]
    return bool(task.state == ON_LWLOCK and world.node[0].now_s - session.begun_s >= BRIEF_LWLOCK_S)


@inner
def _activity(world: World, index: int) -> int:
    task = world.tasks[index]
    if has_waited_on_latch(world, index):
        holder = world.tasks[world.pods[task.pod].latch]
        on_log = world.streams[holder.stream].writes
        return Activity.LOG_WAIT.value if on_log else Activity.LWLOCK_WAIT.value
    if task.state == ON_LOCK:
        return Activity.LOCK_WAIT.value
    if task.state == ON_IO:
        return Activity.IO_WAIT.value
    return Activity.IDLE.value if task.state == IDLE else Activity.ACTIVE.value
