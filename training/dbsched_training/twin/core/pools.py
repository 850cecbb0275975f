"""Pools: sessions that serve the operations of one or more streams, first come first served.

A stream has a number of client connections. An operation joins its pool's queue once it has
arrived and one of them is free, which is how a client with no pause sends its next.
"""

import math

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.tasks import wake
from dbsched_training.twin.core.timers import pool_timer, set_timer
from dbsched_training.twin.core.world import NONE, World


@inner
def arrive(world: World, at: int) -> None:
    """An operation has come to a pool that has a free session."""
    pool = world.pools[at]
    session, pool.idle = pool.idle, world.tasks[pool.idle].link
    wake(world, session)


@inner
def take(world: World, index: int) -> bool:
    """Take the operation that has waited longest, or else join the pool's free sessions."""
    task, now_s = world.tasks[index], world.node[0].now_s
    at = world.streams[task.stream].pool
    pool = world.pools[at]
    first, ready_s = _first_in_line(world, at)
    found = bool(ready_s <= now_s)
    if found:
        stream = world.streams[first]
        task.stream, task.operation, task.step = first, stream.next, 0
        task.sent_s = ready_s if stream.back_to_back else world.operations[stream.next].arrival_s
        world.free_s[stream.first_client + stream.client] = math.inf
        stream.client = stream.client + 1 if stream.client + 1 < stream.clients else 0
        stream.next += 1
        ready_s = math.inf if pool.idle == NONE else _first_in_line(world, at)[1]
    else:
        if pool.idle == NONE:
            pool.idle = index
        else:
            world.tasks[pool.last_idle].link = index
        pool.last_idle, task.link = index, NONE
    set_timer(world, pool_timer(world, at), max(ready_s, now_s))
    return found


@inner
def answer(world: World, index: int) -> None:
    """A session has finished its operation, which frees a client's connection."""
    task, now_s = world.tasks[index], world.node[0].now_s
    stream = world.streams[task.stream]
    world.latency_s[task.operation] = now_s - task.sent_s
    world.free_s[stream.first_client + stream.finished % stream.clients] = now_s
    stream.finished += 1


@inner
def _first_in_line(world: World, at: int) -> tuple[int, float]:
    """The stream whose next operation joins the queue first, and when."""
    first, first_s, index = NONE, math.inf, world.pools[at].stream
    while index != NONE:
        stream = world.streams[index]
        free_s = world.free_s[stream.first_client + stream.client]
        ready_s = max(world.operations[stream.next].arrival_s, free_s)
        if ready_s < first_s:
            first, first_s = index, ready_s
        index = stream.sibling
    return first, first_s
