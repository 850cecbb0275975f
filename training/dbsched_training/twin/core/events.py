"""The event loop."""

import math
from typing import Any

from dbsched_training.twin.core.balance import choose_cpu, find_migrant
from dbsched_training.twin.core.classes import seen_rank
from dbsched_training.twin.core.cpus import arm, pick, preempts, refill, requeue, settle, switch
from dbsched_training.twin.core.jit import entry, inner
from dbsched_training.twin.core.pools import arrive
from dbsched_training.twin.core.sensors import has_waited_on_latch
from dbsched_training.twin.core.sessions import proceed
from dbsched_training.twin.core.statements import turn_slow
from dbsched_training.twin.core.tasks import set_state, wake
from dbsched_training.twin.core.timers import POLL, STATEMENT_EVENT, agent_timer, set_timer
from dbsched_training.twin.core.world import (
    AT_END,
    INSTANT_S,
    NONE,
    NORMAL_WEIGHT,
    ON_LOCK,
    ON_STATEMENTS,
    ON_WAITS,
    PERIOD_S,
    POLL_S,
    RUNNABLE,
    RUNNING,
    World,
)


@entry
def advance(world: World, until_s: float, changed: Any) -> int:
    """Run to `until_s`, or until the agent has something to answer, and say which it was.

    `changed` holds the tasks whose settings, or whose cgroup's, Python has written since last time.
    """
    node, cores = world.node[0], len(world.cpus)
    for index in changed:
        _take_settings(world, index)
    stop = RUNNING
    while stop == RUNNING:
        at, index = NONE, node.woken
        if index != NONE:
            node.woken = world.tasks[index].link
        else:
            timer = world.winners[1]
            node.now_s = min(world.due_s[timer], until_s)
            if world.due_s[timer] > until_s:
                stop = AT_END
                break
            node.events += 1
            if timer >= cores:
                stop = _on_timer(world, timer)
                continue
            at, index = timer, world.cpus[timer].current
            settle(world, at)
            if index != NONE and node.now_s >= world.cpus[at].look_s:
                turn_slow(world, index)
        if index != NONE:
            at = _move_on(world, index, at)
        if at != NONE:
            _dispatch(world, at)
    for at in range(cores):
        settle(world, at)
    return stop


@inner
def _take_settings(world: World, index: int) -> None:
    """Have the queues follow a task's weight, policy, slice, affinity and quota."""
    if world.entities[index].queued:
        task = world.tasks[index]
        allowed = task.affinity >> task.cpu & 1 == 1
        requeue(world, index, allowed)
        set_timer(world, task.cpu, world.node[0].now_s)
        if not allowed:
            wake(world, index)


@inner
def _on_timer(world: World, timer: int) -> int:
    """Handle any timer but a CPU's. Returns what the agent has to answer, or RUNNING."""
    node, index, due_s, stop = world.node[0], timer - len(world.cpus), math.inf, RUNNING
    pool = index - len(world.tasks)
    if pool < 0:
        wake(world, index)
    elif pool < len(world.pools):
        arrive(world, pool)
        return RUNNING  # The session sets this timer anew.
    elif pool == len(world.pools):
        refill(world)
        due_s = node.now_s + PERIOD_S
    elif timer == agent_timer(world, STATEMENT_EVENT):
        stop = ON_STATEMENTS
    else:
        polls = timer == agent_timer(world, POLL)
        due_s = node.now_s + POLL_S if polls else math.inf
        for at in range(len(world.pods)):
            pod = world.pods[at]
            if polls or pod.sensed:
                waits = _digest_waits(world, at) if pod.watched else 0
                stop, pod.waits = ON_WAITS if waits != pod.waits else stop, waits
    set_timer(world, timer, due_s)
    return stop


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
def _digest_waits(world: World, at: int) -> int:
    """A number that changes with a pod's waits that priority inheritance could shorten."""
    digest, latched = 0, False
    for index in range(world.pods[at].first, world.pods[at].end):
        task = world.tasks[index]
        latched |= has_waited_on_latch(world, index)
        if task.state == ON_LOCK:
            holder = world.holders[task.awaited]
            less_urgent = seen_rank(world, holder) > seen_rank(world, index)
            if less_urgent or world.tasks[holder].weight < NORMAL_WEIGHT:
                digest = (digest * 31 + index) * 31 + holder
    return digest * 31 + latched
