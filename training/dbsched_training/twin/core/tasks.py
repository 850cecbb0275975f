"""The life of a process."""

import math

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import ANY_CPU, NORMAL_WEIGHT, RUNNABLE, SCHED_OTHER, World


@inner
def chance(world: World) -> float:
    """A number in [0, 1) for the machine's own accidents. Arrivals and costs never draw on it."""
    node = world.node[0]
    node.random = node.random * 6364136223846793005 + 1442695040888963407
    return float((node.random >> 33) & 0x3FFFFFFF) / 0x40000000


@inner
def wake(world: World, index: int) -> None:
    """The event loop takes it from here, before the clock moves on."""
    node = world.node[0]
    world.tasks[index].link, node.woken = node.woken, index


@inner
def fork(world: World, index: int) -> None:
    """Put a new child of the pod's main process in this place. No setting carries over to it."""
    task = world.tasks[index]
    task.generation += 1
    task.weight, task.policy, task.affinity = NORMAL_WEIGHT, SCHED_OTHER, ANY_CPU
    task.short_slice = task.served = 0
    task.was_slow_s = -math.inf
    clear_counters(world, index)


@inner
def clear_counters(world: World, index: int) -> None:
    task = world.tasks[index]
    task.turns = 0
    task.ran_s = task.runnable_s = task.io_s = task.ran_before_s = task.runnable_before_s = 0.0
    task.slow_ran_s = task.slow_runnable_s = task.workers_ran_s = 0.0


@inner
def set_state(world: World, index: int, state: int) -> None:
    task, now_s = world.tasks[index], world.node[0].now_s
    if task.state == RUNNABLE:
        task.runnable_s += now_s - task.since_s
        world.streams[task.stream].runnable_s += now_s - task.since_s
    task.state, task.since_s = state, now_s
