"""The event loop."""

import math

from dbsched_training.twin.core.balance import choose_cpu, find_migrant
from dbsched_training.twin.core.cpus import arm, pick, preempts, refill, requeue, settle, switch
from dbsched_training.twin.core.jit import entry, inner
from dbsched_training.twin.core.sensors import has_waited_on_latch
from dbsched_training.twin.core.sessions import arrive, proceed
from dbsched_training.twin.core.tasks import set_state, wake
from dbsched_training.twin.core.timers import set_timer
from dbsched_training.twin.core.world import (
    INSTANT_S,
    NONE,
    NORMAL_WEIGHT,
    ON_LOCK,
    PERIOD_S,
    POLL_S,
    RUNNABLE,
    World,
)


@entry
def advance(world: World, until_s: float) -> bool:
    """Run to `until_s` and return True, or stop early when the agent's poll finds new waits."""
    node, cores = world.node[0], len(world.cpus)
    _take_settings(world)
    reached = False
    while not reached:
        at, index = NONE, node.woken
        if index != NONE:
            node.woken = world.tasks[index].link
        else:
            timer = world.winners[1]
            reached = world.due_s[timer] > until_s
            node.now_s = min(world.due_s[timer], until_s)
            if reached:
                break
            node.events += 1
            if timer >= cores:
                if _on_timer(world, timer):
                    break
                continue
            at, index = timer, world.cpus[timer].current
            settle(world, at)
        if index != NONE:
            at = _move_on(world, index, at)
        if at != NONE:
            _dispatch(world, at)
    for at in range(cores):
        settle(world, at)
    return reached


@inner
def _take_settings(world: World) -> None:
    """Python has written weights, policies, affinities and quotas. Have the queues follow."""
    for index in range(len(world.tasks)):
        if world.entities[index].queued:
            task = world.tasks[index]
            allowed = task.affinity >> task.cpu & 1 == 1
            requeue(world, index, allowed)
            if not allowed:
                wake(world, index)
    for at in range(len(world.cpus)):
        set_timer(world, at, world.node[0].now_s)


@inner
def _on_timer(world: World, timer: int) -> bool:
    """Handle any timer but a CPU's. Returns whether the agent has something to react to."""
    node, index, due_s, changed = world.node[0], timer - len(world.cpus), math.inf, False
    stream = index - len(world.tasks)
    if stream < 0:
        wake(world, index)
    elif stream < len(world.streams):
        arrive(world, stream)
        return False  # The session sets this timer anew.
    elif stream == len(world.streams):
        refill(world)
        due_s = node.now_s + PERIOD_S
    else:
        waits = _digest_waits(world)
        changed, node.waits, due_s = waits != node.waits, waits, node.now_s + POLL_S
    set_timer(world, timer, due_s)
    return changed


@inner
def _move_on(world: World, index: int, at: int) -> int:
    """Carry on with a task that is on a CPU, or that has woken. Returns the CPU it affects."""
    node, task = world.node[0], world.tasks[index]
    state = RUNNABLE if task.left_s > INSTANT_S else proceed(world, index)
    set_state(world, index, state)
    woken = at == NONE
    if woken:
        if state != RUNNABLE:
            return NONE
        at = task.cpu = choose_cpu(world, index)
        task.placed_s = node.now_s
        settle(world, at)
        if not world.cpus[at].tasks:
            world.cpus[at].since_s = node.now_s + node.wake_delay_s
    requeue(world, index, state == RUNNABLE)
    cpu = world.cpus[at]
    if woken and cpu.current != NONE and preempts(world, index, cpu.current):
        cpu.must_pick = 1
    return at


@inner
def _dispatch(world: World, at: int) -> None:
    """Choose what a CPU runs, once it has parked what is throttled and traded with the others."""
    cpu = world.cpus[at]
    if cpu.current == NONE:
        cpu.since_s = max(cpu.since_s, world.node[0].now_s)
    while cpu.current == NONE or cpu.must_pick:
        index = pick(world, at) if cpu.tasks else NONE
        throttled = index != NONE and world.groups[world.tasks[index].pod].runtime_s <= 0
        switch(world, at, NONE if throttled else index)
        leaver = index if throttled else find_migrant(world, at)
        if leaver != NONE:
            task = world.tasks[leaver]
            settle(world, task.cpu)
            requeue(world, leaver, False)
            if throttled:
                group = world.groups[task.pod]
                task.link, group.parked = group.parked, leaver
            else:
                wake(world, leaver)
        if not throttled:
            break
    arm(world, at)


@inner
def _digest_waits(world: World) -> int:
    """A number that changes with the waits that priority inheritance could shorten."""
    digest = 0
    for pod in world.pods:
        if not pod.watched:
            continue
        latched = False
        for index in range(pod.first, pod.end):
            task = world.tasks[index]
            latched |= has_waited_on_latch(world, index)
            if task.state == ON_LOCK:
                holder = world.tasks[world.holders[task.awaited]]
                less_urgent = world.streams[holder.stream].rank > world.streams[task.stream].rank
                if less_urgent or holder.weight < NORMAL_WEIGHT:
                    digest = (digest * 31 + index) * 31 + world.holders[task.awaited]
        digest = digest * 31 + latched
    return digest
