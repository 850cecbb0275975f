"""What an operation costs on this machine, so that a load in cores can be turned into a rate."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack
from itertools import cycle
from statistics import median

from bench.stage import CPUS
from bench.suite.operations import session
from bench.suite.scenarios import Stream
from bench.suite.seat import Seat
from bench.suite.speed import Gauge

_SAMPLES, _SAMPLE_S = 7, 0.1
_POOL_WARM_UP_S = 1.5
"""By then each session has its plans, and has mapped the pages that it reads."""
_PAUSE_S = 0.001


async def cost_s(seat: Seat, stream: Stream) -> float:
    """CPU time at a speed of 1, in the server and in the client, which shares the node.

    Short operations take turns over the whole pool, with pauses, as they do in a run. Back to
    back on one session they find every cache warm, and seem a third cheaper than they are.
    """
    short = stream.operation.work_class.latency_bound
    async with AsyncExitStack() as exits:
        pool = [
            await exits.enter_async_context(session(seat.url, stream.operation))
            for _ in range(stream.sessions if short else 1)
        ]
        turns = (perform(turn * 0.618034 % 1) for turn, perform in enumerate(cycle(pool)))
        await _perform(turns, _POOL_WARM_UP_S if short else 3 * _SAMPLE_S, pause_s=0)
        gauge, costs_s = Gauge(), []
        for _ in range(_SAMPLES):
            used_s = seat.usage_s() + time.process_time()
            count = await _perform(turns, _SAMPLE_S, _PAUSE_S)
            used_s = seat.usage_s() + time.process_time() - used_s
            for _ in range(CPUS):
                gauge.probe()
            costs_s.append(used_s / count * gauge.speed(2 * CPUS))
        return median(costs_s)


async def _perform(turns: Iterator[Awaitable[object]], span_s: float, pause_s: float) -> int:
    count, until_s = 0, time.monotonic() + span_s
    while time.monotonic() < until_s:
        await next(turns)
        await asyncio.sleep(pause_s)
        count += 1
    return count
