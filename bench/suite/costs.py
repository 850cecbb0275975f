"""What a request costs on this machine, so that a load in cores can be turned into a rate."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from bench.suite.arrivals import card
from bench.suite.client import Pool
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import Stream
from bench.suite.usage import clients_s
from testbed.harness import CPUS

_WARM_UP_S, _BRIEF_S, _PAUSE_S = 3.0, 1.0, 0.001


async def costs_s(pod: ScenarioPod, stream: Stream, pool: Pool) -> list[float]:
    """CPU time in the server and in the client, which shares the node.

    Requests run side by side, on all CPUs, and take turns over the whole pool, as in a run. Back
    to back on one session they find every cache warm, and seem a third cheaper.
    """
    width, numbers = min(CPUS, stream.sessions), count()

    async def perform(number: int) -> int:
        session = await pool.get()
        await session(*card(stream, number))
        pool.put_nowait(session)
        return 1

    async def warm_up() -> int:
        until_s = time.monotonic() + _WARM_UP_S
        while (number := next(numbers)) < pool.maxsize and time.monotonic() < until_s:
            await perform(number)
        return 1

    async def briefly() -> int:
        done, until_s = 0, time.monotonic() + _BRIEF_S
        while time.monotonic() < until_s:
            done += await perform(next(numbers))
            await asyncio.sleep(_PAUSE_S)
        return done

    await _cost_s(pod, warm_up, width)
    if stream.work_class.latency_bound:
        await _cost_s(pod, briefly, width)
        return [await _cost_s(pod, briefly, width)]
    return [await _cost_s(pod, partial(perform, number), width) for number in range(stream.deck)]


async def _cost_s(pod: ScenarioPod, lane: Callable[[], Awaitable[int]], width: int) -> float:
    """`lane` returns how many requests it made."""
    before_s = pod.usage_s() + clients_s()
    requests = await asyncio.gather(*(lane() for _ in range(width)))
    return (pod.usage_s() + clients_s() - before_s) / sum(requests)
