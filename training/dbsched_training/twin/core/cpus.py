"""What each CPU runs, and until when: preemption, slices and quotas."""

import math

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.queues import best, charge, full_slice_s, queue_of, update
from dbsched_training.twin.core.tasks import chance, wake
from dbsched_training.twin.core.timers import set_timer
from dbsched_training.twin.core.world import INSTANT_S, NONE, SCHED_IDLE, SCHED_OTHER, World

_LEAST_QUOTA_CHECK_S = 0.001


@inner
def settle(world: World, at: int) -> None:
    """Bring a CPU's accounts up to the present. It must come before any change to its queues."""
    cpu, now_s = world.cpus[at], world.node[0].now_s
    ran_s = now_s - cpu.since_s
    if cpu.current == NONE or ran_s <= 0:
        return
    task = world.tasks[cpu.current]
    group = world.groups[task.pod]
    cpu.since_s = task.placed_s = now_s
    task.left_s -= ran_s
    task.ran_s += ran_s
    task.statement_ran_s += ran_s
    world.streams[task.stream].ran_s += ran_s
    group.ran_s += ran_s
    group.runtime_s -= ran_s
    if charge(world, cpu.current, ran_s) or group.runtime_s <= 0:
        cpu.must_pick = 1


@inner
def requeue(world: World, index: int, runnable: bool) -> None:
    """Put a task on the queue of its CPU with its present weight and policy, or take it off."""
    task, entity = world.tasks[index], world.entities[index]
    cpu, urgent = world.cpus[task.cpu], int(runnable and task.policy != SCHED_IDLE)
    joined = int(runnable) - entity.queued
    cpu.tasks += joined
    cpu.urgent += urgent - task.urgent
    task.urgent = urgent
    entity.parent = queue_of(world, task.pod, task.cpu)
    update(world, index, runnable, task.weight, task.short_slice)
    group = task.pod
    while group != NONE:
        world.groups[group].tasks += joined
        group = world.groups[group].parent
    if cpu.current == index and not runnable:
        cpu.current = NONE


@inner
def preempts(world: World, index: int, current: int) -> bool:
    """Whether a task that has just woken takes the CPU. The two meet where their cgroups part."""
    ours = theirs = NONE
    above = index
    while ours == NONE:
        theirs = current
        while theirs != NONE and world.entities[theirs].parent != world.entities[above].parent:
            theirs = world.entities[theirs].parent
        if theirs != NONE:
            ours = above
        above = world.entities[above].parent
    queue, policy = world.entities[ours].parent, world.tasks[index].policy
    if ours == index and world.tasks[current].policy == SCHED_IDLE and policy != SCHED_IDLE:
        world.entities[queue].protected = NONE
        return True
    if policy != SCHED_OTHER:
        return False
    protected = world.entities[queue].protected
    if full_slice_s(world, ours) < full_slice_s(world, theirs):
        world.entities[queue].protected = NONE  # It need not wait for the longer slice to end.
    if best(world, queue) == ours:
        return True
    world.entities[queue].protected = protected
    return False


@inner
def pick(world: World, at: int) -> int:
    """The task that should run on a CPU that has some."""
    index = queue_of(world, world.node[0].root, at)
    while index >= len(world.tasks):
        queue, child = world.entities[index], best(world, index)
        if child != queue.protected:  # Whatever ran in that cgroup before has lost its turn.
            world.entities[child].protected = NONE
        queue.protected, index = child, child
    return index


@inner
def switch(world: World, at: int, index: int) -> None:
    """Give the CPU to a task, or to NONE. One that loses it may be holding its pod's latch."""
    cpu = world.cpus[at]
    if cpu.current != NONE and cpu.current != index:
        loser = world.tasks[cpu.current]
        pod, share = world.pods[loser.pod], world.streams[loser.stream].latch_share
        if pod.latch == NONE and loser.left_s > INSTANT_S and chance(world) < share:
            pod.latch = cpu.current
    changed = cpu.current != index
    cpu.current, cpu.must_pick = index, 0
    if index == NONE:
        return
    task = world.tasks[index]
    task.turns += changed
    if cpu.previous != index:
        task.left_s += world.node[0].switch_s
        cpu.previous = index
    pod = world.pods[task.pod]
    if pod.latch == index:
        pod.latch = NONE
        while pod.latched != NONE:
            waiter, pod.latched = pod.latched, world.tasks[pod.latched].link
            wake(world, waiter)


@inner
def arm(world: World, at: int) -> None:
    """Set a CPU's timer for the end of its task's burst, slice or quota, or its turning slow."""
    node, cpu = world.node[0], world.cpus[at]
    due_s = cpu.look_s = math.inf
    if cpu.current != NONE:
        index = cpu.current
        while world.entities[index].parent != NONE:
            entity = world.entities[index]
            if world.entities[entity.parent].children > 1:
                due_s = min(due_s, cpu.since_s + entity.slice_s)
            index = entity.parent
        if cpu.tasks > 1:
            due_s = _next_tick_s(world, due_s)
        task = world.tasks[cpu.current]
        until_slow_s = max(task.slow_at_s - task.statement_ran_s, 0.0)
        if until_slow_s < task.left_s:
            cpu.look_s = _next_tick_s(world, cpu.since_s + until_slow_s)
            due_s = min(due_s, cpu.look_s)
        # Every other CPU may be spending the same quota.
        quota_s = max(world.groups[task.pod].runtime_s / len(world.cpus), _LEAST_QUOTA_CHECK_S)
        due_s = max(min(due_s, cpu.since_s + min(task.left_s, quota_s)), node.now_s)
    set_timer(world, at, due_s)


@inner
def _next_tick_s(world: World, time_s: float) -> float:
    tick_s = float(world.node[0].tick_s)
    return math.ceil((time_s - INSTANT_S / 2) / tick_s) * tick_s if tick_s else time_s


@inner
def refill(world: World) -> None:
    """Begin a new quota period. What a container overdrew in the last is taken from it."""
    for index in range(len(world.pods)):
        group = world.groups[index]
        group.periods += group.runtime_s < group.quota_s
        group.throttled_periods += group.parked != NONE
        group.runtime_s = min(group.runtime_s, 0.0) + group.quota_s
        while group.parked != NONE:
            task, group.parked = group.parked, world.tasks[group.parked].link
            wake(world, task)
