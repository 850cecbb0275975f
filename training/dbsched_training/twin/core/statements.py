"""The statement sensor's side in the kernel: it measures, and queues events for Python to decide.

An operation is one statement. Python keeps the history of each shape, and writes into
`World.shapes` what follows from it, so that a fast statement never stops the event loop.
"""

import math

from dbsched_api.classes import CLASSES
from dbsched_training.twin.core.classes import SLOW_RANK, demotion_limit, rank_by_rules, seen_rank
from dbsched_training.twin.core.gauges import RANKS, sample_latency
from dbsched_training.twin.core.histograms import count_latency
from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.timers import LOCK_EVENT, STATEMENT_EVENT, agent_timer, hasten
from dbsched_training.twin.core.world import (
    ANY_CPU,
    ENDED,
    EVENT_DELAY_S,
    LOCK_EVENT_S,
    NONE,
    NORMAL_WEIGHT,
    SAMPLE_EVERY_S,
    SAMPLED,
    TID_STRIDE,
    TURNED,
    World,
)

_LATENCY_BOUND_RANKS = sum(each.latency_bound for each in CLASSES)


@inner
def begin_statement(world: World, index: int) -> None:
    task = world.tasks[index]
    task.shape = world.operations[task.operation].shape
    task.begun_s, task.statement_ran_s = world.node[0].now_s, 0.0
    task.ran_before_s, task.runnable_before_s = task.ran_s, task.runnable_s
    task.slow_at_s = world.shapes[task.shape].slow_at_s


@inner
def turn_slow(world: World, index: int) -> None:
    task = world.tasks[index]
    task.listed, task.slow_at_s = 1, math.inf
    task.slow = world.shapes[task.shape].slow_after_s < math.inf
    _emit(world, index, TURNED)


@inner
def end_statement(world: World, index: int) -> None:
    """Count a session's operation in one class, and leave the session with its own."""
    task, now_s = world.tasks[index], world.node[0].now_s
    pod, shape = world.pods[task.pod], world.shapes[task.shape]
    rank, was_slow = rank_by_rules(world, index), task.slow
    if was_slow:
        by_cpu = statement_cpu_s(world, index) > shape.slow_after_s
        rank = SLOW_RANK if rank == pod.rank and by_cpu and counts_apart(world, index) else rank
        charge_slow(world, index)
    if pod.sensed:
        count_latency(world, task.pod * RANKS + rank, now_s - task.begun_s)
    else:
        sample_latency(world, task.pod * RANKS + rank, now_s - task.begun_s)
    pod.brief += not was_slow and rank < _LATENCY_BOUND_RANKS
    was_listed, task.listed = task.listed, 0
    task.operation, task.slow, task.slow_at_s = NONE, 0, math.inf
    if was_listed:
        _emit(world, index, ENDED)
    elif now_s >= pod.sample_at_s and shape.slow_at_s < math.inf:
        pod.sample_at_s = now_s + SAMPLE_EVERY_S
        _emit(world, index, SAMPLED)


@inner
def statement_cpu_s(world: World, index: int) -> float:
    """With that of its parallel workers."""
    cpu_s = 0.0
    for member in range(index, index + 1 + world.streams[world.tasks[index].stream].workers):
        cpu_s += world.tasks[member].statement_ran_s
    return cpu_s


@inner
def charge_slow(world: World, index: int) -> None:
    """Take what a slow statement has had since the last tick, from its start, off its session."""
    task = world.tasks[index]
    task.was_slow_s = world.node[0].now_s
    if counts_apart(world, index):
        task.slow_ran_s += task.ran_s - task.ran_before_s
        task.slow_runnable_s += task.runnable_s - task.runnable_before_s


@inner
def counts_apart(world: World, index: int) -> bool:
    """A slow run of a shape that was fast yields, but its latency and CPU stay its session's."""
    task = world.tasks[index]
    return bool(task.slow and not world.shapes[task.shape].was_fast)


@inner
def note_wait_for(world: World, holder: int) -> None:
    """The sensor reports every lock wait, but only one for a demoted holder changes anything."""
    task = world.tasks[holder]
    if world.pods[task.pod].sensed and (task.weight < NORMAL_WEIGHT or task.affinity != ANY_CPU):
        hasten(world, agent_timer(world, LOCK_EVENT), world.node[0].now_s + LOCK_EVENT_S)


@inner
def _emit(world: World, index: int, kind: int) -> None:
    """A sample waits in the queue for the next event, unless the queue is filling up."""
    node, task = world.node[0], world.tasks[index]
    if node.queued_events < len(world.queue):
        event = world.queue[node.queued_events]
        event.kind, event.pod, event.tid = kind, task.pod, index * TID_STRIDE + task.generation
        event.rank, event.demotion_limit = seen_rank(world, index), demotion_limit(world, index)
        event.shape, event.cpu_s = task.shape, statement_cpu_s(world, index)
        event.slow, event.begun_s = task.slow, task.begun_s
        event.workers = world.streams[task.stream].workers if kind == TURNED else 0
        node.queued_events += 1
    if 2 * node.queued_events >= len(world.queue):
        hasten(world, agent_timer(world, STATEMENT_EVENT), node.now_s)
    elif kind != SAMPLED:
        hasten(world, agent_timer(world, STATEMENT_EVENT), node.now_s + EVENT_DELAY_S)
