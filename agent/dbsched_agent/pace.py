"""When the loop acts: a tick each second, and a reaction whenever something wakes it."""

import asyncio
import time
from collections.abc import Callable

from dbsched_agent.budget import Budget
from dbsched_agent.heap import Heap
from dbsched_agent.loop import Loop
from dbsched_agent.result import TICK_S
from dbsched_agent.telemetry.reporter import Reporter

REACTING_SHARE = 0.02
"""The most of a CPU that reactions take. Changes that come faster are taken together."""
LONGEST_PAUSE_S = 0.1
"""Where there are so many threads that each reaction is dear, inheritance must still be quick."""
FIRST_MODEL_S = 30.0
STARTING_POLL_S = 0.02
IDLE_TICKS = 10
"""After this many ticks on an idle node, every other one is left out until something happens."""


async def drive(
    loop: Loop, reporter: Reporter, beat: Callable[[], None], hurry: Callable[[bool], None]
) -> None:
    """Run the loop until cancelled, and then restore."""
    try:
        await _await_inputs(loop, beat)
        async with asyncio.TaskGroup() as group:
            group.create_task(_keep_reacting(loop))
            await _keep_ticking(loop, reporter, beat, hurry)
    finally:
        await loop.close()


async def _await_inputs(loop: Loop, beat: Callable[[], None]) -> None:
    while not loop.prepare():
        await asyncio.sleep(STARTING_POLL_S)
        beat()
    # A ready agent runs the model that it was asked to, if that can be had at all.
    deadline_s = time.monotonic() + FIRST_MODEL_S
    while loop.models.busy and time.monotonic() < deadline_s:
        await asyncio.sleep(STARTING_POLL_S)
        beat()


async def _keep_ticking(
    loop: Loop, reporter: Reporter, beat: Callable[[], None], hurry: Callable[[bool], None]
) -> None:
    due_s, idle_ticks, heap = time.monotonic() - TICK_S / 2, 0, Heap()
    while True:
        began_s = time.monotonic()
        idle_ticks = idle_ticks + 1 if loop.idle() else 0
        if idle_ticks <= IDLE_TICKS or idle_ticks % 2:
            await loop.step(began_s, time.time())
            reporter.tick_durations.observe(time.monotonic() - began_s)
            heap.follow(len(reporter.result.inputs.pods), began_s)
        beat()
        hurry(loop.responding)
        # Rates over a very short time are noise, so a late tick is not made up for.
        due_s = max(due_s + TICK_S, time.monotonic() + TICK_S / 2)
        await asyncio.sleep(due_s - time.monotonic())


async def _keep_reacting(loop: Loop) -> None:
    budget = Budget(REACTING_SHARE)
    while True:
        await loop.woken.wait()
        with budget.spending():
            await loop.react(time.monotonic())
        await asyncio.sleep(min(budget.pause_s, LONGEST_PAUSE_S))
