"""One case, played in turns under the kernel alone and under the agent."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import psutil

from bench.inside.cases import SCHEMA, Case
from bench.shop import SLO_S, Shop
from bench.trials import Figures
from testbed.agent import Agent

KERNEL = "kernel"
WARM_UP_S = 5


def enforcing(shop: Shop, arm: str) -> AbstractContextManager[Agent | None]:
    """A fresh agent that enforces the model named `arm`, or none at all for the kernel alone."""
    return nullcontext() if arm == KERNEL else shop.running("Enforce", arm)


def in_turns(arms: Sequence[str], rounds: int) -> Iterator[str]:
    """Every other round runs backwards, so that drift favours no arm."""
    for number in range(rounds):
        yield from reversed(arms) if number % 2 else arms


def try_case(
    case: Case, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """The figures of each round, by arm."""
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms}
    with Shop(case.limit_cores) as shop:
        shop.db.sql(SCHEMA)
        port = shop.db.pgbouncer(case.pool_size, shop.client) if case.pool_size else None
        for arm in in_turns(arms, rounds):
            shop.db.sql("VACUUM pgbench_branches, pgbench_tellers, staging")
            with enforcing(shop, arm) as agent:
                figures[arm].append(_measure(shop, case, agent, port, duration_s))
    return figures


def _measure(
    shop: Shop, case: Case, agent: Agent | None, port: int | None, duration_s: int
) -> Figures:
    figures: Figures = {}

    def window(seconds: float) -> None:
        sessions = _sessions(shop)
        before, pod_before_s = _cpu_s(sessions), shop.pod.cgroup.usage_s()
        time.sleep(seconds)
        pod_s = shop.pod.cgroup.usage_s() - pod_before_s
        for name, used_s in _cpu_s(sessions).items():
            figures[f"{name}_cpu_share"] = (used_s - before[name]) / pod_s
        if agent:
            reasons = {problem.reason for problem in agent.live().problems}
            figures["limit_bound"] = float("LimitBound" in reasons)

    measured = shop.play(case.loads, WARM_UP_S, duration_s, port=port, window=window)
    oltp = measured.operations["oltp"]
    figures |= {
        f"{name}_per_s": ops.completed / measured.duration_s
        for name, ops in measured.operations.items()
    }
    return figures | {
        "p50_ms": 1000 * oltp.percentile_s(50),
        "p99_ms": 1000 * oltp.percentile_s(99),
        "over_slo": oltp.share_over(SLO_S),
        "over_100ms": oltp.share_over(0.1),
        "busy": measured.busy,
    }


def _sessions(shop: Shop) -> dict[int, str]:
    """The backends whose floors are checked, by pid."""
    rows = shop.db.sql(
        "SELECT pid, CASE usename WHEN 'analyst' THEN 'reports' ELSE 'vacuum' END "
        "FROM pg_stat_activity WHERE backend_type = 'client backend' "
        "AND (usename = 'analyst' OR application_name = 'vacuum')"
    )
    return {int(pid): name for pid, name in (row.split("|") for row in rows.splitlines())}


def _cpu_s(sessions: dict[int, str]) -> dict[str, float]:
    used_s: dict[str, float] = defaultdict(float)
    for pid, name in sessions.items():
        with suppress(psutil.NoSuchProcess):
            used_s[name] += sum(psutil.Process(pid).cpu_times()[:2])
    return used_s
