"""The database: sessions take operations from a pool's queue and work through them.

An operation is `steps` bursts of CPU with I/O between them. It takes its first lock before the
first burst and its second, always a higher one, before the last; so there are chains but no
deadlocks. It can end only when its workers have, and while no one else holds the pod's latch.
"""

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.pools import answer, take
from dbsched_training.twin.core.statements import (
    begin_statement,
    counts_apart,
    end_statement,
    note_wait_for,
)
from dbsched_training.twin.core.tasks import chance, fork, set_state, wake
from dbsched_training.twin.core.timers import set_timer, task_timer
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
        leader.workers_ran_s += counts_apart(world, task.leader) * task.ran_s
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
    if task.operation == NONE:
        if not take(world, index):
            return IDLE
        begin_statement(world, index)
    return _begin_burst(world, index)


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
            note_wait_for(world, world.holders[lock])
            return ON_LOCK
        world.holders[lock] = index
        task.locks_held += 1
    part_s = operation.cpu_s / (1 + stream.workers)
    task.left_s, task.bursting = part_s / stream.steps, 1
    if not task.step:
        task.workers_left = stream.workers
        for at in range(index + 1, index + 1 + stream.workers):
            fork(world, at)
            worker = world.tasks[at]
            worker.stream, worker.left_s, worker.statement_ran_s = task.stream, part_s, 0.0
            wake(world, at)
    return RUNNABLE


@inner
def _finish(world: World, index: int) -> None:
    task = world.tasks[index]
    stream, operation = world.streams[task.stream], world.operations[task.operation]
    set_state(world, index, task.state)  # Charge this stream, since the next may be another.
    answer(world, index)
    while task.locks_held:
        task.locks_held -= 1
        _hand_over(world, task.pod, operation.second_lock if task.locks_held else operation.lock)
    end_statement(world, index)
    task.served += 1
    if 0 < stream.session_operations <= task.served:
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
        note_wait_for(world, winner)
        wake(world, winner)
