"""Which CPU a task goes to: when it wakes, when a CPU runs dry, and when loads are uneven."""

import math

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.queues import mean_load, queue_of
from dbsched_training.twin.core.tasks import chance
from dbsched_training.twin.core.world import NONE, World

_TOLERATED = 1.17
"""The kernel's `imbalance_pct` between CPUs that share a cache."""
_LOYALTY = 2.0
"""A task wakes where it last ran unless that CPU is this much busier. Fitted to real runs."""


@inner
def choose_cpu(world: World, index: int) -> int:
    """An idle CPU, or else one with only SCHED_IDLE work, or else its own or its waker's."""
    task, cores = world.tasks[index], len(world.cpus)
    at, task.bound_for = task.bound_for, NONE
    if at != NONE and task.affinity >> at & 1:
        return int(at)
    own = task.cpu if task.affinity >> task.cpu & 1 else NONE
    if own != NONE and not world.cpus[own].tasks:
        return int(own)
    yielding = own if own != NONE and not world.cpus[own].urgent else NONE
    at, waker = int(chance(world) * cores), NONE
    for _ in range(cores):
        at = at + 1 if at + 1 < cores else 0
        if task.affinity >> at & 1:
            if not world.cpus[at].tasks:
                return int(at)
            if yielding == NONE and not world.cpus[at].urgent:
                yielding = at
            waker = at
    if yielding != NONE:
        return int(yielding)
    stays = own != NONE and _load(world, own) <= _LOYALTY * _load(world, waker)
    return int(own if stays else waker)


@inner
def find_migrant(world: World, at: int) -> int:
    """A waiting task that should move to this CPU, or from it. Its `bound_for` says where to."""
    node, cpu, cores = world.node[0], world.cpus[at], len(world.cpus)
    if not cpu.tasks:
        for source in range(cores):
            if world.cpus[source].tasks > 1:
                index = _longest_waiting(world, source, at, math.inf)
                if index != NONE:
                    return index
    elif cpu.tasks > 1 and cores > 1 and node.now_s >= cpu.balance_at_s:
        cpu.balance_at_s = node.now_s + node.balance_s
        target = (at + 1 + int(chance(world) * (cores - 1))) % cores
        here, there = _load(world, at), _load(world, target)
        if here > _TOLERATED * there:
            # Each failure doubles what may be moved, so loads that cannot be even take turns.
            most = (here - there) / 2 * (1 << cpu.failed_balances)
            index = _longest_waiting(world, at, target, most)
            cpu.failed_balances = min(cpu.failed_balances + 1, 8) if index == NONE else 0
            return index
    return NONE


@inner
def _load(world: World, at: int) -> float:
    return mean_load(world, queue_of(world, world.node[0].root, at))


@inner
def _longest_waiting(world: World, source: int, target: int, most_load: float) -> int:
    found, oldest_s = NONE, math.inf
    for pod in range(len(world.pods)):
        queue = world.entities[queue_of(world, pod, source)]
        if not queue.children:
            continue
        above, scale = world.entities[queue.parent], queue.weight / queue.load
        if above.parent != NONE:
            scale *= above.weight / above.load
        index = queue.child
        while index != NONE:
            task = world.tasks[index]
            free = index != world.cpus[source].current and task.affinity >> target & 1
            if free and task.weight * scale <= most_load and task.placed_s < oldest_s:
                found, oldest_s = index, task.placed_s
            index = world.entities[index].sibling
    if found != NONE:
        world.tasks[found].bound_for = target
    return found
