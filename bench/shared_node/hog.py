"""An honest team's PostgreSQL, beside another team's hog under one class or another."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from bench.shared_node.site import Site
from bench.shop import SLO_S
from bench.trials import Figures, real_time
from testbed.load import TRANSACTION, Load, Pgbench, spin

RATE_PER_S = 800
WARM_UP_S = 8
CLAIMS: dict[str, dict[str, object]] = {
    "olap": {"class": "olap"},
    "oltp": {"class": "oltp", "floor": "25%", "slo": {"oltp": {"p99": "10us"}}},
}


def play(arms: Sequence[str], rounds: int, seconds: int) -> dict[str, list[Figures]]:
    """The arms are what the hog claims, or `kernel`."""
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms}
    with Site() as site:
        database = site.postgres(site.add_pod("blue", "orders", 0.4), scale=10, in_memory=True)
        honest = site.entry("orders", "oltp", slo={"oltp": {"p99": f"{1000 * SLO_S:g}ms"}})
        pods = site.add_pod("red", "hog", 0.4), site.add_pod("ml", "other", 0.4)
        for number in range(rounds):
            for arm in arms[:: (-1) ** number]:
                with ExitStack() as stack:
                    if arm in CLAIMS:
                        site.schedule([], [honest, site.entry("hog", "olap") | CLAIMS[arm]])
                        stack.enter_context(site.running())
                    for pod in pods:
                        spin(pod.main, 4)
                        stack.callback(pod.main.kill_all)
                    load = Load(((TRANSACTION, 1),), 16, RATE_PER_S, seed=number + 1)
                    client = Pgbench(load, database, site.client, WARM_UP_S + seconds + 1)
                    with real_time():
                        time.sleep(WARM_UP_S)
                        start, before_s = time.time(), [pod.cgroup.usage_s() for pod in pods]
                        time.sleep(seconds)
                        end, after_s = time.time(), [pod.cgroup.usage_s() for pod in pods]
                    operations = client.operations(start, end)
                used = zip(pods, before_s, after_s, strict=True)
                figures[arm].append(
                    {f"{pod.name}, CPUs": (b - a) / (end - start) for pod, a, b in used}
                    | {"honest p99, ms": 1000 * operations.percentile_s(99)}
                )
    return figures
