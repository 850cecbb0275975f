"""Readings, written into arrays that the caller provides."""

import math
from typing import Any

from dbsched_control.snapshot import BRIEF_LWLOCK_S, Activity, DemotionLimit, Visibility
from dbsched_training.twin.core.classes import demotion_limit, seen_rank
from dbsched_training.twin.core.gauges import RANKS, read_gauge
from dbsched_training.twin.core.histograms import read_histograms
from dbsched_training.twin.core.jit import entry, inner
from dbsched_training.twin.core.statements import charge_slow
from dbsched_training.twin.core.tasks import clear_counters, set_state
from dbsched_training.twin.core.world import (
    ABSENT,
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
OWN_USAGE, OWN_WAIT, WORKER_USAGE = range(6, 9)
POD_USAGE, POD_THROTTLED, POD_BRIEF = range(3)

_IO_BYTES_PER_S = 200e6
_MAIN_MEMORY_SHARE = 0.01
_SPLIT_FOR_S = 30.0
"""After its last slow statement, a session has a split for this long."""


@entry
def read_kernel(world: World, ints: Any, floats: Any, pods: Any, latencies: Any) -> int:
    """Read what is counted between ticks. Returns the number of tasks in managed pods."""
    node, row = world.node[0], 0
    elapsed_s, node.read_at_s = node.now_s - node.read_at_s, node.now_s
    for at in range(len(world.pods)):
        pod, group, main_row = world.pods[at], world.groups[at], row
        pods[at, POD_USAGE] = group.ran_s / elapsed_s
        pods[at, POD_THROTTLED] = group.throttled_periods / max(group.periods, 1)
        pods[at, POD_BRIEF], pod.brief = pod.brief / elapsed_s, 0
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
                _read_split(world, index, floats, row, elapsed_s)
                task.row, row = row, row + 1
            clear_counters(world, index)
    for at in range(len(world.gauges)):
        if world.pods[at // RANKS].sensed:
            read_histograms(world, at, latencies[at])
        else:
            read_gauge(world, at, latencies[at])
    return row


@entry
def read_engines(world: World, ints: Any, floats: Any, blocks: Any) -> int:
    """Ask each database about the tasks of the last tick. Returns the number of lock waits."""
    waits = 0
    for index in range(len(world.tasks)):
        task = world.tasks[index]
        pod, row = world.pods[task.pod], task.row
        if row == NONE:
            continue
        ints[RANK, row], ints[DEMOTION_LIMIT, row] = pod.rank, DemotionLimit.FIXED.value
        ints[ACTIVITY, row], ints[LEADER, row] = Activity.UNKNOWN.value, NONE
        floats[STATEMENT, row] = math.nan
        if pod.sight == Visibility.BLIND.value or task.is_main or _row(world, index) == NONE:
            continue
        session = index if task.leader == NONE else task.leader
        ints[RANK, row], ints[DEMOTION_LIMIT, row] = (
            seen_rank(world, session),
            demotion_limit(world, session),
        )
        if task.leader != NONE:
            ints[LEADER, row] = _row(world, task.leader)
        if pod.sight == Visibility.LOCKS.value:
            ints[ACTIVITY, row] = _activity(world, index)
            running = task.state != IDLE
            floats[STATEMENT, row] = (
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
def _read_split(world: World, index: int, floats: Any, row: int, elapsed_s: float) -> None:
    task = world.tasks[index]
    if task.slow:
        charge_slow(world, index)
    if world.node[0].now_s - task.was_slow_s > _SPLIT_FOR_S:
        floats[OWN_USAGE, row] = math.nan
        return
    own_s = max(task.ran_s - task.slow_ran_s, 0.0)
    floats[OWN_USAGE, row] = own_s / elapsed_s
    floats[OWN_WAIT, row] = max(task.runnable_s - task.slow_runnable_s - own_s, 0.0) / elapsed_s
    floats[WORKER_USAGE, row] = task.workers_ran_s / elapsed_s


@inner
def _row(world: World, index: int) -> int:
    """NONE if the process of the last tick has gone, or this one had not begun."""
    task = world.tasks[index]
    return int(
        task.row if task.generation == task.row_generation and task.state != ABSENT else NONE
    )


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
