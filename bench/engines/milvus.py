"""Searches of one collection while a standalone Milvus builds the index of another."""

import asyncio
import json
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import aiohttp
import numpy as np

from bench.inside.trial import KERNEL, in_turns
from bench.statements.trial import ALONE
from bench.trials import Figures, real_time
from dbsched_agent.linux import procfs
from testbed.cgroups import RealTime
from testbed.harness import Testbed, policy_entry
from testbed.milvus import VERSIONS, Milvus, checked

SLO_MS = 32
WARM_UP_S = 2
BUILT_ROWS_PER_S = 1000
"""More than two CPUs index, so that one build outlasts all the rounds."""


class Searches(NamedTuple):
    about: str
    vectors: int
    """In each search."""
    breadth: int
    """HNSW's ef."""
    per_s: float | None
    """None is as many as eight clients can send."""


SEARCHES = {
    "milvus-light": Searches("100 searches a second, of one vector", 1, 64, 100),
    "milvus-busy": Searches("80 searches a second, of 20 vectors", 20, 512, 80),
    "milvus-full": Searches("searches that would fill the node", 40, 512, None),
}


def try_searches(
    case: Searches, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """Milvus cannot pause a build, so the rounds without one all come first."""
    figures = {arm: list[Figures]() for arm in arms}
    beside = [arm for arm in arms if arm != ALONE]
    with Testbed() as bed:
        bed.add_agent_pod()
        db = bed.enter_context(
            Milvus(VERSIONS[0], bed.node.add_pod("search").main, RealTime.PREFIX)
        )
        db.create("products", 20_000)
        db.build("products", 16, 64, wait=True)
        db.load("products")
        db.create("archive", BUILT_ROWS_PER_S * rounds * len(beside) * (duration_s + 4))
        for seed in range(rounds if ALONE in arms else 0):
            figures[ALONE].append(_measure(db, case, duration_s, seed, warm_up_s=0.5))
        db.build("archive", 48, 2000)
        for arm in in_turns(beside, rounds):
            with nullcontext() if arm == KERNEL else bed.agent(_policy(db, arm)) as agent:
                if agent:
                    agent.start()
                figures[arm].append(_measure(db, case, duration_s, len(figures[arm]), WARM_UP_S))
        if db.built("archive"):
            raise RuntimeError("the build ended before the rounds did; raise BUILT_ROWS_PER_S")
    return figures


def _policy(db: Milvus, model: str) -> dict[str, Any]:
    fields = {"connection": {"port": db.port}, "slo": {"vector": {"p99": f"{SLO_MS}ms"}}}
    entry = policy_entry("search", "milvus", "vector", **fields)
    return {"mode": "Enforce", "databases": [entry], "model": {"builtin": model}}


def _measure(db: Milvus, case: Searches, duration_s: int, seed: int, warm_up_s: float) -> Figures:
    questions = [json.dumps(db.question("products", case.vectors, case.breadth)) for _ in range(50)]
    cgroup = db.container.cgroup
    with real_time():
        asyncio.run(_search(db, case, questions, warm_up_s, -1))
        build_s, pod_s, began_s = _build_s(db), cgroup.usage_s(), time.monotonic()
        latencies_ms = 1000 * np.array(asyncio.run(_search(db, case, questions, duration_s, seed)))
        build_s, pod_s = _build_s(db) - build_s, cgroup.usage_s() - pod_s
        span_s = time.monotonic() - began_s
    return {
        "p50_ms": float(np.percentile(latencies_ms, 50)),
        "p99_ms": float(np.percentile(latencies_ms, 99)),
        "searches_per_s": len(latencies_ms) / span_s,
        "pod_cores": pod_s / span_s,
        "build_cores": build_s / span_s,
        "build_share": build_s / pod_s,
    }


def _build_s(db: Milvus) -> float:
    used_s = 0.0
    for tid in db.container.cgroup.tids():
        with suppress(*procfs.GONE):
            if procfs.stat(tid).name.startswith("Knowhere_Build"):
                used_s += procfs.schedstat(tid).run_ns / 1e9
    return used_s


async def _search(
    db: Milvus, case: Searches, questions: list[str], duration_s: float, seed: int
) -> list[float]:
    """Each search's latency from when it was due."""
    draw, began_s, latencies_s = random.Random(seed), time.monotonic(), list[float]()

    async def send(due_s: float) -> None:
        await asyncio.sleep(due_s - time.monotonic())
        async with session.post("/api/v1/search", data=draw.choice(questions)) as response:
            answer = await response.read()
        latencies_s.append(time.monotonic() - due_s)
        checked(json.loads(answer))

    async def keep_sending() -> None:
        while (now_s := time.monotonic()) < began_s + duration_s:
            await send(now_s)

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(f"http://127.0.0.1:{db.port}", headers=headers) as session:
        if case.per_s:
            due = [draw.uniform(0, duration_s) for _ in range(round(case.per_s * duration_s))]
            await asyncio.gather(*(send(began_s + each) for each in due))
        else:
            await asyncio.gather(*(keep_sending() for _ in range(8)))
    return latencies_s
