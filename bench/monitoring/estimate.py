"""The latency estimate against pgbench's own log: `python -m bench.monitoring.estimate`."""

import argparse
import asyncio
import time
from dataclasses import dataclass

import numpy as np

from dbsched_api.classes import WorkClass
from testbed.cgroups import Node
from testbed.harness import Testbed
from testbed.load import TRANSACTION, Load, Pgbench, report, spin
from testbed.observed import Observed, entry
from testbed.postgres import Postgres

WARM_UP_S = 4

LOOKUP = """
\\set aid random(1, 100000 * :scale)
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
"""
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


SCENARIOS = (
    Scenario("alone", 5),
    Scenario("busy neighbours", 20, neighbours=2),
    Scenario("reports in the instance", 50, beside=REPORTS),
    Scenario("a held row", 50, beside=Load(((HOLD_A_ROW, 1),), clients=1, user="analyst")),
    Scenario("throttled", 50, beside=REPORTS, limit_cores=1.2),
    Scenario("lookups, throttled", 20, Load(((LOOKUP, 1),), 96, 500), REPORTS, limit_cores=1.2),
)


async def run(scenario: Scenario, node: Node, db: Postgres, duration_s: int) -> str:
    pod, clients = node.pods[:2]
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
    async with Observed(pod, spec, db.secret) as observed:
        whole_s = WARM_UP_S + duration_s + 1
        client = Pgbench(scenario.load, db, clients.main, whole_s)
        other = scenario.beside and Pgbench(scenario.beside, db, clients.main, whole_s)
        await asyncio.sleep(WARM_UP_S)
        start, before, figures = time.time(), observed.view.counts()[WorkClass.OLTP], []
        for _ in range(duration_s):
            await asyncio.sleep(1)
            if figure := observed.view.latency().get(WorkClass.OLTP):
                figures.append(figure)
        end, after = time.time(), observed.view.counts()[WorkClass.OLTP]
    whole = client.operations(start, end)
    if other:
        other.operations(start, end)
    for rival in rivals:
        node.remove_pod(rival)

    sample = after.operations - before.operations
    client_p99_ms = whole.percentile_s(99) * 1e3
    if not (figures and sample):
        return f"| {scenario.name} | {client_p99_ms:.1f} | none |"
    low, middle, high = np.percentile([figure.p99_s * 1e3 for figure in figures], (10, 50, 90))
    rate = np.mean([figure.violation_rate or 0.0 for figure in figures])
    counted = (after.violations - before.violations) / sample
    return (
        f"| {scenario.name} | {client_p99_ms:.1f} | {middle:.1f} ({low:.1f} to {high:.1f}) "
        f"| {middle / client_p99_ms - 1:+.0%} | {scenario.slo_ms} "
        f"| {whole.share_over(scenario.slo_ms / 1e3):.1%} | {rate:.1%} "
        f"| {counted:.1%} of {sample} | {len(figures)} of {duration_s} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=25, help="measured, in each scenario")
    duration_s = parser.parse_args().seconds
    print(
        "| Scenario | Client p99, ms | Estimate, ms (10th to 90th percentile) | Error | SLO, ms "
        "| Over it: client | estimate | counts | Seconds with a figure |\n" + "|---" * 9 + "|"
    )
    with Testbed() as bed:
        db = bed.postgres(bed.node.add_pod("db"), scale=10, settings={"max_connections": 150})
        bed.node.add_pod("clients", request_cores=16)
        db.trust_clients()
        for scenario in SCENARIOS:
            print(asyncio.run(run(scenario, bed.node, db, duration_s)), flush=True)


if __name__ == "__main__":
    main()
