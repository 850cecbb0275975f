"""Plays one run, as a process of its own: a `RunSpec` in and a `Record` out, both pickled.

A peer's control loop runs here too, so unlike the agent it never waits for a CPU.
"""

import asyncio
import pickle
import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from itertools import count

import numpy as np

from bench.suite.arrivals import Arrivals, Log, level
from bench.suite.operations import Perform, session
from bench.suite.peers.peer import View
from bench.suite.run import Record, RunSpec
from bench.suite.scenarios import Stream
from bench.suite.speed import EVERY_S, Gauge

Clock = Callable[[], float]


async def play(run: RunSpec) -> Record:
    logs = {name: Log() for name, each in run.streams.items() if each.cores}
    queues, gauge = {name: asyncio.Queue[int]() for name in logs}, Gauge()
    rounds: dict[str, list[tuple[float, float]]] = {
        name: [] for name in run.streams if name not in logs
    }
    async with AsyncExitStack() as exits:
        pools = {
            name: [
                await exits.enter_async_context(session(run.pods[each.pod].url, each.operation))
                for _ in range(each.sessions)
            ]
            for name, each in run.streams.items()
        }
        zero_s = time.monotonic() + run.warm_up_s

        def now_s() -> float:
            return time.monotonic() - zero_s

        view = View(run.pods, run.node, run.streams, logs, now_s)
        exits.callback(run.peer.undo, view)
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(run.peer.steer(view)),
                group.create_task(_schedule(run, view, queues, gauge)),
            ]
            for name, pool in pools.items():
                tasks += [
                    group.create_task(
                        _serve(perform, logs[name], queues[name], now_s)
                        if name in logs
                        else _repeat(perform, run.streams[name], run.seconds, rounds[name], now_s)
                    )
                    for perform in pool
                ]
            usage_cores, wanted_cores, busy_cores = await _meter(run, view)
            for task in tasks:
                task.cancel()
    for name, done in rounds.items():
        logs[name] = Log(*np.array(sorted(done)).reshape(-1, 2).T)
    speed = gauge.speed(round(run.seconds / EVERY_S))
    return Record(logs, usage_cores, wanted_cores, busy_cores, speed)


async def _schedule(
    run: RunSpec, view: View, queues: Mapping[str, asyncio.Queue[int]], gauge: Gauge
) -> None:
    """Rates follow the machine's speed, and nothing else, so that a load in cores stays one."""
    sources = {
        name: Arrivals(name, run.streams[name], run.costs_s[name], run.seed) for name in queues
    }
    for start_s in count(-run.warm_up_s, EVERY_S):
        await asyncio.sleep(start_s - EVERY_S / 2 - view.now_s())
        gauge.probe()
        speed = gauge.speed()
        for name, source in sources.items():
            pace = speed * level(run.streams[name], start_s + EVERY_S / 2, run.seconds)
            for row in view.logs[name].add(source.during(start_s, EVERY_S, pace)):
                queues[name].put_nowait(row)


async def _serve(perform: Perform, log: Log, rows: asyncio.Queue[int], now_s: Clock) -> None:
    """A pool's sessions share `rows`, so an operation waits while all of them are busy."""
    while True:
        row = await rows.get()
        await asyncio.sleep(log.due_s[row] - now_s())
        await perform(row * 0.618034 % 1)
        log.ended_s[row] = now_s()


async def _repeat(
    perform: Perform, stream: Stream, seconds: int, done: list[tuple[float, float]], now_s: Clock
) -> None:
    while True:
        if level(stream, began_s := now_s(), seconds):
            await perform(random.random())
            done.append((began_s, now_s()))
        else:
            await asyncio.sleep(0.05)


async def _meter(run: RunSpec, view: View) -> tuple[list[list[float]], list[float], float]:
    pods, now_s = run.pods.values(), view.now_s
    await asyncio.sleep(-now_s())
    runnable_s, node_s = [pod.runnable_s() for pod in pods], view.busy_s()
    used_s = []
    for second in range(run.seconds + 1):
        await asyncio.sleep(second - now_s())
        used_s.append([pod.usage_s() for pod in pods])
    wanted_cores = [
        sum(total_s - before.get(tid, 0.0) for tid, total_s in pod.runnable_s().items())
        / run.seconds
        for pod, before in zip(pods, runnable_s, strict=True)
    ]
    busy_cores = (view.busy_s() - node_s) / run.seconds
    return np.diff(used_s, axis=0).tolist(), wanted_cores, busy_cores


if __name__ == "__main__":
    pickle.dump(asyncio.run(play(pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
