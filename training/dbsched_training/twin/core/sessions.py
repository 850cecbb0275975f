"""The database: sessions take operations from a pool's queue and work through them.

An operation is `steps` bursts of CPU with I/O between them. It takes its first lock before the
first burst and its second, always a higher one, before the last; so there are chains but no
deadlocks. It can end only when its workers have, and while no one else holds the pod's latch.
"""

import math

from dbsched_training.twin.core.gauges import record
from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.tasks import chance, fork, wake
from dbsched_training.twin.core.timers import set_timer, stream_timer, task_timer
from dbsched_training.twin.core.world import (
    ABSENT,
    IDLE,
    NONE,
    ON_IO,
    ON_LOCK,
    ON_LWLOCK,
    ON_WORKERS,
    RUNNABLE,
    World,
)


@inner
def proceed(world: World, index: int) -> int:
    """Move on a task that has no CPU work left, and return its new state."""
    task = world.tasks[index]
    stream, pod = world.streams[task.stream], world.pods[task.pod]
    if task.leader != NONE:
        leader = world.tasks[task.leader]
        leader.workers_left -= 1
        if not leader.workers_left and leader.state == ON_WORKERS:
            wake(world, task.leader)
        return ABSENT
    if task.bursting:
        task.bursting = 0
        task.step += 1
        if task.step < stream.steps and stream.io_s:
            io_s = stream.io_s * 2 * chance(world)
            task.io_s += io_s
            set_timer(world, task_timer(world, index), world.node[0].now_s + io_s)
            return ON_IO
    if task.operation != NONE and task.step == stream.steps:
        if task.workers_left:
            return ON_WORKERS
        if stream.latch_share and pod.latch != NONE:
            task.link, pod.latched = pod.latched, index
            return ON_LWLOCK
        _finish(world, index)
    if task.operation == NONE and not _take(world, index):
        return IDLE
    return _begin_burst(world, index)


@inner
def arrive(world: World, index: int) -> None:
    """An operation has come to a stream that has a free session."""
    stream = world.streams[index]
    session, stream.idle = stream.idle, world.tasks[stream.idle].link
    wake(world, session)


@inner
def _take(world: World, index: int) -> bool:
    """Take the stream's oldest waiting operation, or else join its free sessions."""
    task, now_s = world.tasks[index], world.node[0].now_s
    stream = world.streams[task.stream]
    found = bool(world.operations[stream.next].arrival_s <= now_s)
    if found:
        task.operation, task.step, task.begun_s, task.statement_ran_s = stream.next, 0, now_s, 0.0
        stream.next += 1
    else:
        if stream.idle == NONE:
            stream.idle = index
        else:
            world.tasks[stream.last_idle].link = index
        stream.last_idle, task.link = index, NONE
    due_s = math.inf if stream.idle == NONE else max(world.operations[stream.next].arrival_s, now_s)
    set_timer(world, stream_timer(world, task.stream), due_s)
    return found


@inner
def _begin_burst(world: World, index: int) -> int:
    task = world.tasks[index]
    stream, operation = world.streams[task.stream], world.operations[task.operation]
    for _ in range(task.locks_held, 2 if task.step == stream.steps - 1 else 1):
        lock = operation.second_lock if task.locks_held else operation.lock
        if lock == NONE:
            break
        if world.holders[lock] != NONE:
            task.awaited = lock
            return ON_LOCK
        world.holders[lock] = index
        task.locks_held += 1
    part_s = operation.cpu_s / (1 + stream.workers)
    task.left_s, task.bursting = part_s / stream.steps, 1
    if not task.step:
        task.workers_left = stream.workers
        for worker in range(index + 1, index + 1 + stream.workers):
            fork(world, worker)
            world.tasks[worker].left_s = part_s
            wake(world, worker)
    return RUNNABLE


@inner
def _finish(world: World, index: int) -> None:
    task, now_s = world.tasks[index], world.node[0].now_s
    stream, operation = world.streams[task.stream], world.operations[task.operation]
    sent_s = task.begun_s if stream.back_to_back else operation.arrival_s
    world.latency_s[task.operation] = now_s - sent_s
    stream.finished += 1
    record(world, index)
    while task.locks_held:
        task.locks_held -= 1
        _hand_over(world, task.pod, operation.second_lock if task.locks_held else operation.lock)
    task.operation = NONE
    task.served += 1
    if task.served == stream.session_operations:
        fork(world, index)


@inner
def _hand_over(world: World, pod: int, lock: int) -> None:
    """Give a lock to whoever has waited longest for it."""
    winner = NONE
    for index in range(world.pods[pod].first, world.pods[pod].end):
        task = world.tasks[index]
        if task.awaited == lock and (winner == NONE or task.since_s < world.tasks[winner].since_s):
            winner = index
    world.holders[lock] = winner
    if winner != NONE:
        world.tasks[winner].awaited = NONE
        world.tasks[winner].locks_held += 1
        wake(world, winner)
