"""The event queue: a fixed set of timers, in a tournament whose winner is the earliest.

Each CPU has a timer, then each task, each pool, the quota period and the agent's three.
"""

from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import World

POLL, LOCK_EVENT, STATEMENT_EVENT = range(-3, 0)


@inner
def task_timer(world: World, task: int) -> int:
    return len(world.cpus) + task


@inner
def pool_timer(world: World, pool: int) -> int:
    return len(world.cpus) + len(world.tasks) + pool


@inner
def agent_timer(world: World, which: int) -> int:
    return len(world.due_s) + which


@inner
def hasten(world: World, timer: int, due_s: float) -> None:
    set_timer(world, timer, min(world.due_s[timer], due_s))


@inner
def set_timer(world: World, timer: int, due_s: float) -> None:
    times, winners = world.due_s, world.winners
    if times[timer] == due_s:
        return
    times[timer] = due_s
    place, winner = len(times) + timer, timer
    while place > 1:
        rival = winners[place ^ 1]
        winner = rival if times[rival] < due_s else winner
        due_s = min(due_s, times[rival])
        place >>= 1
        winners[place] = winner
