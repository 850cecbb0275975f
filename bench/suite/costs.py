"""What an operation costs on this machine, so that a load in cores can be turned into a rate."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from itertools import cycle

from bench.suite.operations import Perform, session
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import Stream
from bench.suite.speed import Gauge
from testbed.harness import CPUS

_MEASURE_S, _PROBES = 1.0, 40
_WARM_UP_S = 0.3
_POOL_WARM_UP_S = 1.0
"""By then each session has its plans, and has mapped the pages that it reads."""
_PAUSE_S = 0.001


async def cost_s(pod: ScenarioPod, stream: Stream) -> float:
    """CPU time at a speed of 1, in the server and in the client, which shares the node.

    Operations run side by side, on all CPUs, and short ones take turns over the whole pool, as in
    a run. Back to back on one session they find every cache warm, and seem a third cheaper.
    """
    short = stream.operation.work_class.latency_bound
    width = max(CPUS, stream.together)
    async with AsyncExitStack() as exits:
        pool = [
            await exits.enter_async_context(session(pod.url, stream.operation))
            for _ in range(stream.sessions if short else width)
        ]
        lanes = [pool[first::width] for first in range(width)]
        await _perform(lanes, _POOL_WARM_UP_S if short else _WARM_UP_S, pause_s=0)
        before_s = pod.usage_s() + time.process_time()
        count, speed = await asyncio.gather(_perform(lanes, _MEASURE_S, _PAUSE_S), _speed())
        return (pod.usage_s() + time.process_time() - before_s) / count * speed


async def _perform(lanes: list[list[Perform]], span_s: float, pause_s: float) -> int:
    """Returns how many operations were done."""
    until_s = time.monotonic() + span_s

    async def lane(sessions: list[Perform]) -> int:
        count, turns = 0, cycle(sessions)
        while time.monotonic() < until_s:
            await next(turns)(random.random())
            await asyncio.sleep(pause_s)
            count += 1
        return count

    return sum(await asyncio.gather(*map(lane, lanes)))


async def _speed() -> float:
    gauge = Gauge()
    for _ in range(_PROBES):
        await asyncio.sleep(_MEASURE_S / _PROBES)
        gauge.probe()
    return gauge.speed(_PROBES)
