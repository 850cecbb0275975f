"""`make demo`: one PostgreSQL, first in shadow and then enforced, as its clients see it."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Table

from bench.inside.cases import SCHEMA
from bench.shop import SLO_S, Measured, Shop
from bench.statements.cases import CASES
from bench.statements.trial import policy
from dbsched_api.classes import WorkClass
from testbed.cgroups import RealTime, why_unavailable

WARM_UP_S = 4
MODES = ("Shadow", "Enforce")
POOL = "One role, one pool, no rules: payments beside twelve reports"
LOCKED = "The same pool, with a batch that holds a row lock"
NEIGHBOURS = "Beside three busy neighbours"

console = Console()


@dataclass(frozen=True)
class Seen:
    p50_s: float
    p99_s: float
    over_slo: float
    busy: float
    reports_per_s: float | None


Story = dict[str, list[Seen]]
"""By act: what was seen in each of `MODES`."""


def main(
    seconds: Annotated[int, typer.Option(min=1, help="Measured in each mode of each act.")] = 14,
) -> None:
    """Show what dbsched does for a PostgreSQL under load."""
    if reason := why_unavailable():
        console.print(f"[yellow]This is a simulation, not a real kernel: {reason}.[/]")
        story, source = in_the_twin(), "Simulated in the twin"
    else:
        story, source = (
            on_the_kernel(seconds),
            "A real PostgreSQL on this kernel, timed by pgbench",
        )
    for act, (before, after) in story.items():
        console.print(_table(act, before, after))
    console.print(
        f"\n{source}.\nThe model is hdrl. Shadow changes nothing: it is the kernel alone."
    )


def on_the_kernel(seconds: int) -> Story:
    acts = {POOL: CASES["pgbouncer"], LOCKED: CASES["row-locks"], NEIGHBOURS: CASES["neighbours"]}
    story: Story = {act: [] for act in acts}
    with Progress(console=console, transient=True, refresh_per_second=2) as progress:
        task = progress.add_task("Setting up PostgreSQL", total=len(acts) * len(MODES) * seconds)
        with Shop(tls=True, real_time=not RealTime.refusal()) as shop:
            shop.db.sql(SCHEMA)
            port = shop.db.pgbouncer(CASES["pgbouncer"].pool_size, shop.client)
            window = partial(_pass, progress, task)
            with shop.agent(policy(shop, MODES[0])) as agent:
                agent.start()
                for act, case in acts.items():
                    for number in range(case.neighbours):
                        shop.add_neighbour(f"batch-{number}")
                    agent.sync_pods()
                    for mode in MODES:
                        agent.set_policy(policy(shop, mode))
                        progress.update(task, description=f"{act}: {mode}")
                        played = shop.play(case.loads, WARM_UP_S, seconds, port=port, window=window)
                        story[act].append(seen := _seen(played))
                        console.print(
                            f"{act}: {mode}, p99 {1000 * seen.p99_s:,.1f} ms", soft_wrap=True
                        )
    return story


def _seen(measured: Measured) -> Seen:
    oltp, reports = measured.operations["oltp"], measured.operations.get("reports")
    reports_per_s = reports.completed / measured.duration_s if reports else None
    percentiles_s = oltp.percentile_s(50), oltp.percentile_s(99)
    return Seen(*percentiles_s, oltp.share_over(SLO_S), measured.busy, reports_per_s)


def _pass(progress: Progress, task: TaskID, seconds: float) -> None:
    for _ in range(round(seconds)):
        time.sleep(1)
        progress.advance(task)


def in_the_twin() -> Story:
    from dbsched_control.model.onnx import load
    from dbsched_training.twin.families import demo
    from dbsched_training.twin.outcomes import Outcomes
    from dbsched_training.twin.run import run

    def seen(outcomes: Outcomes) -> Seen:
        oltp, olap = outcomes.classes[WorkClass.OLTP], outcomes.classes.get(WorkClass.OLAP)
        reports_per_s = olap.operations_per_s if olap else None
        return Seen(
            oltp.p50_s, oltp.p99_s, oltp.violation_rate or 0.0, outcomes.utilisation, reports_per_s
        )

    with console.status("Compiling and running the twin"):
        scenarios = {POOL: demo("pool"), LOCKED: demo("lock"), NEIGHBOURS: demo("neighbours")}
        return {
            act: [seen(run(scenario, "kernel")), seen(run(scenario, load("hdrl")))]
            for act, scenario in scenarios.items()
        }


def _table(act: str, before: Seen, after: Seen) -> Table:
    table = Table(title=f"\n{act}", title_justify="left", title_style="bold", min_width=64)
    table.add_column()
    for heading in (*MODES, "Change"):
        table.add_column(heading, justify="right")
    rows = [
        ("OLTP p50", "{:,.1f} ms", 1000 * before.p50_s, 1000 * after.p50_s),
        ("OLTP p99", "{:,.1f} ms", 1000 * before.p99_s, 1000 * after.p99_s),
        (f"Over the SLO of {1000 * SLO_S:g} ms", "{:.2%}", before.over_slo, after.over_slo),
        ("CPU busy", "{:.1%}", before.busy, after.busy),
    ]
    if before.reports_per_s is not None and after.reports_per_s is not None:
        rows.append(("Reports a second", "{:.1f}", before.reports_per_s, after.reports_per_s))
    for name, form, was, now in rows:
        table.add_row(
            name, form.format(was), form.format(now), f"{now / was - 1:+.0%}" if was else ""
        )
    return table


if __name__ == "__main__":
    typer.run(main)
