"""Run queues as Linux has them since 6.6: EEVDF, with a queue for each cgroup on each CPU.

A queue's clock is the weighted mean of its entities' virtual times. An entity that is behind the
clock is owed CPU time, its lag, and is eligible. The eligible entity whose slice would end first
in virtual time runs. A cgroup's slice is the shortest of its queued children's, as since 6.12.
"""

import math

from dbsched_control.plan import SHORT_SLICE_S
from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import INSTANT_S, NONE, World

_MEAN_OVER_S = 0.046
"""The time constant of the kernel's load averages, whose half-life is 32 ms."""
_LEAST_WEIGHT = 0.002


@inner
def queue_of(world: World, group: int, cpu: int) -> int:
    return len(world.tasks) + group * len(world.cpus) + cpu


@inner
def full_slice_s(world: World, index: int) -> float:
    return SHORT_SLICE_S if world.entities[index].short else float(world.node[0].slice_s)


@inner
def update(world: World, index: int, runnable: bool, weight: float, short: int) -> None:
    """Queue, reweigh or remove an entity, and then the cgroups above it."""
    while world.entities[index].parent != NONE:
        entity = world.entities[index]
        queue = world.entities[entity.parent]
        before = entity.weight if entity.queued else 0.0
        more_short = int(runnable and short > 0) - int(entity.queued and entity.short > 0)
        entity.short, short = short, queue.short + more_short
        if runnable and entity.queued:
            lag_s = (queue.clock_s - entity.virtual_s) * entity.weight
            entity.weight, entity.virtual_s = weight, queue.clock_s - lag_s / weight
        elif runnable:
            entity.weight = weight
            _join(world, index)
        elif entity.queued:
            _leave(world, index)
        index = entity.parent
        weight = _add_load(world, index, (weight if runnable else 0.0) - before)
        runnable = queue.children > 0
    world.entities[index].short = short


@inner
def charge(world: World, index: int, ran_s: float) -> bool:
    """Account for a task's time on a CPU. Returns whether a slice ended while another waits."""
    contested = False
    while world.entities[index].parent != NONE:
        entity = world.entities[index]
        queue = world.entities[entity.parent]
        entity.virtual_s += ran_s / entity.weight
        queue.clock_s += ran_s / queue.load
        entity.slice_s -= ran_s
        if entity.slice_s <= INSTANT_S:
            entity.slice_s, queue.protected = full_slice_s(world, index), NONE
            contested |= queue.children > 1
        index = entity.parent
    return contested


@inner
def best(world: World, index: int) -> int:
    """The child of a queue that should run: the last one picked, while its slice and lag last."""
    queue = world.entities[index]
    if queue.children == 1:
        return int(queue.child)
    child, winner, earliest_s = queue.child, queue.child, math.inf
    while child != NONE:
        entity = world.entities[child]
        if (queue.clock_s - entity.virtual_s) * entity.weight > -INSTANT_S:
            if child == queue.protected:
                return int(child)
            deadline_s = entity.virtual_s + entity.slice_s / entity.weight
            if deadline_s < earliest_s:
                winner, earliest_s = child, deadline_s
        child = entity.sibling
    return int(winner)


@inner
def mean_load(world: World, index: int) -> float:
    """A queue's load, averaged over the recent past."""
    queue = world.entities[index]
    forgotten = _forgotten(world.node[0].now_s - queue.mean_at_s)
    return float(queue.load_mean + (queue.load - queue.load_mean) * forgotten)


@inner
def _join(world: World, index: int) -> None:
    node, entity = world.node[0], world.entities[index]
    queue = world.entities[entity.parent]
    lag_s = entity.lag_s if queue.children else 0.0
    if lag_s < 0:  # A sleeper works off its debt as if it had stayed in the queue.
        repaid_s = (node.now_s - entity.left_at_s) * entity.weight / (queue.load + entity.weight)
        lag_s = min(lag_s + repaid_s, 0.0)
    queue.clock_s = queue.clock_s - lag_s / queue.load if queue.children else 0.0
    entity.virtual_s = queue.clock_s - lag_s / entity.weight
    entity.slice_s, entity.queued = full_slice_s(world, index), 1
    entity.sibling, queue.child = queue.child, index
    queue.children += 1


@inner
def _leave(world: World, index: int) -> None:
    node, entity = world.node[0], world.entities[index]
    queue = world.entities[entity.parent]
    lag_s = (queue.clock_s - entity.virtual_s) * entity.weight
    queue.children -= 1
    if queue.children:
        queue.clock_s += lag_s / (queue.load - entity.weight)
    most_s = max(2 * node.slice_s, node.tick_s)
    entity.lag_s, entity.left_at_s, entity.queued = min(max(lag_s, -most_s), most_s), node.now_s, 0
    if queue.protected == index:
        queue.protected = NONE
    if queue.child == index:
        queue.child = entity.sibling
    else:
        before = queue.child
        while world.entities[before].sibling != index:
            before = world.entities[before].sibling
        world.entities[before].sibling = entity.sibling


@inner
def _add_load(world: World, index: int, change: float) -> float:
    """Returns the queue's own weight: its cgroup's is divided between the CPUs, by their loads."""
    node, queue = world.node[0], world.entities[index]
    queue.load_mean, queue.mean_at_s = mean_load(world, index), node.now_s
    queue.load = queue.load + change if queue.children else 0.0
    if queue.parent == NONE:
        return 0.0
    group = world.groups[queue.group]
    forgotten = _forgotten(node.now_s - group.mean_at_s)
    group.load_mean += (group.load - group.load_mean) * forgotten
    group.tasks_mean += (group.tasks - group.tasks_mean) * forgotten
    group.load, group.mean_at_s = group.load + change, node.now_s
    here = max(queue.load, queue.load_mean, _LEAST_WEIGHT)
    weight = group.weight * here / (here + max(group.load_mean - queue.load_mean, 0.0))
    if node.concurrent_shares:
        weight *= min(max(int(group.tasks_mean + 0.05), 1), len(world.cpus))
    return float(max(weight, _LEAST_WEIGHT))


@inner
def _forgotten(elapsed_s: float) -> float:
    """1 - exp(-t / tau), nearly."""
    x = elapsed_s * (1 / _MEAN_OVER_S)
    return 1 - 1 / (1 + x * (1 + x * (0.5 + x * (1 / 6))))
