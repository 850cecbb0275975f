"""Has the twin predict each node's headroom, within a time limit.

It runs in other processes, since only those can be stopped in the middle of a compilation.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes import c_bool
from dataclasses import dataclass
from typing import Literal

from dbsched_api.policy import SchedulingPolicy
from dbsched_api.trace import read_trace
from dbsched_cli.agents import Agents
from dbsched_cli.errors import Failure
from dbsched_cli.memory import collect_seldom
from dbsched_cli.terminal import say
from dbsched_cli.units import cores, duration, moment, percent

RECENT_S = 3600
"""A week of a full node's trace would take minutes to read."""
_MOST_WORKERS = 8
_COMPILE_S = 120
"""Added at the twin's first use. Were it stopped then, every use would be its first."""


@dataclass(frozen=True, slots=True)
class Headroom:
    node: str
    more_cores: float | None
    """None if it could not be predicted."""
    sentence: str


@contextmanager
def predicting(
    agents: Agents,
    policies: Sequence[SchedulingPolicy],
    since_s: float,
    until_s: float,
    limit_s: float,
) -> Iterator[Iterator[Headroom]]:
    """Begins at once. What it gives waits for each node's answer."""
    if not (agents.pods and limit_s):
        yield iter(())
        return
    deadline_s, since_s = time.monotonic() + limit_s, max(since_s, until_s - RECENT_S)
    model = "rules" if all(each.spec.model.builtin == "rules" for each in policies) else "hdrl"
    count = min(len(agents.pods), os.cpu_count() or 1, _MOST_WORKERS)
    context = multiprocessing.get_context("spawn")
    compiling, ended = context.RawValue(c_bool), False

    def left_s() -> float:
        return 0.0 if ended else deadline_s + _COMPILE_S * bool(compiling) - time.monotonic()

    def of(node: str) -> Headroom:
        try:
            if (timeout_s := left_s()) > 0:
                trace = agents.trace(node, since_s, until_s, timeout_s)
                answer = workers.apply_async(headroom, (node, trace, since_s, until_s, model))
                while left_s() > 0 and not answer.ready():
                    answer.wait(0.05)
                if answer.ready():
                    return answer.get()
        except Failure as failure:
            return _unknown(node, failure)
        return _unknown(
            node,
            f"the twin did not get to it in {duration(limit_s)}. Run again with --predict-for 3m",
        )

    with (
        context.Pool(count, _prepare, (compiling,)) as workers,
        ThreadPoolExecutor(count) as threads,
    ):
        try:
            yield threads.map(of, sorted(agents.pods))
        finally:
            ended = True


def _prepare(compiling: c_bool) -> None:
    """A worker. Ctrl-C is for its parent to act on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()

    def note() -> None:
        if not compiling.value:
            compiling.value = True
            say("Compiling the twin. That is done only once.", err=True)

    with suppress(ModuleNotFoundError):
        from dbsched_training.twin.compilation import on_compile

        on_compile(note)


def headroom(
    node: str, trace: bytes, since_s: float, until_s: float, model: Literal["hdrl", "rules"]
) -> Headroom:
    from dbsched_training.twin.headroom import predict

    try:
        served = read_trace(trace, lazily=True)
        frames = [each for each in served if since_s <= each.time_s < until_s]
        found = predict(frames, model)
    except ValueError as error:
        return _unknown(node, error)
    except ModuleNotFoundError as error:
        return _unknown(node, f"the twin needs {error.name}, which pip install dbsched brings")
    return Headroom(
        node,
        found.more_cores,
        f"{'Under Enforce' if found.enforced else 'Under the kernel alone'}, it could take "
        f"{cores(found.more_cores)} cores more of {found.work} work, until {found.limit}. That is "
        f"on top of its load at {moment(found.time_s)} UTC, "
        f"when it was {percent(found.busy)} busy.",
    )


def _unknown(node: str, why: object) -> Headroom:
    return Headroom(node, None, f"It cannot be predicted: {why}.")
