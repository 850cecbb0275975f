"""dbsched's latency against pgbench's own log: `python -m bench.monitoring.estimate`."""

import argparse
import asyncio
import time
from dataclasses import dataclass, replace

from dbsched_agent.engines.sensor import StatementSensor
from dbsched_api.classes import WorkClass
from testbed.cgroups import RealTime
from testbed.harness import Testbed
from testbed.load import LOOKUP, TRANSACTION, Load, Pgbench, report, spin
from testbed.observed import Observed, entry

WARM_UP_S = 6

HOLD_A_ROW = """
BEGIN;
SELECT FROM pgbench_tellers WHERE tid = 1 FOR UPDATE;
SELECT pg_sleep(0.4);
COMMIT;
SELECT pg_sleep(0.4);
"""
PAYMENTS = Load(((TRANSACTION, 1),), clients=48, rate_per_s=500)
REPORTS = Load(((report(300_000), 1),), clients=8, user="analyst")


@dataclass(frozen=True)
class Scenario:
    name: str
    slo_ms: int
    load: Load = PAYMENTS
    beside: Load | None = None
    neighbours: int = 0
    limit_cores: float | None = None
    pooled: bool = False


SCENARIOS = (
    Scenario("alone", 5),
    Scenario("busy neighbours", 20, neighbours=2),
    Scenario("reports in the instance", 50, beside=REPORTS),
    Scenario("a held row", 50, beside=Load(((HOLD_A_ROW, 1),), clients=1, user="analyst")),
    Scenario("throttled", 50, beside=REPORTS, limit_cores=1.2),
    Scenario("lookups, throttled", 20, Load(((LOOKUP, 1),), 96, 500), REPORTS, limit_cores=1.2),
    Scenario("a shared pool", 10, beside=replace(REPORTS, user="app"), pooled=True),
)


async def run(scenario: Scenario, bed: Testbed, duration_s: int, polled: bool) -> str:
    node, db, clients = bed.node, bed.databases["db"], RealTime()
    bed.callback(clients.stop)
    pod = node.pods[0]
    pod.resize(1, scenario.limit_cores)
    rivals = [node.add_pod(f"rival-{index}") for index in range(scenario.neighbours)]
    for rival in rivals:
        spin(rival.main, 2)
    spec = entry(
        "postgresql",
        connection={"secretName": "monitor", "port": db.port},
        rules=[{"class": "olap", "user": "analyst"}],
        slo={"oltp": {"p99": f"{scenario.slo_ms}ms"}},
    )
    port = db.pgbouncer(64, clients) if scenario.pooled else None
    async with Observed(pod, spec, db.secret, 0.2, None if polled else StatementSensor()) as seen:
        whole_s = WARM_UP_S + duration_s + 2
        client = Pgbench(scenario.load, db, clients, whole_s, port)
        other = scenario.beside and Pgbench(scenario.beside, db, clients, whole_s, port)
        await asyncio.sleep(WARM_UP_S)
        if not polled:
            # So that its last figure is of the same transactions as the client's.
            window = seen.view.measured[WorkClass.OLTP]
            window.shortest_s = window.longest_s = duration_s
        start, before = time.time(), seen.view.counts()[WorkClass.OLTP]
        await asyncio.sleep(duration_s)
        end, after = time.time(), seen.view.counts()[WorkClass.OLTP]
        figure = seen.view.latency()[WorkClass.OLTP]
    whole = client.served(start, end)
    if other:
        other.operations(start, end)
    for rival in rivals:
        node.remove_pod(rival)

    counted = after.operations - before.operations
    late = (after.violations - before.violations) / max(counted, 1)
    client_p99_s = whole.percentile_s(99)
    return (
        f"| {scenario.name} | {client_p99_s * 1e3:.2f} | {figure.p99_s * 1e3:.2f} "
        f"| {figure.p99_s / client_p99_s - 1:+.0%} | {scenario.slo_ms} "
        f"| {whole.share_over(scenario.slo_ms / 1e3):.2%} of {whole.completed} "
        f"| {late:.2%} of {counted} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="measured, in each scenario")
    parser.add_argument("--polled", action="store_true", help="without the statement sensor")
    options = parser.parse_args()
    print(
        "| Scenario | p99 in ms, client | dbsched | Error | SLO, ms | Over it, client | dbsched |\n"
        + "|---" * 7
        + "|"
    )
    with Testbed() as bed:
        db = bed.postgres(bed.node.add_pod("db"), scale=10, settings={"max_connections": 200})
        db.trust_clients()
        for scenario in SCENARIOS:
            print(asyncio.run(run(scenario, bed, options.seconds, options.polled)), flush=True)


if __name__ == "__main__":
    main()
