"""python -m bench.mysql [CASE...]: sysbench's oltp_read_write beside reports of the same user.

It needs root. The policy has an SLO and no rules.
"""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.inside.trial import KERNEL, in_turns
from bench.shop import SLO_S
from bench.statements.trial import ALONE, WARM_UP_S, await_sensor
from bench.trials import Figures, Trial, run
from testbed.cgroups import RealTime
from testbed.harness import Testbed
from testbed.mysql import Mysql
from testbed.sysbench import Sysbench, script

RATE_PER_S = 80
BETWEEN_HOLDS_S = 0.5


def report(rows: int) -> str:
    return (
        "SELECT COUNT(DISTINCT k % 997), AVG(k), STD(CRC32(c)) FROM sbtest1 "
        f"WHERE id BETWEEN :first AND :first + {rows}"
    )


class Case(NamedTuple):
    about: str
    reports: int
    holds_row: bool


CASES = {
    "reports": Case("beside twelve endless reports", 12, holds_row=False),
    "row-lock": Case("beside six, and one that holds the hottest row", 6, holds_row=True),
}


def try_case(
    flavor: str, case: Case, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    figures: dict[str, list[Figures]] = {arm: [] for arm in arms}
    with Testbed() as bed:
        client = RealTime()
        bed.callback(client.stop)
        bed.add_agent_pod()
        settings: dict[str, object] = {"innodb-buffer-pool-size": "512M", "skip-log-bin": "ON"}
        db = bed.mysql(bed.node.add_pod("orders", 0.5), flavor, settings=settings)
        Sysbench(db, client, "oltp_read_write", "prepare").operations()
        orders = bed.entry("orders", "oltp", slo={"oltp": {"p99": f"{SLO_S * 1000:g}ms"}})
        for arm in in_turns(arms, rounds):
            policy = {"mode": "Enforce", "databases": [orders], "model": {"builtin": arm}}
            with nullcontext() if arm in (ALONE, KERNEL) else bed.agent(policy) as agent:
                if agent:
                    await_sensor(agent.start())
                play = partial(_play, db, client, case, arm == ALONE, len(figures[arm]) + 1)
                play(WARM_UP_S)
                began_s, used_s = time.monotonic(), bed.agent_pod.cgroup.usage_s()
                figures[arm].append(seen := play(duration_s))
                if agent:
                    used_s = bed.agent_pod.cgroup.usage_s() - used_s
                    seen["agent_cores"] = used_s / (time.monotonic() - began_s)
    return figures


def _play(
    db: Mysql, client: RealTime, case: Case, alone: bool, seed: int, duration_s: int
) -> Figures:
    def start(test: str | Path, *options: str) -> Sysbench:
        return Sysbench(db, client, test, f"--time={duration_s}", f"--rand-seed={seed}", *options)

    others = {}
    if not alone:
        others["reports"] = start(script(db, report(100_000)), f"--threads={case.reports}", "run")
    if case.holds_row and not alone:
        update = "UPDATE sbtest1 SET k = k + 1 WHERE id = 1"
        export = f"{report(30_000)} AND pad <> ''"
        # With --rate its arrivals would differ from run to run, whatever the seed.
        holder = script(db, "BEGIN", update, export, "COMMIT", f"DO SLEEP({BETWEEN_HOLDS_S})")
        others["holder"] = start(holder, "run")
    # Under Pareto's distribution about half of all transactions write to the first row.
    ids = "--rand-type=pareto" if case.holds_row else "--rand-type=uniform"
    oltp = start("oltp_read_write", "--threads=16", f"--rate={RATE_PER_S}", ids, "run").operations()
    return {
        "p50_ms": 1000 * oltp.percentile_s(50),
        "p99_ms": 1000 * oltp.percentile_s(99),
        "over_slo": oltp.share_over(SLO_S),
        "oltp_per_s": oltp.completed / duration_s,
        **{
            f"{name}_per_s": each.operations().completed / duration_s
            for name, each in others.items()
        },
    }


if __name__ == "__main__":
    trials = {
        f"{flavor}-{name}": Trial(f"{flavor} {case.about}", partial(try_case, flavor, case))
        for flavor in ("mysql-9", "mariadb")
        for name, case in CASES.items()
    }
    run("mysql", trials, f"{ALONE},{KERNEL},hdrl")
